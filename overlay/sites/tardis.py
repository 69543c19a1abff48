"""A site through one of TARDIS's site adapters. docs/tardis.md says what that cannot promise."""

import asyncio
import base64
import re
import tempfile
import time
from collections.abc import Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace
from tardis.exceptions.executorexceptions import CommandExecutionFailure
from tardis.exceptions.tardisexceptions import TardisAuthError, TardisDroneCrashed, TardisQuotaExceeded
from tardis.interfaces.siteadapter import ResourceStatus
from tardis.utilities.attributedict import AttributeDict

from overlay.config.clouds import VmConfig
from overlay.config.design import Design
from overlay.config.reader import ConfigError, Keys, suggest
from overlay.config.token import redact
from overlay.model.drone import Outcome, shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.model.wording import one_line, span
from overlay.sites.backend import DroneSpec, Full, Place, Refused, SiteError, Unsure
from overlay.sites.cloud_init import user_data
from overlay.sites.machines import AT_ONCE, host_name
from overlay.sites.own_log import with_own_log, work_dir
from overlay.sites.slurm import DOUBT, IN_WORK_DIR, OURS, PRINT_LOGS, REFUSAL
from overlay.sites.slurm_terms import QUOTA
from overlay.sites.ssh import open_shell, ssh_problems
from overlay.sites.tardis_adapter import MACHINE_TYPE, UNITS, Blueprint, Executor, machine_type_of
from overlay.sites.tardis_ledger import Entry, Ledger

# An adapter gives a job none of the account's environment.
WITH_ACCOUNT = """{ echo '#!/bin/sh'; export -p | grep -E '^export (HOME|PATH)='; cat; }"""
STAGE = IN_WORK_DIR + WITH_ACCOUNT + ' >"$1.sh" && chmod 700 "$1.sh" && printf "\\nfolder|%s\\n" "$PWD"'
CLEAR = IN_WORK_DIR + 'for name; do rm -f "$name.sh"; done; ' + PRINT_LOGS
MOST_USER_DATA = 24576  # CloudStack's default limit, before base64
# How long an ended drone stays in the ledger if nobody collects it.
FORGET_S = 86400
# Coarse, so that a drone which goes on waiting is not written after every survey.
WAITING_STEP_S = 300

T = TypeVar("T")


