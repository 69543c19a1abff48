"""Drones as jobs in another HTCondor pool, or behind an HTCondor-CE."""

import math
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from overlay.config.design import Design
from overlay.config.guests import HostPoolConfig
from overlay.config.reader import Keys
from overlay.config.token import read_tokens, redact
from overlay.model.drone import Outcome, shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.model.resources import ANY_DISK_MB
from overlay.model.wording import one_line
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Full, Place, Refused, SiteError, Unsure
from overlay.sites.htcondor_messages import Action, Call, Collect, Query, Rehearse, Remove, Result, Submit
from overlay.sites.shell import LocalShell

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
SPOOLING = 16  # the HoldReasonCode of a job whose script is on its way
HOLDS = {46: Outcome.WALLTIME, 47: Outcome.WALLTIME, 1: Outcome.CANCELLED, SPOOLING: Outcome.LOST}
# The name of the drone that a job is. Not OverlayDrone, which is on slots.
MARK = "OverlayPilot"
READ = (
    *(MARK, "ClusterId", "JobStatus", "ServerTime", "QDate", "JobCurrentStartDate", "EnteredCurrentStatus"),
    *("NumJobStarts", "RemoteHost", "CpusProvisioned", "ExitCode", "ExitSignal", "HoldReasonCode", "HoldReason"),
    "RemoveReason",
)
# Submit commands that would break a drone's script, size, walltime or log, or give away the daemon's environment.
OURS = re.compile(
    r"executable|arguments|input|output|error|log|initial_?dir|iwd|queue|hold|getenv|batch_name|leave_in_queue"
    r"|request_?(cpus|memory|gpus)|transfer_(executable|output\w*)|should_transfer_files|when_to_transfer_output"
    r"|allowed_job_duration|max_(materialize|idle|retries)|stream_\w+|include|if|else|elif|endif|use|warning",
    re.IGNORECASE,
)
# How long a job of which nobody takes notice stays in the other pool's queue.
FORGET_S = 86400
# The longest that a held or removed job is taken to keep its slot. A CE may never clear RemoteHost.
VACATE_S = 600


