"""Slurm through the pyslurm library, for a daemon on the cluster's own login node."""

import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.sites import pyslurm_call
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Place, SiteError, Unsure
from overlay.sites.nodes import SRUN, on_each_node
from overlay.sites.own_log import with_own_log, work_dir
from overlay.sites.shell import LocalShell
from overlay.sites.slurm_request import (
    ALREADY_ENDED,
    UNKNOWN_JOB,
    check_partition,
    failed_submission,
    has_choice,
    option_problems,
    request,
)
from overlay.sites.slurm_terms import avoiding, listed

# The library's names for sbatch's options, where they differ.
FIELDS = {
    "constraint": "constraints",
    "cpus-per-task": "cpus_per_task",
    "exclude": "excluded_nodes",
    "gres": "gres_per_node",
    "mem": "memory_per_node",
    "mem-per-cpu": "memory_per_cpu",
    "nodelist": "required_nodes",
    "partition": "partitions",
    "requeue": "is_requeueable",
    "reservation": "reservations",
    "time": "time_limit",
    "time-min": "time_limit_min",
}


class RpcError(SiteError):
    def __init__(self, number: int, complaint: str) -> None:
        super().__init__(f"pyslurm: {complaint}")
        self.number = number


class PySlurm:
    spans_nodes = True

    def __init__(self, place: Place) -> None:
        if find_spec("pyslurm") is None:  # importing it would read slurm.conf, and might end the daemon
            raise ModuleNotFoundError("No module named 'pyslurm'")
        self._place = place
        self._shell = LocalShell(place.config.timeout_s)

    def problems(self) -> Iterable[tuple[Keys, str]]:
        yield from option_problems(self._place.config)
        if self._place.config.ssh:
            yield ("ssh",), "pyslurm works only on the cluster itself. Remove this, or use the back end slurm"

    async def launch(self, drone: DroneSpec) -> str:
        fields = request(avoiding(drone.design, drone.avoid))
        description: dict[str, object] = {"resource_sharing": "no"} if fields.pop("exclusive") else {}
        description |= {FIELDS.get(option, option): value for option, value in fields.items()}
        description |= {
            "name": drone.name,
            "script": with_own_log(self._place, drone.name, on_each_node(drone, SRUN)),
            "working_directory": "/",
            "standard_output": "/dev/null",
            "kill_on_node_fail": drone.design.shape.nodes == 1,
        }
        try:
            return str(await self._call("submit", description))
        except RpcError as error:
            raise failed_submission(error.number, str(error)) from None

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        drones: dict[str, Listed] = {}
        for name, *columns in await self._call("jobs", f"{self._place.instance}."):
            row, shape = listed(*columns), shape_in_name(name, self._place.instance, self._place.site)
            if shape and (name not in drones or row.phase is not Phase.ENDED):
                drones[name] = replace(row, hopeless=False) if has_choice(self._place.config, shape) else row
        return drones

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        await self._call("cancel", [int(each) for each in remote_ids], only_pending, [UNKNOWN_JOB, ALREADY_ENDED])

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        logs = {}
        for name in names:
            path = Path.home() / work_dir(self._place) / f"{name}.log"
            with suppress(OSError), path.open("rb") as log:
                log.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
                logs[name] = log.read(LOG_TAIL_BYTES).decode(errors="replace")
                path.unlink()
        return logs

    async def rehearse(self, design: Design) -> None:
        check_partition(design, await self._call("time_limits"))

    async def close(self) -> None:
        """Nothing stays open."""

    async def _call(self, *call: object) -> Any:
        # -P, or the file beside that one would be taken for the library.
        reply = await self._shell.run([sys.executable, "-P", pyslurm_call.__file__], json.dumps(call))
        if reply.status:
            last_words = replace(reply, stderr=reply.stderr.strip().rpartition("\n")[2])
            raise Unsure(f"pyslurm: {last_words.complaint}")
        answer = json.loads(reply.stdout.splitlines()[-1])
        if "error" in answer:
            raise RpcError(answer["number"], answer["error"])
        return answer["result"]