class Tardis:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._shell = open_shell(place)
        self._ledger = Ledger(place.state_dir / "tardis" / f"{place.instance}.{place.site}")
        self._read: tuple[object, Blueprint] | None = None
        self._askers: dict[str, Any] = {}  # adapters, by status group
        self._calls: set[asyncio.Task[Any]] = set()
        self._turns = asyncio.Semaphore(AT_ONCE)
        self.machine: str | None = None

    def problems(self) -> Iterable[tuple[Keys, str]]:
        config = self._place.config
        if config.tardis is None:
            yield ("tardis",), "this back end needs the section. Add it, with at least the file"
            return
        if config.ssh:
            yield from ssh_problems(config.ssh)
        try:
            blueprint = self._blueprint()
        except Refused as error:
            yield ("tardis", "file"), str(error)
            return
        if blueprint.uses_ssh and not config.ssh:
            cure = 'Add "ssh", which `overlay import tardis` writes'
            yield (), f"the file has an SSH executor, and overlay makes that connection itself. {cure}"
        for name, shape in config.shapes.items():
            options = config.options | shape.options
            if (wanted := machine_type_of(name, options)) not in blueprint.machine_types:
                cure = f"Give the option {MACHINE_TYPE}. {suggest(wanted, blueprint.machine_types)}"
                yield ("shapes", name), f'the file has no machine type "{wanted}". {cure}'
            for option in options.keys() - {MACHINE_TYPE}:
                keys = ("shapes", name, "options", option) if option in shape.options else ("options", option)
                slurms = blueprint.family == "Slurm" and any(own.startswith(option) for own in (*OURS, "export", "mem"))
                if slurms or option == blueprint.script.key:
                    yield keys, "overlay or the adapter sets this itself. Remove it, and use the shape's own keys"
                elif blueprint.hides_drones(wanted, option):
                    cure = "Set it in a machine type of TARDIS's file, with StatusOptions to match"
                    yield keys, f"the adapter's squeue would not find the drone, and take it for ended. {cure}"

    async def launch(self, drone: DroneSpec) -> str:
        return await self._within_time(self._deploy(drone))

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        entries, now = self._ledger.read(), time.time()
        for name in [name for name, entry in entries.items() if now - (entry.ended_at or now) > FORGET_S]:
            self._ledger.forget(name)
            del entries[name]
        ours = {n: entry for n, entry in entries.items() if shape_in_name(n, self._place.instance, self._place.site)}
        return await self._refresh(ours)

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        wanted = set(remote_ids)
        entries = {name: entry for name, entry in self._ledger.read().items() if str(entry.remote) in wanted}
        if only_pending:
            rows = await self._refresh(entries)
            entries = {name: entry for name, entry in entries.items() if rows[name].phase is Phase.PENDING}
        await self._terminate(entries)

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        entries = {name: entry for name, entry in self._ledger.read().items() if name in names}
        await self._terminate({name: entry for name, entry in entries.items() if _remains(entry)})
        logs = {}
        if self._blueprint().script.form == "path":
            reply = await self._shell.run(["sh", "-c", CLEAR, work_dir(self._place), *names])
            logs = {name: text for name, _, text in (p.partition("\n") for p in reply.stdout.split("\n\036")[1:])}
        for name in entries:
            self._ledger.forget(name)
        return logs

    async def rehearse(self, design: Design) -> None:
        """An adapter has no dry run. This shows that it takes its settings, and that its commands can be run."""
        blueprint = self._blueprint()
        try:
            blueprint.for_launch("overlay-check", design, "", self._executor())
            if command := {"Slurm": "sbatch", "Moab": "msub", "HTCondor": "condor_submit"}.get(blueprint.family or ""):
                await self._executor().run_command(f"command -v {command} || ! echo {command} is not on the PATH >&2")
        except Exception as error:
            raise Refused(_cause(error)) from None

    async def close(self) -> None:
        """A launch that is still under way gets a little time, since only its answer names the drone."""
        if self._calls:
            await asyncio.wait(self._calls, timeout=min(10, self._place.config.timeout_s))
        for call in self._calls:
            call.cancel()
        await self._shell.close()

    def _blueprint(self) -> Blueprint:
        """Read again when the file changes: it holds the site's credentials."""
        config = self._place.config.tardis
        assert config
        try:
            if self._read is None or self._read[0] != _stamps(config.file, self._read[1].block.source.path):
                blueprint = Blueprint(config, self._place.site)
                self._read, self._askers = (_stamps(config.file, blueprint.block.source.path), blueprint), {}
                self.machine = "vm" if blueprint.script.form == "cloud-init" else None
        except (ConfigError, OSError) as error:
            raise Refused(str(error)) from None
        return self._read[1]

    def _executor(self) -> Executor:
        """Commands run in the account's home, or on this machine beside TARDIS's file."""
        config = self._place.config
        folder = "." if config.ssh else str(self._blueprint().block.source.path.absolute().parent)
        return Executor(self._shell, folder, config.command_dir)

    async def _within_time(self, call: Coroutine[Any, Any, T]) -> T:
        """The call goes on if we give up: cancelling one call of an adapter's batch leaves the others hanging."""
        task = asyncio.create_task(call)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        # Time for two commands, each of which has a deadline of its own.
        if not (await asyncio.wait([task], timeout=(most_s := 2 * self._place.config.timeout_s + 1)))[0]:
            raise Unsure(f"the adapter gave no answer in {span(most_s)}")
        return task.result()

    async def _deploy(self, drone: DroneSpec) -> str:
        blueprint, executor, now = self._blueprint(), self._executor(), time.time()
        machine_type = machine_type_of(drone.design.shape.name, drone.design.options)
        entry = Entry(
            remote="",
            machine_type=machine_type,
            walltime_s=drone.design.shape.walltime_s,
            launched_at=now,
            waiting_at=now,
        )
        async with AsyncExitStack() as stack:
            try:
                script = await self._handed_over(drone, blueprint, stack)
                adapter = blueprint.for_launch(drone.name, drone.design, script, executor)
            except Exception as error:
                raise Refused(_cause(error)) from None
            try:
                with adapter.handle_exceptions():
                    remote = (await adapter.deploy_resource(self._attributes(drone.name, entry))).remote_resource_uuid
            except Exception as error:
                untried = blueprint.family in ("Slurm", "Moab", "HTCondor") and not executor.was_used
                raise (Refused if untried else _verdict(error))(_cause(error)) from None
        self._ledger.write(drone.name, replace(entry, remote=remote if isinstance(remote, int) else str(remote)))
        return str(remote)

    async def _handed_over(self, drone: DroneSpec, blueprint: Blueprint, stack: AsyncExitStack) -> str:
        """What the adapter gets in place of the site's own start-up command."""
        config = self._place.config.tardis
        assert config
        if blueprint.script.form == "cloud-init":
            machine = VmConfig(power_off=config.power_off, hide_metadata=config.hide_metadata)
            return base64.b64encode(user_data(drone, machine, MOST_USER_DATA)).decode()
        if blueprint.script.form == "text":
            return drone.script
        by_jdl = blueprint.family == "HTCondor"
        script = drone.script if by_jdl else with_own_log(self._place, drone.name, drone.script)
        reply = await self._shell.run(["sh", "-c", STAGE, work_dir(self._place), drone.name], script)
        if reply.status or not (folder := re.search(r"^folder\|(.+)", reply.stdout, re.MULTILINE)):
            raise Refused(f"cannot put the drone's script into work_dir: {reply.complaint}")
        if not by_jdl:
            return f"{folder[1]}/{drone.name}.sh"
        jdl = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="overlay-jdl-")), "drone.jdl")
        jdl.write_text(blueprint.jdl(drone.design, f"{folder[1]}/{drone.name}"), encoding="utf-8")
        return str(jdl)

    async def _refresh(self, entries: Mapping[str, Entry]) -> dict[str, Listed]:
        live = {name: entry for name, entry in entries.items() if entry.ended_at is None}
        answers = await self._ask("resource_status", live)
        failures = [answer for answer in answers.values() if isinstance(answer, Exception) and not _is_gone(answer)]
        if failures and len(failures) == len(answers):
            raise SiteError(_cause(failures[0]))
        rows, now = {}, time.time()
        for name, entry in entries.items():
            if (status := _status(answers.get(name, {}), entry)) is None:
                detail = _cause(answer) if isinstance(answer := answers[name], Exception) else "an unknown state"
                rows[name] = Listed(str(entry.remote), Phase.UNKNOWN, detail=detail)
                continue
            if name in live and (later := _advanced(entry, status, now, is_vm=bool(self.machine))) != entry:
                self._ledger.write(name, entry := later)
            rows[name] = _row(entry, now)
        return rows

    async def _terminate(self, entries: Mapping[str, Entry]) -> None:
        answers = await self._ask("terminate_resource", {n: e for n, e in entries.items() if e.status != "Deleted"})
        failed = {n: answer for n, answer in answers.items() if isinstance(answer, Exception) and not _is_gone(answer)}
        for name in answers.keys() - failed.keys():
            entry = replace(entries[name], cancelled=True)
            # The fake adapter keeps a drone's state in the attributes that it is given.
            over = entry.ended_at is not None or self._blueprint().family == "FakeSite"
            self._ledger.write(name, replace(entry, status="Deleted") if over else entry)
        if failed:
            # Some adapters complain of a drone that has just ended.
            rows = await self._refresh({name: entries[name] for name in failed})
            for name, error in failed.items():
                if rows[name].phase is not Phase.ENDED or (rows[name].remains and self.machine):
                    raise SiteError(_cause(error))

    async def _ask(self, method: str, entries: Mapping[str, Entry]) -> dict[str, Any]:
        """Each drone's answer, or its exception."""
        blueprint = self._blueprint()
        groups = {kind: blueprint.status_group(kind) for kind in {entry.machine_type for entry in entries.values()}}
        # An adapter for a batch system gathers the questions of a moment into one command.
        turn = self._turns if self.machine else nullcontext()

        async def ask(name: str, entry: Entry) -> Any:
            if (group := groups[entry.machine_type]) not in self._askers:
                self._askers[group] = blueprint.for_status(entry.machine_type, self._executor())
            adapter = self._askers[group]
            async with turn:
                with adapter.handle_exceptions():
                    return await getattr(adapter, method)(self._attributes(name, entry))

        async def ask_all() -> list[Any]:
            return await asyncio.gather(*(ask(*item) for item in entries.items()), return_exceptions=True)

        return dict(zip(entries, await self._within_time(ask_all()), strict=True))

    def _attributes(self, name: str, entry: Entry) -> Any:
        return AttributeDict(
            site_name=self._place.site,
            machine_type=entry.machine_type,
            drone_uuid=host_name(name) if self.machine else name,
            remote_resource_uuid=entry.remote or None,
            resource_status=ResourceStatus[entry.status],
            obs_machine_meta_data_translation_mapping=AttributeDict(UNITS),
            created=datetime.fromtimestamp(entry.launched_at),
            updated=datetime.now(),
        )


