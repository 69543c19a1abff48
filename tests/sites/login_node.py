"""The lab's real sshd without the rest of the lab, and the programs that tests put around it."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace

import pytest
import yaml

from overlay.lab import debian
from overlay.lab.host import Host
from overlay.lab.programs import find_programs
from overlay.lab.sshd import set_up_sshd
from overlay.setup import load_setup
from overlay.sites.ssh import open_shell


def unpacked(pattern):
    """From Debian's packages, also where the lab itself runs on installed programs."""
    return next(debian.unpacked(print).glob(pattern))


class LoginNode:
    def __init__(self, host, folder):
        self.host, self.folder, self.shells = host, folder, []
        self.shim_dir = host.folder("shims")
        self.ssh = set_up_sshd(host, self.shim_dir)
        self.port, self.user = self.ssh["port"], self.ssh["user"]
        self.authorized_keys = host.dir / "ssh/authorized_keys"
        host.start("sshd")

    def restart(self, env=(), **settings):
        self.host.stop("sshd")
        config = self.host.dir / "ssh/sshd_config"
        config.write_text("".join(f"{key} {value}\n" for key, value in settings.items()) + config.read_text())
        daemon = self.host.daemons["sshd"]
        self.host.daemons["sshd"] = replace(daemon, env={**daemon.env, **dict(env)})
        self.host.start("sshd")

    def count(self, text):
        return self.host.log("sshd").read_text().count(text)

    def setup(self, site=(), **ssh):
        """A key that is None is left out."""
        ssh = {key: value for key, value in (self.ssh | ssh).items() if value is not None}
        shapes = {"node": {"cores": 1, "memory": "1GiB", "walltime": "1h"}}
        config = {"name": "lab", "state": f"sqlite:///{self.folder}/state.db", "pool": {"collector": "127.0.0.1:1"}}
        config["sites"] = {"hpc": {"backend": "slurm", "ssh": ssh, "shapes": shapes, **dict(site)}}
        (path := self.folder / "overlay.yaml").write_text(yaml.safe_dump(config))
        return load_setup(path)

    def shell(self, site=(), **ssh):
        setup = self.setup(site, **ssh)
        self.shells.append(shell := open_shell(setup.place("hpc", setup.config.sites["hpc"])))
        return shell

    async def greet(self, site=(), **ssh):
        """Log in anew, as a daemon does that has just started."""
        assert (await self.shell(site, **ssh).run(["echo", "hello"])).stdout == "hello\n"

    def write(self, name, content):
        (path := self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)


@pytest.fixture
async def node(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with ExitStack() as cleanup:
        yield (node := LoginNode(Host(find_programs(print), cleanup), tmp_path))
        await asyncio.gather(*(shell.close() for shell in node.shells))
        print(node.host.log("sshd").read_text())
