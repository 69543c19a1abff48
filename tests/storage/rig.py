"""A real XRootD redirector over two data servers. They listen on every interface, so they get their own network."""

import functools
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from overlay.lab import debian
from overlay.lab.host import Daemon, listening
from overlay.lab.programs import find_programs
from overlay.lab.waiting import wait_for
from tests import programs

INSIDE = "OVERLAY_TEST_HAS_OWN_NETWORK"
PORTS = {"redirector": 21094, "a": 21095, "b": 21096, "cache": 21097, "guarded": 21098, "top": 21093}
MANAGER_PORT, TOP_MANAGER_PORT = 21213, 21212
ROOT = Path(__file__).parents[2]


def in_own_network(*argv):
    """The command that runs this one where there is only `lo`. Nothing can be fetched there."""
    programs.xrootd()
    find_programs(lambda _: None)
    ip = debian.unpacked(lambda _: None) / "usr/bin/ip"
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    # Where 127.0.0.1 is the only address, getaddrinfo tells Slurm that there is no IPv4.
    inside = f'"$0" link set lo up && "$0" address add 127.0.0.2/8 dev lo && {INSIDE}=1 exec "$@"'
    return ["unshare", "--net", *as_user, "sh", "-c", inside, ip, *argv]


def isolated(*installers):
    """Runs a test and its fixtures in a pytest of their own, in such a network. `installers` are called before."""

    def decorate(test):
        if os.environ.get(INSIDE):
            return test

        def outside(request):
            for install in installers:
                install()
            flags = "-q", "-p", "no:cacheprovider", "--timeout=380"
            base = f"--basetemp={request.getfixturevalue('tmp_path')}/inside"
            command = in_own_network(sys.executable, "-m", "pytest", *flags, base, f"{request.path}::{test.__name__}")
            env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
            done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
            if done.returncode or "1 passed" not in done.stdout:
                pytest.fail(done.stdout + done.stderr, pytrace=False)

        functools.update_wrapper(outside, test)
        del outside.__wrapped__  # or pytest would set up the test's fixtures out here too
        return pytest.mark.timeout(900)(outside)

    return decorate


class Federation:
    """The servers `a` and `b` export /store. They end with the lab's host."""

    def __init__(self, host, *, top=False):
        """With `top`, the redirector is a region's, and has another above it."""
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "XRootD needs a network of its own: use @isolated"
        self.host, self.bin, self.dir = host, programs.xrootd(), host.folder("xrootd")
        self.xrdcp = self.bin / "xrdcp"
        cluster = f"all.manager 127.0.0.1:{MANAGER_PORT}\n"
        manager = f"{cluster}all.role manager\ncms.delay startup 1 servers 2 lookup 1\n"
        if top:
            manager += (above := f"all.manager meta 127.0.0.1:{TOP_MANAGER_PORT}\n")
            for program, port in ("cmsd", TOP_MANAGER_PORT), ("xrootd", PORTS["top"]):
                self._define(program, "top", port, f"{above}all.role meta manager\ncms.delay startup 1 lookup 1\n")
                host.start(f"{program}-top")
        self._define("cmsd", "redirector", MANAGER_PORT, manager)
        self._define("xrootd", "redirector", PORTS["redirector"], manager)
        for name in "ab":
            server = f"{cluster}all.role server\ncms.space min 1m 2m\n{self._root(name)}"
            self._define("cmsd", name, None, server)
            self._define("xrootd", name, PORTS[name], server)
        # A daemon that misses its partner tries again only after 10 s.
        host.start("cmsd-redirector", "cmsd-a", "cmsd-b")
        host.start("xrootd-redirector", "xrootd-a", "xrootd-b")
        wait_for(lambda: self.ask("locate", "-r", "/store").count("Server") == 2, "both servers to join", 120)
        wait_for(lambda: not top or "Manager" in self.ask("locate", "-r", "/store", server="top"), "it to join", 120)

    def server(self, name="redirector"):
        return f"root://localhost:{PORTS[name]}"

    def url(self, path, server="redirector"):
        return f"{self.server(server)}//store/{path}"

    def put(self, server, path, content):
        file = self.dir / server / "store" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.parent.chmod(0o777)  # the server may have another account
        file.write_bytes(content)
        return self.url(path)

    def stored(self, pattern):
        """By path: what the servers hold."""
        roots = [self.dir / server / "store" for server in "ab"]
        return {str(f.relative_to(root)): f.read_bytes() for root in roots for f in root.glob(pattern) if f.is_file()}

    def ask(self, *words, server="redirector"):
        return self.host.run(self.bin / "xrdfs", self.server(server), *words, check=False)

    def config(self):
        return {"redirectors": [self.server()]}

    def site(self, server, **keys):
        """The `data` of the site beside a server."""
        return {"storage": [self.server(server)], "xrdcp": str(self.xrdcp), **keys}

    def add_cache(self):
        origin = f"pss.origin localhost:{PORTS['redirector']}"
        settings = f"ofs.osslib libXrdPss.so\npss.cachelib libXrdPfc.so\n{origin}\npfc.diskusage 0.98 0.99\n"
        self.add("cache", settings)

    def add(self, name, settings, **env):
        """A server that the redirector does not know."""
        self._define("xrootd", name, PORTS[name], settings + self._root(name), env)
        self.host.start(f"xrootd-{name}")

    def _root(self, name):
        self.host.folder(f"xrootd/{name}")
        self.host.folder(f"xrootd/{name}/store")
        return f"oss.localroot {self.dir / name}\n"

    def _define(self, program, name, port, settings, env=()):
        paths = self.dir / "run"
        common = f"all.export /store\nall.adminpath {paths}\nall.pidpath {paths}\nxrd.network nodnr\n"
        config = self.host.write(f"xrootd/{program}-{name}.cfg", common + settings)
        argv = [self.bin / program, "-I", "v4", "-n", name, "-p", str(port or "any"), "-c", config]
        env = {"XRDNET_IDENTITY": "localhost", **dict(env)}
        admin = paths / name / ".olb/olbd.admin"
        self.host.daemons[f"{program}-{name}"] = Daemon(argv, lambda: listening(port) if port else admin.exists(), env)