def _stamps(*files: Path) -> list[tuple[int, int]]:
    return [(stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files)]


def _status(answer: Any, entry: Entry) -> str | None:
    """An empty answer means that nothing has changed."""
    if isinstance(answer, Exception):
        return "Deleted" if _is_gone(answer) else None
    status = answer.get("resource_status") if answer else ResourceStatus[entry.status]
    return str(status.name) if isinstance(status, ResourceStatus) else None


def _advanced(entry: Entry, status: str, now: float, *, is_vm: bool) -> Entry:
    entry = replace(entry, status=status)
    if status == "Running":
        return replace(entry, started_at=entry.started_at or now)
    # For a batch job, Stopped is held or suspended.
    if status == "Booting" or (status == "Stopped" and not is_vm):
        stale = entry.started_at is None and now - entry.waiting_at > WAITING_STEP_S
        return replace(entry, waiting_at=now) if stale else entry
    outcome = Outcome.CANCELLED if entry.cancelled else Outcome.FAILED if status == "Error" else Outcome.DONE
    # One that came and went between two looks is charged the most that it can have run.
    started_at = entry.started_at or (None if entry.cancelled else entry.waiting_at)
    return replace(entry, started_at=started_at, ended_at=now, outcome=outcome)


def _row(entry: Entry, now: float) -> Listed:
    remote_id = str(entry.remote)
    if entry.ended_at is not None:
        elapsed_s = min(entry.ended_at - entry.started_at, entry.walltime_s) if entry.started_at else None
        return Listed(remote_id, Phase.ENDED, elapsed_s, 0, entry.outcome, entry.status, remains=_remains(entry))
    if entry.started_at is None:
        return Listed(remote_id, Phase.PENDING, detail=entry.status)
    elapsed_s = max(0.0, now - entry.started_at)
    return Listed(remote_id, Phase.RUNNING, elapsed_s, detail=entry.status, suspended=entry.status != "Running")


