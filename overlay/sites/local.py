"""Drones as processes on this machine.

A drone's log is locked before it starts, and its processes inherit the lock. So whether it lives can be told at any
time, by any later daemon, with no process id that could have been reused.
"""

import asyncio
import fcntl
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import Outcome, shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Place, Refused, SiteError
from overlay.sites.shell import site_environment


class Local:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._folder = place.state_dir / Path(place.config.work_dir or "drones").expanduser()
        self._children: list[subprocess.Popen[bytes]] = []

    def problems(self) -> Iterable[tuple[Keys, str]]:
        config = self._place.config
        given: dict[Keys, object] = {(key,): getattr(config, key) for key in ("ssh", "options", "command_dir")}
        given |= {("shapes", name, "options"): shape.options for name, shape in config.shapes.items()}
        for keys in (keys for keys, value in given.items() if value):
            yield keys, "the local back end has no use for this. Remove it"
        if config.limits.cores is None and config.limits.drones is None:
            yield ("limits",), "nothing else would stop drones from swamping this machine. Give cores or drones"

    async def launch(self, drone: DroneSpec) -> str:
        script = self._folder / f"{drone.name}.sh"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            script.touch(mode=0o600)
            script.write_text(drone.script, encoding="utf-8")
            with self._log(drone.name).open("ab") as log:
                fcntl.flock(log, fcntl.LOCK_EX)
                child = subprocess.Popen(
                    ["/bin/sh", script, self._scratch_link(drone.name)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                    env={key: value for key, value in site_environment().items() if not key.startswith("SLURM_JOB")},
                    start_new_session=True,
                )
        except OSError as error:
            raise Refused(str(error)) from None
        self._children.append(child)
        return drone.name

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        self._children = [child for child in self._children if child.poll() is None]
        names = (path.stem for path in self._folder.glob("*.log"))
        try:
            return {n: self._row(n) for n in names if shape_in_name(n, self._place.instance, self._place.site)}
        except OSError as error:
            raise SiteError(str(error)) from None

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        """Stop whatever writes to the drone's log, which finds HTCondor even when the launcher has gone."""
        logs = set() if only_pending else {self._log(name).resolve() for name in remote_ids}
        for process in Path("/proc").glob("[0-9]*") if logs else ():
            with suppress(OSError):
                if (process / "fd/1").readlink() in logs:
                    # TERM stops the launcher. On TERM alone, HTCondor would wait for its jobs.
                    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGCONT):
                        os.kill(int(process.name), number)

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        logs = {name: self._tail(name) for name in names if self._log(name).exists()}
        for name in names:
            with suppress(OSError):  # the folder is still there if the launcher was killed
                await asyncio.to_thread(shutil.rmtree, self._scratch_link(name).readlink(), ignore_errors=True)
            self._scratch_link(name).unlink(missing_ok=True)
            self._log(name).unlink(missing_ok=True)
            (self._folder / f"{name}.sh").unlink(missing_ok=True)
        return logs

    async def rehearse(self, design: Design) -> None:
        if design.condor_dir and not (master := Path(design.condor_dir, "sbin/condor_master").expanduser()).exists():
            raise Refused(f"{master} is missing. Correct drone.condor_dir")

    async def close(self) -> None:
        """The drones run on."""

    def _log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def _scratch_link(self, name: str) -> Path:
        return self._folder.absolute() / f"{name}.scratch"

    def _row(self, name: str) -> Listed:
        started_at = (self._folder / f"{name}.sh").stat().st_mtime
        if self._lives(name):
            return Listed(name, Phase.RUNNING, time.time() - started_at)
        exit_line = re.search(r"^drone: (exit [0-9]+)\n\Z", self._tail(name), re.MULTILINE)
        # One that was killed wrote no last line to tell the time by.
        ended_at = self._log(name).stat().st_mtime if exit_line else time.time()
        detail = exit_line[1] if exit_line else "killed"
        return Listed(
            name, Phase.ENDED, ended_at - started_at, 0, Outcome.DONE if detail == "exit 0" else Outcome.FAILED, detail
        )

    def _lives(self, name: str) -> bool:
        with self._log(name).open("rb") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _tail(self, name: str) -> str:
        with self._log(name).open("rb") as log:
            log.seek(max(0, self._log(name).stat().st_size - LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")