class HostPool:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._host = place.config.htcondor or HostPoolConfig()
        self._shell = LocalShell(place.config.timeout_s)

    def problems(self) -> Iterable[tuple[Keys, str]]:
        config, host = self._place.config, self._host
        for key in (key for key in ("ssh", "command_dir", "work_dir") if getattr(config, key)):
            yield (key,), "the htcondor back end has no use for this. Remove it"
        if host.token_file and host.scitoken_file:
            yield ("htcondor", "scitoken_file"), "token_file is given too. Keep one"
        if (host.ce or host.token_file or host.scitoken_file) and not host.collector:
            yield ("htcondor",), '"collector" is missing. Add it; a CE\'s is like ce.example.org:9619'
        for key in ("token_file", "scitoken_file"):
            try:
                if path := getattr(host, key):
                    read_tokens(path)
            except ValueError as error:
                yield ("htcondor", key), str(error)
        places: dict[Keys, Mapping[str, Any]] = {("options",): config.options}
        places |= {("shapes", name, "options"): shape.options for name, shape in config.shapes.items()}
        for keys, options in places.items():
            for option in options:
                if OURS.fullmatch(option):
                    yield (*keys, option), "overlay sets this itself. Remove it, and use the shape's own keys"
                elif "-" in option:
                    yield (*keys, option), "not a submit command. Write it with _ in place of -"
        for keys, values in (places | {("htcondor", "attributes"): host.attributes}).items():
            for key, value in values.items():
                if isinstance(value, str) and (value.rstrip().endswith("\\") or not value.isprintable()):
                    yield (*keys, key), "a submit command is one line. Remove the line breaks, and any last \\"

    async def launch(self, drone: DroneSpec) -> str:
        with self._folder() as folder:
            # The script is spooled as the job's executable, so its token is in no ad.
            (folder / "drone.sh").write_text(drone.script, encoding="utf-8")
            submit = Submit(self._commands(drone.name, drone.design, drone.avoid))
            return f"{(await self._call(submit, folder)).cluster}.0"

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        with self._folder() as folder:
            jobs = (await self._call(Query(self._ours, READ), folder)).jobs
        drones: dict[str, Listed] = {}
        for job in jobs:
            name, row = job[MARK], _row(job, 2.5 * self._place.config.timeout_s)
            ours = shape_in_name(name, self._place.instance, self._place.site)
            if ours and (name not in drones or row.phase is not Phase.ENDED):
                drones[name] = row
        return drones

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        clusters = ", ".join(str(int(remote_id.partition(".")[0])) for remote_id in remote_ids)
        # The schedd tests the state and removes the job in one step.
        spared = f" && (JobStatus == {IDLE} || JobStatus == {HELD})" if only_pending else ""
        with self._folder() as folder:
            await self._call(Remove(f"{self._ours} && member(ClusterId, {{{clusters}}}){spared}"), folder)

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        listed = ", ".join(map(_literal, names))
        ended = f"JobStatus != {RUNNING} && JobStatus < {TRANSFERRING} && (JobStatus != {IDLE} || NumJobStarts > 0)"
        with self._folder() as folder:
            await self._call(Collect(f"member({MARK}, {{{listed}}}) && {ended}"), folder)
            return {name: _tail(log) for name in names if (log := folder / f"{name}.log").is_file()}

    async def rehearse(self, design: Design) -> None:
        with self._folder() as folder:
            await self._call(Rehearse(self._commands("overlay-check", design)), folder)

    async def close(self) -> None:
        """Nothing stays open."""

    @property
    def _ours(self) -> str:
        prefix = f"{self._place.instance}.{self._place.site}."
        return f"(substr({MARK}, 0, {len(prefix)}) =?= {_literal(prefix)})"

    def _commands(self, name: str, design: Design, avoid: Sequence[str] = ()) -> dict[str, str]:
        shape, size = design.shape, design.shape.size
        attributes = dict(self._host.attributes)
        options = {key.lower(): value for key, value in design.options.items()}
        if self._host.ce:
            attributes |= {"xcount": size.cores, "maxMemory": size.memory_mb}
            attributes |= {"maxWallTime": math.ceil(shape.walltime_s / 60)}
            attributes |= {"queue": options.pop("batch_queue")} if "batch_queue" in options else {}
        # Else HTCondor would ask for a machine like this one.
        platform = f'TARGET.Arch == {_literal(design.detected["Arch"])} && TARGET.OpSys == "LINUX"'
        platform += "".join(f" && TARGET.Machine =!= {_literal(node)}" for node in avoid)
        untouched = f"time() - EnteredCurrentStatus > {FORGET_S}"
        commands = {
            **({"request_disk": f"{size.disk_mb}M"} if size.disk_mb != ANY_DISK_MB else {}),
            **({"request_gpus": str(size.gpus)} if size.gpus else {}),
            "periodic_remove": f"(JobStatus == {HELD} || JobStatus == {IDLE} && NumJobStarts > 0) && {untouched}",
            **options,
            **{f"MY.{key}": _literal(value) for key, value in (attributes | {MARK: name}).items()},
            "executable": "drone.sh",
            "batch_name": name,
            "output": f"{name}.log",
            "error": f"{name}.log",
            "request_cpus": str(size.cores),
            "request_memory": str(size.memory_mb),
            "allowed_job_duration": str(shape.walltime_s),
            # A name is used once: an evicted drone does not start again.
            "requirements": f"NumJobStarts == 0 && {platform} && ({options.get('requirements', 'true')})",
            "should_transfer_files": "yes",
            "when_to_transfer_output": "on_exit",
            "transfer_output_files": '""',
            "leave_in_queue": f"!({untouched})",
        }
        return {key: value.replace("$", "$(DOLLAR)") for key, value in commands.items()}

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        """For one call's token, script and logs."""
        try:
            folder = tempfile.TemporaryDirectory(prefix="overlay-guest-")
        except OSError as error:
            raise Refused(f"cannot make a temporary folder: {error}") from None
        with folder:
            yield Path(folder.name)

    async def _call(self, action: Action, folder: Path) -> Result:
        host = self._host
        environment = self._environment(folder)
        call = Call(
            collector=host.collector, schedd=host.schedd, folder=str(folder), environment=environment, action=action
        )
        words = [sys.executable, "-P", "-m", "overlay.sites.htcondor_calls"]
        reply = await self._shell.run(words, msgspec.json.encode(call).decode())
        if reply.status or not reply.stdout:
            raise Unsure(f"HTCondor's bindings failed: {reply.complaint}")
        result = msgspec.json.decode(reply.stdout, type=Result)
        if result.failure is None:
            return result
        kind: type[SiteError] = Full if result.full else Unsure if result.unsure else Refused
        raise kind(one_line(redact(f"{host.schedd or host.collector or 'the local schedd'}: {result.failure}")))

    def _environment(self, folder: Path) -> dict[str, str]:
        """Each call copies the token anew: HTCondor reads only files that the account owns."""
        host, environment, settings = self._host, dict[str, str](), dict[str, str]()
        if path := host.token_file or host.scitoken_file:
            try:
                token = read_tokens(path)
            except ValueError as error:
                raise Refused(str(error)) from None
            (tokens := folder / "tokens").mkdir()
            copy = (folder if host.scitoken_file else tokens) / "token"
            copy.touch(mode=0o600)
            copy.write_text(token + "\n")
            # With a token, nothing of this machine's own HTCondor configuration is needed.
            environment["CONDOR_CONFIG"] = "ONLY_ENV"
            settings |= dict.fromkeys(("SEC_TOKEN_DIRECTORY", "SEC_TOKEN_SYSTEM_DIRECTORY"), str(tokens))
            settings |= {"SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS", "SEC_CLIENT_ENCRYPTION": "REQUIRED"}
            if host.scitoken_file:
                settings |= {"SEC_CLIENT_AUTHENTICATION_METHODS": "SCITOKENS", "SCITOKENS_FILE": str(copy)}
        if host.ca_file:
            settings["AUTH_SSL_CLIENT_CAFILE"] = str(host.ca_file)
        return environment | {f"_CONDOR_{key}": value for key, value in (settings | host.condor_config).items()}