def _remains(entry: Entry) -> bool:
    """As in TARDIS, one that has stopped or failed is terminated."""
    return entry.ended_at is not None and entry.status != "Deleted"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An adapter wraps every failure in one of TARDIS's, which says nothing."""
    while error:
        yield error
        error = error.__cause__


def _is_gone(error: Exception) -> bool:
    """CloudStack lists nothing for a machine that it has expunged, or calls its id invalid."""
    return any(
        (isinstance(link, KeyError) and link.args == ("virtualmachine",))
        or getattr(link, "error_code", None) == 431
        or (isinstance(link, TardisDroneCrashed) and _http_status(link.__cause__) in (404, None))
        for link in _chain(error)
    )


def _http_status(error: BaseException | None) -> Any:
    return getattr(getattr(error, "response", None), "status_code", None)


def _verdict(error: Exception) -> type[SiteError]:
    for link in _chain(error):
        if isinstance(link, TardisQuotaExceeded) or getattr(link, "error_code", None) in (532, 533):
            return Full
        if isinstance(link, TardisAuthError | Refused) or getattr(link, "error_code", None) in (401, 431):
            return Refused
        if isinstance(link, CommandExecutionFailure):
            if QUOTA.search(link.stderr) or "MAX_JOBS_" in link.stderr:
                return Full
            if link.exit_code in (126, 127) or (REFUSAL.search(link.stderr) and not DOUBT.search(link.stderr)):
                return Refused
    return Unsure


def _cause(error: Exception) -> str:
    *_, root = _chain(error)
    if isinstance(root, SiteError | CommandExecutionFailure):
        return str(getattr(root, "message", root))
    # When a key is missing, TARDIS prints all the others, with the site's password.
    text = re.sub(r"(?s) is not a valid attribute\. Dict contains.*", " is missing", str(root))
    return one_line(redact(f"{type(root).__name__}: {text}"))
