"""A COBalD or TARDIS file as plain data. A tag or `__type__` is only a name here, and nothing is imported or called."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from overlay.config.reader import ConfigError, Keys, Source, compose

TYPE = "__type__"
STANDARD_TAG = "tag:yaml.org,2002:"
PLAIN_TAGS = {STANDARD_TAG + kind for kind in ("str", "seq", "map", "int", "float", "bool", "null")}
ADAPTERS = ("Slurm", "Moab", "HTCondor", "OpenStack", "CloudStack", "Kubernetes", "FakeSite")
POOL_FACTORIES = ("PoolFactory", "create_composite_pool")


class Bare(str):
    """Text that was written without quotes, which YAML may take for a number or a switch."""

    __slots__ = ()


class Part:
    """A value with its place. Looking into what is not there gives a part whose value is None."""

    def __init__(self, value: Any, source: Source, keys: Keys = (), seen: set[Keys] | None = None) -> None:
        self.value, self.source, self.keys = value, source, keys
        self._seen = set() if seen is None else seen

    def __getitem__(self, key: str) -> "Part":
        self._seen.add((*self.keys, key))
        value = self.value.get(key) if isinstance(self.value, dict) else None
        return Part(value, self.source, (*self.keys, key), self._seen)

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def text(self) -> str:
        return self.value.strip() if isinstance(self.value, str) else ""

    @property
    def kind(self) -> str:
        """The last name of its tag or `__type__`, as COBalD and TARDIS each have several for one thing."""
        return self[TYPE].text.rpartition(".")[2].removeprefix("!").removeprefix("Tardis")

    def entries(self) -> dict[str, "Part"]:
        return {key: self[key] for key in self.value} if isinstance(self.value, dict) else {}

    def items(self) -> list["Part"]:
        """One value alone is a list of one."""
        if not isinstance(self.value, list):
            return [self] if self else []
        return [Part(item, self.source, (*self.keys, str(n)), self._seen) for n, item in enumerate(self.value, 1)]

    def unseen(self) -> Iterator["Part"]:
        """The entries that nobody has looked at."""
        for key in self.value if isinstance(self.value, dict) else ():
            if (*self.keys, key) not in self._seen:
                yield self[key]

    def locate(self, message: str) -> str:
        return self.source.locate(self.keys, message)

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.locate(message))


def read_document(path: Path) -> Part:
    source = Source(path)
    return Part(_Converter(source).convert(compose(source, foreign=True), ()), source)


def find_settings(document: Part) -> Part:
    """TARDIS's own settings: the whole file, its section `tardis`, or what the pipeline's pool refers to."""
    if document["Sites"]:
        return document
    settings = document["tardis"]
    for step in document["pipeline"].items():
        if step.kind in POOL_FACTORIES and (given := step["configuration"]):
            settings = _referenced(given) if given.text else given
    if not settings["Sites"]:
        raise (settings or document).error(
            'no "Sites" are listed. Name TARDIS\'s file, or a COBalD file whose pipeline ends in its pool factory'
        )
    return settings


def adapter_name(text: str) -> str:
    """As TARDIS spells it, if it is one of its own."""
    return next((name for name in ADAPTERS if name.lower() == text.lower()), text)


def beside(part: Part) -> Path:
    """A file that this part names. TARDIS looks in the folder in which it was started, which is taken to be this."""
    return part.source.path.absolute().parent / part.text


def is_plain_file(path: Path) -> bool:
    """Opening a pipe would wait for ever."""
    try:
        return path.is_file()
    except OSError:
        return False


def _referenced(part: Part) -> Part:
    path = beside(part)
    # A copy of both files may have been taken from the machine on which they ran.
    for candidate in (path, part.source.path.parent / path.name):
        if is_plain_file(candidate):
            document = read_document(candidate)
            return document["tardis"] or document
    raise part.error("there is no such file. Put it beside this one, or name it to overlay directly")


class _Converter:
    def __init__(self, source: Source) -> None:
        self._source = source

    def convert(self, node: Node, keys: Keys) -> Any:
        tag = {} if node.tag in PLAIN_TAGS else {TYPE: node.tag.replace(STANDARD_TAG, "!!")}
        if isinstance(node, MappingNode):
            return self._mapping(node, keys) | tag
        if tag:
            return tag
        if isinstance(node, SequenceNode):
            self._source.lines |= {(*keys, str(n)): item.start_mark.line + 1 for n, item in enumerate(node.value, 1)}
            return [self.convert(item, (*keys, str(n))) for n, item in enumerate(node.value, 1)]
        assert isinstance(node, ScalarNode)
        if node.style:
            return node.value
        return None if node.value in ("", "~", "null", "Null", "NULL") else Bare(node.value)

    def _mapping(self, node: MappingNode, keys: Keys) -> dict[str, Any]:
        """As for PyYAML, the last of a repeated key wins, and the first of several merged mappings."""
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise ConfigError(self._source.locate(keys, "a key must be a plain name. Remove the brackets", line))
            if key.value != "<<":
                self._source.lines[(*keys, key.value)] = line
                own[key.value] = self.convert(value, (*keys, key.value))
                continue
            for part in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(entries := self.convert(part, keys), dict):
                    raise ConfigError(self._source.locate(keys, "<< merges only mappings. Correct the alias", line))
                for name, entry in entries.items():
                    merged.setdefault(name, entry)
        return merged | own
