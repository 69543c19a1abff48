"""A stand-in for AUDITOR's two routes that write and its health check, with faults."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def is_valid(record):
    names = [record["record_id"], *record["meta"], *(value for values in record["meta"].values() for value in values)]
    names += [component["name"] for component in record["components"]]
    return (
        all(name.strip() and len(name) <= 256 for name in names)
        and all(isinstance(values, list) for values in record["meta"].values())
        and all(type(c["amount"]) is int and c["amount"] >= 0 and c["scores"] == [] for c in record["components"])
        and all(datetime.fromisoformat(record[key]).tzinfo for key in ("start_time", "stop_time"))
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        auditor, record = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault, name = auditor.faults.pop(0) if auditor.faults else None, record["record_id"]
        if isinstance(fault, tuple):
            return self.answer(*fault)
        if self.path != "/record" or (self.command == "PUT" and name not in auditor.records):
            return self.answer(404, "The requested resource was not found")
        if self.headers["Content-Type"] != "application/json" or not is_valid(record):
            return self.answer(400, "Json deserialize error")
        if self.command == "PUT":
            auditor.records[name]["stop_time"] = record["stop_time"]
        elif name in auditor.records:
            ignored = 200, '{"warning":"Record already exists, but the error was ignored"}'
            return self.answer(*(ignored if auditor.ignores_duplicates else (500, "RECORD_EXISTS")))
        else:
            auditor.records[name] = record
        return None if fault == "lose the reply" else self.answer(200, "")

    do_PUT = do_POST

    def do_GET(self):
        usual = (200, "") if self.path == "/health_check" else (404, "The requested resource was not found")
        self.answer(*(self.server.faults.pop(0) if self.server.faults else usual))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Auditor(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.records, self.faults, self.ignores_duplicates = {}, [], False
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