def _row(job: Mapping[str, Any], spool_s: float) -> Listed:
    """All times are by the schedd's clock."""
    remote_id, status, now = f"{job['ClusterId']}.0", job.get("JobStatus"), job.get("ServerTime", 0)
    started_at, changed_at = job.get("JobCurrentStartDate"), job.get("EnteredCurrentStatus", now)
    cores = int(job.get("CpusProvisioned", 0))
    if status in (RUNNING, SUSPENDED, TRANSFERRING):
        phase = Phase.LEAVING if status == TRANSFERRING else Phase.RUNNING
        detail = {RUNNING: "running", SUSPENDED: "suspended", TRANSFERRING: "transferring output"}[status]
        elapsed_s = max(0, now - (started_at or changed_at))
        return Listed(remote_id, phase, elapsed_s, cores, detail=detail, suspended=status == SUSPENDED)
    if status == IDLE and not job.get("NumJobStarts"):
        return Listed(remote_id, Phase.PENDING, detail="idle")
    if status == HELD and job.get("HoldReasonCode") == SPOOLING and now - job.get("QDate", now) < spool_s:
        return Listed(remote_id, Phase.PENDING, detail="spooling")
    if status == IDLE:
        outcome, detail = Outcome.PREEMPTED, "evicted"
    elif status == HELD:
        outcome, detail = HOLDS.get(job.get("HoldReasonCode", 0), Outcome.FAILED), f"held: {job.get('HoldReason', '')}"
    elif status == REMOVED:
        outcome, detail = Outcome.CANCELLED, f"removed: {job.get('RemoveReason', '')}"
    elif status == COMPLETED:
        outcome = Outcome.DONE if job.get("ExitCode") == 0 else Outcome.FAILED
        detail = f"exit {job['ExitCode']}" if "ExitCode" in job else f"signal {job.get('ExitSignal', '?')}"
    else:
        return Listed(remote_id, Phase.UNKNOWN, detail=f"JobStatus {status}")
    elapsed_s = max(1, changed_at - started_at) if started_at else None
    if "RemoteHost" in job and status != COMPLETED and now - changed_at < VACATE_S:
        return Listed(remote_id, Phase.LEAVING, elapsed_s, cores, detail=one_line(detail))
    return Listed(remote_id, Phase.ENDED, elapsed_s, cores, outcome, one_line(detail))


def _literal(value: Any) -> str:
    """In a submit file, a backslash escapes only a quote."""
    return '"' + value.replace('"', '\\"') + '"' if isinstance(value, str) else str(value).lower()


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
