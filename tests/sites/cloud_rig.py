"""What the rigs for clouds share: a server on loopback that can be made to misbehave, and a configuration."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.config.files import TOKEN
from tests.sites.contract import Rig, opened


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class CloudRig(Rig):
    """Serves `answer`, which gives a status, headers and a body, or None to drop the connection."""

    backend = ""

    def __init__(self, folder):
        self.folder, self.faults, self.listings = folder, {}, 0
        rig = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, dict(self.headers), body)
                if reply := (503, {}, b"<html>Be right back") if "outage" in rig.faults else rig.answer(request):
                    status, headers, body = reply
                    self.send_response(status)
                    for key, value in (headers | {"Content-Length": len(body)}).items():
                        self.send_header(key, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        raise NotImplementedError

    def section(self, text=None):
        """The back end's own keys, and the options of a shape."""
        raise NotImplementedError

    def site_config(self, text=None, options=None, price=0.01, **keys):
        section, usual = self.section(text)
        shape = {"cores": 1, "memory": "512MiB", "walltime": "1h", "price": price, "options": usual | (options or {})}
        return {
            "backend": self.backend,
            self.backend: section | keys,
            "limits": {"drones": 1},
            "shapes": {"node": shape},
        }

    def config(self, **how):
        (self.folder / "drone.token").write_text(TOKEN)
        return {
            "name": self.instance,
            "state": f"sqlite:///{self.folder}/state.db",
            "cycle": "1s",
            "pool": {"collector": "127.0.0.1:9"},
            "drone": {"token_file": "drone.token"},
            "sites": {self.site: self.site_config(**how)},
        }

    def open(self, *, pending=False, **how):
        """Every machine is pending until `start`."""
        return opened(self.config(**how), self.folder / "overlay.yaml")

    @contextmanager
    def fault(self, name, value=True):
        self.faults[name] = value
        try:
            yield
        finally:
            del self.faults[name]

    def status_calls(self):
        return self.listings

    def paging(self):
        return self.fault("paging")

    def lost_reply(self):
        return self.fault("lost_reply")

    def outage(self):
        return self.fault("outage")

    def full(self):
        return self.fault("full")

    def unknown_state(self, remote_id):
        return self.fault("unknown_state", remote_id)
