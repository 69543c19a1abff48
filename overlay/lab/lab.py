"""A real HTCondor pool, and a real Slurm cluster behind sshd, on loopback."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from overlay.lab.condor import DRONE_RIGHTS, OVERLAY_RIGHTS, Pool, schedd_name
from overlay.lab.host import Host
from overlay.lab.programs import find_programs
from overlay.lab.slurm import set_up_slurm
from overlay.lab.slurm_node import add_node
from overlay.lab.slurmrestd import start_slurmrestd
from overlay.lab.sshd import set_up_sshd


class Lab:
    """Entering starts the daemons. Leaving ends every process that they led to, and removes `dir`."""

    def __init__(self, progress: Callable[[str], object] = lambda _: None, extra_condor_config: str = "") -> None:
        self._progress = progress
        self._extra_condor_config = extra_condor_config

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            _unwind_on_sigterm(cleanup)
            self._host = host = Host(find_programs(self._progress), cleanup)
            self._progress(f"Starting HTCondor, Slurm and sshd in {host.dir}")
            self.dir, self.log_dir, self.work_dir, self.bin_dir = host.dir, host.logs, host.home, host.bin_dir
            self.user, self.env, self.condor_dir = host.account.pw_name, host.env, host.programs.condor_dir
            self.shim_dir, self.ssh_log = host.folder("shims"), host.log("sshd")
            self.ssh = set_up_sshd(host, self.shim_dir)
            set_up_slurm(host)
            self._pool = Pool(host, self._extra_condor_config)
            self.collector = self._pool.collector
            host.start("munged", "collector", "sshd")
            host.start("slurmctld", "slurmd", "schedd", "negotiator")
            self.overlay_token = self.token("overlay", *OVERLAY_RIGHTS)
            self.drone_token = self.token("drone", *DRONE_RIGHTS)
            self._pool.introduce(self.overlay_token, "schedd")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, *argv: str | Path, input: str | None = None, check: bool = True, admin: bool = False) -> str:
        """Run a command in `work_dir` as the lab's account, or as Slurm's administrator, and return its output."""
        return self._host.run(*argv, input=input, check=check, admin=admin)

    def submit(self, description: str, schedd: str | None = None) -> int:
        """Run condor_submit, and return the cluster id."""
        where = ["-name", schedd_name(schedd)] if schedd else []
        return int(self.run("condor_submit", "-terse", *where, "-", input=description).partition(".")[0])

    def token(self, identity: str, *authz: str) -> Path:
        """Sign a token, limited to the rights in `authz` if there are any."""
        return self._pool.token(identity, *authz)

    def add_schedd(self, name: str) -> str:
        """Start another schedd, and return the name by which the collector knows it."""
        self._pool.define_schedd(name)
        self.start(name)
        self._pool.introduce(self.overlay_token, name)
        return schedd_name(name)

    def add_slurmrestd(self) -> dict[str, Any]:
        """Start Slurm's REST service, and return the `rest:` settings of a site behind it."""
        url = start_slurmrestd(self._host)
        token = self._host.write("slurm.token", self.run("scontrol", "token", "lifespan=86400"), 0o600)
        return {"url": url, "user": self.user, "token_file": str(token)}

    def add_node(self) -> None:
        """Give Slurm a second node, whose daemon is `slurmd2`, and a partition `pair` with both."""
        add_node(self._host)

    def start(self, name: str, wait: bool = True) -> None:
        """Start a stopped daemon, and wait until it answers. A schedd cannot while the collector is away."""
        self._host.start(name, wait=wait)

    def stop(self, name: str) -> None:
        """End a daemon and its children: the sessions of sshd, the shadows of a schedd."""
        self._host.stop(name)

    def pid(self, name: str) -> int:
        return self._host.running[name].pid

    def config(self, **overrides: Any) -> dict[str, Any]:
        """A configuration for this lab. Each override replaces a whole top-level key."""
        node = {"cores": 4, "memory": "8GiB", "walltime": "1h", "price": 0.01, "options": {"partition": "batch"}}
        return {
            "name": "lab",
            "state": f"sqlite:///{self.dir}/state.db",
            "cycle": "2s",
            "pool": {"collector": self.collector, "token_file": str(self.overlay_token)},
            "drone": {
                "token_file": str(self.drone_token),
                "condor_dir": str(self.condor_dir),
                "idle_exit": "10s",
                "condor_config": {"NETWORK_INTERFACE": "127.0.0.1"},
            },
            "sites": {
                "hpc": {
                    "backend": "slurm",
                    "ssh": dict(self.ssh),
                    "limits": {"cores": 32},
                    "budget": {"amount": 5000, "per": "month"},
                    "shapes": {"node": node},
                }
            },
            **overrides,
        }


def _unwind_on_sigterm(cleanup: ExitStack) -> None:
    """Treat it as Ctrl-C. The supervisor would clean up anyway, but only after this process had ended."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
