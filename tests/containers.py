"""Real Apptainer for the lab, a tiny image, and a registry on loopback.

    overlay.config["drone"] |= containers.drone_keys()
    overlay.submit(f"container_image = {containers.image_file()}")   # or image_folder(), or Registry().push("name")

The image holds busybox, with a link in /bin for each of its commands.
"""

import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import tarfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.programs import apptainer, busybox, cached, run

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def drone_keys():
    """What goes under `drone`. Images are cached in the lab's home folder."""
    return {"apptainer": str(apptainer()), "setup": ["export APPTAINER_NOHTTPS=true"]}


@cache
def _images():
    def build(root):
        box = root / "busybox"
        run("mkdir", "-p", *(box / name for name in ("bin", "usr/bin", "etc", "tmp", "var/tmp", "proc", "sys", "dev")))
        shutil.copy(busybox(), box / "bin")
        run("touch", box / "etc/passwd", box / "etc/group", box / "etc/in-the-image")
        # HTCondor sends a copy for each link, so the folder has few.
        for command in ("sh", "cat", "ls", "sleep", "echo"):
            (box / "bin" / command).symlink_to("busybox")
        run("cp", "-a", box, whole := root / "whole")
        for command in set(run(box / "bin/busybox", "--list").split()) - {path.name for path in box.glob("bin/*")}:
            (whole / "bin" / command).symlink_to("busybox")
        (whole / "usr/bin/env").symlink_to("../../bin/busybox")
        path = f"{apptainer().parent}:{os.environ['PATH']}"
        run(apptainer(), "-s", "build", root / "busybox.sif", whole, env=os.environ | {"PATH": path})

    return cached("images-1", build)


def image_file():
    return _images() / "busybox.sif"


def image_folder():
    """Its /bin has only sh, cat, ls, sleep, echo and busybox."""
    return _images() / "busybox"


class Registry(ThreadingHTTPServer):
    """Stands in for an OCI registry: the calls of an anonymous pull. `pulls` counts the layers that it has sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.blobs, self.tags, self.pulls = f"127.0.0.1:{self.server_port}", {}, {}, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def push(self, name, files=None, **settings):
        """The busybox image with these texts added, by path. Returns its docker:// address."""
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
            for path in sorted((_images() / "whole").iterdir()):
                archive.add(path, path.name)
            for path, text in (files or {}).items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(text.encode()), 0o755
                archive.addfile(entry, io.BytesIO(text.encode()))
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["PATH=/bin:/usr/bin"], "Cmd": ["/bin/sh"], **settings},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer.getvalue())]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._keep("application/vnd.oci.image.config.v1+json", json.dumps(config).encode()),
            "layers": [self._keep("application/vnd.oci.image.layer.v1.tar+gzip", gzip.compress(layer.getvalue(), 1))],
        }
        self.tags[name if ":" in name else f"{name}:latest"] = self._keep(MANIFEST, json.dumps(manifest).encode())
        return f"docker://{self.address}/{name}"

    def _keep(self, kind, data):
        self.blobs[_digest(data)] = kind, data
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, kind, data = 200, "application/json", b"{}"
        if asked := re.fullmatch(r"/v2/(.+)/(?:manifests|blobs)/([^/]+)", self.path):
            digest = self.server.tags.get(f"{asked[1]}:{asked[2]}", {}).get("digest", asked[2])
            if digest in self.server.blobs:
                kind, data = self.server.blobs[digest]
            else:
                status, data = 404, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        self.server.pulls += self.command == "GET" and kind.endswith("gzip")
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.send_header("Docker-Content-Digest", _digest(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def parse_request(self):
        # A client tries TLS first.
        return self.raw_requestline[:1] != b"\x16" and super().parse_request()
