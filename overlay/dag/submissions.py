"""From a node's submit description to what `pool.submissions` will make of its job's ad."""

import math
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from overlay.dag.files import Files, join
from overlay.dag.limits import Unreadable
from overlay.dag.macros import Macros, Settings, macros_in
from overlay.dag.syntax import Variable, arguments_in_ad, lines
from overlay.model.history import Submission
from overlay.predict.submission import describe

LONGEST_AMOUNT = 60
LARGEST_AMOUNT = 2**50
_NUMBER = r"[0-9]++(?:\.[0-9]*+)?(?:e[+-]?[0-9]{1,2})?"
_PRODUCT = re.compile(rf"{_NUMBER}(?:\*{_NUMBER})*")
_SIZE = re.compile(r"([0-9]*\.?[0-9]+)([kmgt])b?")
_SLASHES = re.compile("//+")


class _Requests(NamedTuple):
    found: Submission
    macros: Macros
    asked: frozenset[str]
    variables: Mapping[str, Variable]

    def holds_for(self, variables: Mapping[str, Variable]) -> bool:
        return all(
            self.variables.get(name) == variables.get(name)
            for these in (variables, self.variables)
            for name in these
            if name in self.asked
        )


class Submitter:
    """It has `Files` of its own, so that a workflow whose submit files pass a limit keeps its graph."""

    def __init__(self, owner: str, group: str, user: str) -> None:
        self._owner, self._files = owner, Files(owner)
        inherited = {"accounting_group": group, "accounting_group_user": user}
        self._inherited = {name: value for name, value in inherited.items() if value}
        self._directories: dict[str, str] = {}
        self._macros: dict[str | int, Macros | None] = {}
        self._last: _Requests | None = None  # most nodes ask for the same as the one before
        self._alike: dict[Submission, Submission] = {}

    def submission(
        self, name: str, directory: str, source: str | list[str], variables: Mapping[str, Variable]
    ) -> Submission | None:
        """`source` is a submit file's path or an inline description, which is known again by its identity."""
        try:
            if directory not in self._directories:
                self._directories[directory] = self._files.resolve(directory)
            directory = self._directories[directory]
            if (macros := self._read(directory, source)) is None:
                return None
            given = {"job": name, "node_name": name, **self._inherited}
            if isinstance(source, str):
                given["submit_file"] = source
            else:  # DAGMan lets all that it sets override an inline description
                values = given | {key: variable.value for key, variable in variables.items()}
                variables = {key: Variable(value, True) for key, value in values.items()}
            settings = Settings(macros, variables, given, self._files.tally)
            last = self._last
            if last and last.macros is macros and last.holds_for(variables):
                # Or else one node with many variables would be compared with all that follow.
                self._last = last._replace(variables=variables)
            else:
                last = _Requests(_requests(settings), macros, frozenset(settings.asked), variables)
                self._last = last if last.asked.isdisjoint(("job", "node_name", "submit_file")) else None
            found = self._described(settings, last.found, directory)
        except Unreadable:
            return None
        return self._alike.setdefault(found, found)

    def _read(self, directory: str, source: str | list[str]) -> Macros | None:
        key = posixpath.normpath(join(directory, source)) if isinstance(source, str) else id(source)
        if key not in self._macros:
            self._macros[key] = None
            with suppress(Unreadable):
                if isinstance(source, str):
                    source = [line for _, line in lines(self._files.read(join(directory, source)))]
                self._macros[key] = macros_in(source)
        return self._macros[key]

    def _described(self, settings: Settings, requests: Submission, directory: str) -> Submission:
        if not (executable := settings.get("executable")) and not settings.get("docker_image", "container_image"):
            raise Unreadable("a submit description has no executable")
        if executable and not _is_false(settings.get("transfer_executable")):
            executable = _SLASHES.sub("/", join(directory, executable))
        return describe(
            owner=requests.owner or self._owner,
            group=requests.group,
            executable=executable,
            arguments=arguments_in_ad(settings.get("arguments", "args")),
            cores=requests.cores,
            memory_mb=requests.memory_mb,
            gpus=requests.gpus,
            declared_s=requests.declared_s,
        )


def _requests(settings: Settings) -> Submission:
    def known(*names: str) -> str:
        if "$" in (value := settings.get(*names)):
            raise Unreadable("only condor_submit can tell a request")
        return value

    group = known("my.acctgroup", "accounting_group").strip('"')
    if not group and (nice := settings.get("nice_user")) and not _is_false(nice):
        group = "nice-user"
    limits_s = known("my.maxruntime"), known("my.allowedexecuteduration", "allowed_execute_duration")
    return Submission(
        owner=known("my.acctgroupuser", "accounting_group_user").strip('"'),
        # Like the pool's reader, take a user's name with a dot in it for a group and a user.
        group=group or known("my.accountinggroup", "accounting_group_user").strip('"').rpartition(".")[0],
        cores=max(1, _amount(known("my.requestcpus", "request_cpus", "requestcpus"))),
        memory_mb=_amount(known("my.requestmemory", "request_memory", "requestmemory"), sized=True),
        gpus=_amount(known("my.requestgpus", "request_gpus", "requestgpus")),
        declared_s=min(filter(None, map(_amount, limits_s)), default=None),
    )


def _is_false(value: str) -> bool:
    return value.lower() in ("false", "f", "no", "n", "0")


def _amount(written: str, sized: bool = False) -> int:
    """Of a number, a product of numbers or a size in MiB; 0 for any other expression."""
    return _short_amount(written, sized) if 0 < len(written) <= LONGEST_AMOUNT else 0


@lru_cache(2**12)
def _short_amount(written: str, sized: bool) -> int:
    text = "".join(written.lower().split()).removeprefix("(").removesuffix(")")
    amount = 0.0
    if sized and (size := _SIZE.fullmatch(text)):
        amount = float(size[1]) * 1024 ** ("kmgt".index(size[2]) - 1)
    elif _PRODUCT.fullmatch(text):
        amount = math.prod(map(float, text.split("*")))
    return math.ceil(amount) if amount < LARGEST_AMOUNT else 0
