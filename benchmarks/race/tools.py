"""The two daemons, set up alike for one lab."""

import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from string import Template

import msgspec
import yaml

from overlay.lab.errors import LabError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for

HERE = Path(__file__).parent
RELEASES = ("cobald-tardis==0.9.0", "cobald==0.14.0")
LIMIT, CYCLE_S, IDLE_EXIT_S = 32, 2, 10


class Tuning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pipeline: list[str]
    pool_interval_s: int | None = CYCLE_S
    idle_exit: bool = True
    widest_only: bool = False


TUNINGS = msgspec.yaml.decode((HERE / "tunings.yml").read_text(), type=dict[str, Tuning])


def install_tardis(folder: Path) -> Path:
    """Return its `cobald`. It cannot share overlay's environment, whose PyJWT is too new for it."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--disable-pip-version-check", *RELEASES], check=True)
    return folder.absolute() / "bin/cobald"


@contextmanager
def running(argv: list[str | Path], log: Path, env: dict[str, str], ready: str) -> Iterator[subprocess.Popen[bytes]]:
    """Wait for `ready` in the log, since on a busy machine Python's imports can outlast the quiet before the jobs."""
    with (
        log.open("w") as output,
        subprocess.Popen(argv, stdout=output, stderr=output, env=os.environ | env, cwd=log.parent) as daemon,
    ):
        try:
            wait_for(lambda: ready in log.read_text() or daemon.poll() is not None, f"{log.stem} to start", 300)
            if daemon.poll() is None:
                yield daemon
            if daemon.poll() is not None:
                raise LabError(f"{log.stem} ended by itself. Its log ends:\n{log.read_text()[-3000:]}")
        finally:
            daemon.terminate()


def write_overlay(lab: Lab, folder: Path, shapes: tuple[int, ...]) -> Path:
    config = lab.config(name=folder.name, state=f"sqlite:///{folder}/state.db", cycle=f"{CYCLE_S}s")
    config["drone"]["idle_exit"] = f"{IDLE_EXIT_S}s"
    site = config["sites"]["hpc"]
    node = site["shapes"]["node"]
    site["limits"] = {"cores": LIMIT}
    site["shapes"] = {f"cores{cores}": node | {"cores": cores, "memory": f"{2 * cores}GiB"} for cores in shapes}
    (file := folder / "overlay.yaml").write_text(yaml.safe_dump(config))
    return file


def write_tardis(lab: Lab, folder: Path, shapes: tuple[int, ...], tuning: Tuning) -> Path:
    pilot = shutil.copy(HERE / "pilot.sh", lab.work_dir)
    settings = Template((HERE / "tardis.yml").read_text()).substitute(
        lab.ssh,
        collector=lab.collector,
        limit=LIMIT,
        # It waits another second to gather the drones' questions into one squeue.
        heartbeat_s=CYCLE_S - 1,
        machine_types=[f"cores{cores}" for cores in (shapes[-1:] if tuning.widest_only else shapes)],
        pilot=f"{pilot} {lab.env['CONDOR_CONFIG']} {IDLE_EXIT_S if tuning.idle_exit else 0}",
    )
    (folder / "tardis.yml").write_text(settings)
    pool = "!TardisPoolFactory {configuration: tardis.yml}"
    if tuning.pool_interval_s:
        pool = f"{{__type__: quick_pool.create, configuration: tardis.yml, interval: {tuning.pool_interval_s}}}"
        shutil.copy(HERE / "quick_pool.py", folder)
    (file := folder / "cobald.yml").write_text("pipeline:\n" + "".join(f"- {s}\n" for s in [*tuning.pipeline, pool]))
    return file


def overlay(config: Path) -> AbstractContextManager[subprocess.Popen[bytes]]:
    argv = [sys.executable, "-m", "overlay", "run", "-c", config]
    return running(argv, config.with_name("overlay.log"), {}, ready="is watching")


def tardis(lab: Lab, cobald: Path, config: Path) -> AbstractContextManager[subprocess.Popen[bytes]]:
    # TARDIS takes the collector's age from its master, and fails without one. The lab has none.
    machine = lab.run("condor_status", "-collector", "-af", "Machine").strip()
    master = f'MyType = "DaemonMaster"\nName = "manager"\nMachine = "{machine}"\nMyAddress = "<127.0.0.1:1>"\n'
    lab.run("condor_advertise", "UPDATE_MASTER_AD", input=f"{master}DaemonStartTime = 1000000\n")
    # As the pool's administrator, for condor_drain.
    (tokens := config.with_name("tokens")).mkdir()
    shutil.copy(lab.token(lab.user), tokens)
    env = {
        "PYTHONPATH": str(config.parent),
        "_CONDOR_SEC_TOKEN_DIRECTORY": str(tokens),
        "_CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY": str(tokens),
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
    }
    return running([cobald, config], config.with_name("tardis.log"), lab.env | env, ready="demand = ")
