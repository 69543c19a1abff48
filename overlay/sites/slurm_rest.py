"""Slurm through its REST service, slurmrestd."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import Outcome, shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.model.site import Downtime
from overlay.sites.backend import DroneSpec, Place, Refused, SiteError, Unsure
from overlay.sites.nodes import SRUN, on_each_node
from overlay.sites.own_log import with_own_log, work_dir
from overlay.sites.slurm_request import (
    ALREADY_ENDED,
    UNKNOWN_JOB,
    check_partition,
    failed_submission,
    has_choice,
    option_problems,
    request,
)
from overlay.sites.slurm_reservations import Reservation, downtimes
from overlay.sites.slurm_rest_client import Answer, NotOffered, Rebuffed, RestClient, tls_context
from overlay.sites.slurm_rest_token import token_in_file
from overlay.sites.slurm_terms import OUTCOMES, PHASES, avoiding, hosts, listed

# The API's names for sbatch's options, where they differ.
FIELDS = {
    "constraint": "constraints",
    "cpus-per-task": "cpus_per_task",
    "exclude": "excluded_nodes",
    "mem": "memory_per_node",
    "mem-per-cpu": "memory_per_cpu",
    "nodelist": "required_nodes",
    "ntasks": "tasks",
    "time": "time_limit",
    "time-min": "time_minimum",
}
NOT_AS_FILTERED = 2172


class Number(Struct, frozen=True):
    set: bool = False
    infinite: bool = False
    number: int = 0


class Job(Struct, frozen=True):
    job_id: int
    name: str | None = None
    user_name: str | None = None
    job_state: tuple[str, ...] = ()
    state_reason: str | None = None
    cpus: Number | int = 0
    start_time: Number | int = 0
    end_time: Number | int = 0
    suspend_time: Number | int = 0
    pre_sus_time: Number | int = 0


class Jobs(Answer, frozen=True):
    jobs: tuple[Job, ...]
    last_update: Number | int = 0  # the controller's clock


class Submitted(Answer, frozen=True):
    job_id: int = 0


class Why(Struct, frozen=True):
    code: int = 0
    message: str = ""


class Signalled(Struct, frozen=True):
    error: Why = Why()


class Cancelled(Answer, frozen=True):
    status: tuple[Signalled, ...] = ()


class Maximums(Struct, frozen=True):
    time: Number | int = 0


class Members(Struct, frozen=True):
    configured: str = ""


class Partition(Struct, frozen=True):
    name: str
    nodes: Members = Members()
    maximums: Maximums = Maximums()


class Partitions(Answer, frozen=True):
    partitions: tuple[Partition, ...]


class Reserved(Struct, frozen=True):
    name: str
    start_time: Number | int = 0
    end_time: Number | int = 0
    node_list: str = ""
    flags: tuple[str, ...] = ()
    core_specializations: tuple[object, ...] = ()


class Reservations(Answer, frozen=True):
    reservations: tuple[Reserved, ...]


class SlurmRest:
    spans_nodes = True

    def __init__(self, place: Place) -> None:
        self._place = place
        self._failed: set[str] = set()

    @cached_property
    def _client(self) -> RestClient:
        if (rest := self._place.config.rest) is None:
            raise Refused("the site has no `rest`")
        return RestClient(rest, self._place.config.timeout_s)

    def problems(self) -> Iterable[tuple[Keys, str]]:
        config = self._place.config
        yield from option_problems(config)
        if config.ssh:
            yield ("ssh",), "the back end slurm-rest has no use for this. Remove it, or use the back end slurm"
        if (rest := config.rest) is None:
            yield ("backend",), "slurm-rest needs `rest`. Add it, with `url` and `token_file` or `token_command`"
            return
        if bool(rest.token_file) == bool(rest.token_command):
            yield ("rest",), "it needs one source of tokens. Give either token_file or token_command"
        checks: dict[str, Callable[[], object]] = {"ca_file": partial(tls_context, rest)} if rest.ca_file else {}
        checks |= {"token_file": partial(token_in_file, rest.token_file)} if rest.token_file else {}
        for key, check in checks.items():
            try:
                check()
            except Refused as error:
                yield ("rest", key), str(error)

    async def launch(self, drone: DroneSpec) -> str:
        folders = filter(None, (self._place.config.command_dir, "/usr/local/bin:/usr/bin:/bin"))
        job = _fields(avoiding(drone.design, drone.avoid)) | {
            "name": drone.name,
            "script": with_own_log(self._place, drone.name, on_each_node(drone, SRUN)),
            "environment": [f"PATH={':'.join(folders)}"],
            "current_working_directory": "/",
            "standard_output": "/dev/null",
            "kill_on_node_fail": drone.design.shape.nodes == 1,
        }
        try:
            submitted = await self._client.call("POST", "job/submit", Submitted, {"job": job})
        except Rebuffed as error:
            raise failed_submission(error.number, str(error)) from None
        if not submitted.job_id:
            raise Unsure("slurmrestd gave no job id")
        return str(submitted.job_id)

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        answer, known = await self._client.call("GET", "jobs/", Jobs), set(known_ids)
        now, user = _number(answer.last_update) or time.time(), self._client.user
        drones: dict[str, Listed] = {}
        for job in answer.jobs:
            shape = shape_in_name(name := job.name or "", self._place.instance, self._place.site)
            # Everyone's jobs are listed, and the service may be unable to put a name to an account.
            if not shape or (user and job.user_name not in (user, "", None) and str(job.job_id) not in known):
                continue
            row = _row(job, now)
            if name not in drones or row.phase is not Phase.ENDED:
                drones[name] = replace(row, hopeless=False) if has_choice(self._place.config, shape) else row
        self._failed = {name for name, row in drones.items() if row.outcome is Outcome.FAILED}
        return drones

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        if not remote_ids:
            return  # to Slurm, no job named is every job
        # The controller applies the filter itself, so no job can start in between.
        body = {"jobs": list(remote_ids), "signal": "SIGKILL"} | ({"job_state": ["PENDING"]} if only_pending else {})
        try:
            await self._delete("jobs/", body)
        except NotOffered:
            await self._cancel_singly(remote_ids, only_pending)

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        """The API reads no files."""
        where = f"slurmrestd gives no logs. At the site, see {work_dir(self._place)}"
        return {name: f"{where}/{name}.log" for name in names if name in self._failed}

    async def rehearse(self, design: Design) -> None:
        """The API has no dry run."""
        answer = await self._client.call("GET", "partitions/", Partitions)
        check_partition(design, {each.name: 60 * _number(each.maximums.time) for each in answer.partitions})

    async def downtimes(self) -> Mapping[str, Sequence[Downtime]]:
        reserved = (await self._client.call("GET", "reservations/", Reservations)).reservations
        if not (known := [_reservation(each) for each in reserved]):
            return {}
        partitions = (await self._client.call("GET", "partitions/", Partitions)).partitions
        # The API does not say which partition is the default, so a shape that names none may use any.
        members = "\n".join(f"member|{each.name}*|{each.nodes.configured}" for each in partitions)
        config = self._place.config
        return {
            name: downtimes(known, members, config.options | shape.options, shape.nodes)
            for name, shape in config.shapes.items()
        }

    async def close(self) -> None:
        """Nothing stays open."""

    async def _cancel_singly(self, remote_ids: Sequence[str], only_pending: bool) -> None:
        """Before Slurm 24.05. A job that is held cannot start between the look and the cancel."""
        if only_pending:
            for remote_id in remote_ids:
                with suppress(Rebuffed):
                    await self._client.call("POST", f"job/{remote_id}", Answer, {"hold": True})
            rows = (await self.survey(remote_ids)).values()
            remote_ids = [row.remote_id for row in rows if row.remote_id in remote_ids and row.phase is Phase.PENDING]
        for remote_id in remote_ids:
            await self._delete(f"job/{remote_id}", None)

    async def _delete(self, path: str, body: object) -> None:
        try:
            faults = [each.error for each in (await self._client.call("DELETE", path, Cancelled, body)).status]
        except Rebuffed as error:
            faults = [Why(error.number or -1, str(error))]
        for fault in faults:
            if fault.code not in (0, UNKNOWN_JOB, ALREADY_ENDED, NOT_AS_FILTERED):
                raise SiteError(f"slurmrestd cannot cancel: {fault.message}")


def _fields(design: Design) -> dict[str, object]:
    fields: dict[str, object] = {}
    for option, value in request(design).items():
        match option:
            case "mem" | "mem-per-cpu" | "time" | "time-min":
                fields[FIELDS[option]] = {"set": True, "number": value}
            case "exclude" | "nodelist":
                fields[FIELDS[option]] = [value]
            case "nodes":
                fields |= {"minimum_nodes": value, "maximum_nodes": value}
            case "gres":
                fields["tres_per_node"] = ",".join(f"gres/{each}" for each in str(value).split(","))
            case "exclusive":
                fields |= {"shared": ["none"]} if value else {}
            case _:
                fields[FIELDS.get(option, option)] = value
    return fields


def _row(job: Job, now: float) -> Listed:
    base, *flags = job.job_state or ("",)
    # As in squeue, a flag such as COMPLETING stands before the state that it goes with.
    telling = (Phase.LEAVING,) if base in OUTCOMES else tuple(Phase)
    state = next((flag for flag in flags if PHASES.get(flag) in telling), base)
    since = _number(job.suspend_time) or _number(job.start_time)
    until = _number(job.end_time) if base in OUTCOMES else now
    ticking = since and base not in ("PENDING", "SUSPENDED")
    elapsed_s = _number(job.pre_sus_time) + (max(0, until - since) if ticking else 0)
    return listed(str(job.job_id), state, job.state_reason or "", elapsed_s, _number(job.cpus))


def _reservation(given: Reserved) -> Reservation:
    is_open = "MAINT" not in given.flags and ("MAGNETIC" in given.flags or bool(given.core_specializations))
    return Reservation(given.name, _number(given.start_time), _number(given.end_time), hosts(given.node_list), is_open)


def _number(value: Number | int) -> int:
    """0 for one that is not set, infinite, or no count or time."""
    number = value if isinstance(value, int) else value.number if value.set and not value.infinite else 0
    return number if 0 < number < 10**10 else 0
