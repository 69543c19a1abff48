"""What the back ends for VMs and pods share: a machine must be deleted, and its log and its fate go with it."""

import asyncio
import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.reader import Keys, suggest
from overlay.model.drone import Outcome, drone_name, shape_in_name
from overlay.model.lifecycle import Listed, Phase
from overlay.sites.backend import LOG_TAIL_BYTES, DroneSpec, Place, Refused, SiteError
from overlay.sites.script import drone_script

AT_ONCE = 8
# An option's pattern, and the cure for a value that does not fit it.
Form = tuple[str, str]
TEXT: Form = (r".*\S.*", "Give a value, or remove the option")
SWITCH: Form = ("true|false", "Give true or false")
WHOLE: Form = ("[1-9][0-9]{0,8}", "Give a whole number above 0")

T = TypeVar("T")


class MachineSite(ABC):
    def __init__(self, place: Place) -> None:
        self._place = place
        # Clouds limit the length and the letters of what can be searched for.
        self._mark = _digest(f"{place.instance}.{place.site}")
        self._rows: dict[str, Listed] = {}
        self._listed_at = time.monotonic()
        self._ran_from: dict[str, float] = {}  # by id: at the latest, by a clock that nobody can set
        self._verdicts: dict[str, Listed] = {}  # by id, for the machines that we have deleted
        self._logs: dict[str, str] = {}  # likewise, by name

    @abstractmethod
    async def _list(self, expected_ids: Collection[str]) -> Iterable[tuple[str, Listed]]:
        """The machines that bear our mark, each with its drone's name."""

    @abstractmethod
    async def _delete(self, remote_ids: Sequence[str], *, only_pending: bool) -> Collection[str]:
        """Returns those that are going or gone. With `only_pending`, all were pending in a listing just now."""

    @abstractmethod
    async def _read_log(self, remote_id: str) -> str: ...

    async def survey(self, known_ids: Collection[str]) -> Mapping[str, Listed]:
        known = set(known_ids)
        leaving = {row.remote_id for row in self._rows.values() if row.outcome} | self._verdicts.keys()
        asked_at = time.monotonic()
        rows = await self._ours(known - leaving)
        rows |= self._counted_on(rows, asked_at)
        # One that was on its way out, and is no longer listed, has not been lost.
        for name, row in self._rows.items():
            if name not in rows and row.remote_id in known & leaving:
                since_s = 0 if row.phase is Phase.ENDED else time.monotonic() - self._listed_at
                elapsed_s = None if row.elapsed_s is None else row.elapsed_s + since_s
                rows[name] = replace(row, phase=Phase.ENDED, elapsed_s=elapsed_s, remains=False)
        for name, row in rows.items():
            if (verdict := self._verdicts.get(row.remote_id)) and (row.outcome or row.phase is Phase.ENDED):
                rows[name] = replace(row, outcome=verdict.outcome, detail=verdict.detail)
        listed = {row.remote_id for row in rows.values()}
        self._verdicts = {key: verdict for key, verdict in self._verdicts.items() if key in listed}
        self._ran_from = {key: at for key, at in self._ran_from.items() if key in listed or key in known}
        self._rows, self._listed_at = dict(rows), time.monotonic()
        return rows

    async def cancel(self, remote_ids: Sequence[str], *, only_pending: bool) -> None:
        wanted = set(remote_ids)
        rows = await self._ours(()) if only_pending else self._rows
        rows = {name: row for name, row in rows.items() if row.remote_id in wanted}
        if only_pending:
            remote_ids = [row.remote_id for row in rows.values() if row.phase is Phase.PENDING]
        else:
            await self._save_logs({n: row for n, row in rows.items() if row.phase not in (Phase.PENDING, Phase.ENDED)})
        deleted = await self._delete(remote_ids, only_pending=only_pending) if remote_ids else ()
        for row in rows.values():
            if row.remote_id in deleted:
                verdict = row if row.outcome else replace(row, outcome=Outcome.CANCELLED, detail="deleted")
                self._verdicts.setdefault(row.remote_id, verdict)

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        rows = {name: self._rows[name] for name in names if name in self._rows}
        await self._save_logs({name: row for name, row in rows.items() if row.elapsed_s is not None})
        if remains := [row.remote_id for row in rows.values() if row.remains]:
            await self._delete(remains, only_pending=False)
        for name in rows:
            del self._rows[name]
        return {name: self._logs.pop(name) for name in names if name in self._logs}

    def _counted_on(self, rows: Mapping[str, Listed], asked_at: float) -> dict[str, Listed]:
        """A running machine's time is worked out from our clock. Setting that back must not make it cheaper."""
        counted = {}
        for name, row in rows.items():
            if row.elapsed_s is not None and row.phase in (Phase.RUNNING, Phase.LEAVING):
                at = max(self._listed_at, time.monotonic() - row.elapsed_s)
                ran_from = self._ran_from.setdefault(row.remote_id, at)
                counted[name] = replace(row, elapsed_s=max(row.elapsed_s, asked_at - ran_from))
        return counted

    async def _ours(self, expected_ids: Collection[str]) -> dict[str, Listed]:
        found = sorted(await self._list(expected_ids), key=lambda pair: pair[1].phase is not Phase.ENDED)
        return {name: row for name, row in found if shape_in_name(name, self._place.instance, self._place.site)}

    async def _save_logs(self, rows: Mapping[str, Listed]) -> None:
        """A log that cannot be had must not keep its machine alive."""

        async def save(name: str) -> None:
            with suppress(SiteError):
                self._logs[name] = (await self._read_log(rows[name].remote_id))[-LOG_TAIL_BYTES:]

        with suppress(TimeoutError):
            async with asyncio.timeout(self._place.config.timeout_s):
                await each(save, rows.keys() - self._logs.keys())

    def _specimen(self, design: Design) -> DroneSpec:
        """A drone for a dry run."""
        name = drone_name(self._place.instance, self._place.site, design.shape.name, "0" * 10)
        script = drone_script(name, design, idle_exit_s=design.shape.idle_exit_s, default_runtime_s=0)
        return DroneSpec(name=name, design=design, script=script)

    def _option_problems(self, forms: Mapping[str, Form], needed: Sequence[str]) -> Iterator[tuple[Keys, str]]:
        config = self._place.config
        for key in ("ssh", "command_dir", "work_dir"):
            if getattr(config, key):
                yield (key,), f"the {config.backend} back end has no use for this. Remove it"
        if config.limits.cores is None and config.limits.drones is None and config.budget is None:
            yield ("limits",), "nothing would bound what drones take here. Give cores, drones or a budget"
        given: dict[Keys, dict[str, str]] = {("options",): config.options}
        given |= {("shapes", name, "options"): shape.options for name, shape in config.shapes.items()}
        for keys, options in given.items():
            for option, value in options.items():
                if option not in forms:
                    yield (*keys, option), f"{config.backend} has no such option. {suggest(option, forms)}"
                elif not re.fullmatch(forms[option][0], value):
                    yield (*keys, option), f'"{value}" will not do. {forms[option][1]}'
        for name, shape in config.shapes.items():
            for option in needed:
                if option not in config.options | shape.options:
                    yield ("shapes", name), f'the option "{option}" is missing. Add it here or to the site\'s options'


def host_name(drone: str) -> str:
    """One DNS label that is this drone's alone."""
    return f"{re.sub('[^a-z0-9]+', '-', drone.lower())[:50].strip('-')}-{_digest(drone)}"


def words(option: str) -> list[str]:
    return [word.strip() for word in option.split(",") if word.strip()]


def check_size(design: Design, kind: str, cores: int, memory_mb: int, gpus: int | None = None) -> None:
    size = design.shape.size
    if gpus is not None and size.gpus > gpus:
        raise Refused(f"{kind} has {gpus} of the shape's {size.gpus} GPUs. Lower gpus, or choose another machine")
    if size.cores > cores or size.memory_mb > memory_mb:
        cause = f"{kind} has {cores} cores and {memory_mb} MiB, and the shape {size.cores} and {size.memory_mb}"
        raise Refused(f"{cause}. Shrink the shape, or choose a larger machine")


async def each(call: Callable[[str], Awaitable[T]], keys: Iterable[str]) -> list[T]:
    """A few at a time. One that fails stops no other, and is raised at the end."""
    turn = asyncio.Semaphore(AT_ONCE)

    async def one(key: str) -> T:
        async with turn:
            return await call(key)

    results = []
    for result in await asyncio.gather(*map(one, keys), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
