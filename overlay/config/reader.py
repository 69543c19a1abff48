"""Turn a YAML file into typed structs, remembering the line of every value so that any later check can point at it."""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from msgspec import NODEFAULT, Struct
from msgspec.structs import fields
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from overlay.config import units
from overlay.model.errors import BadInput
from overlay.model.wording import one_line

MOST_BYTES = 1_000_000
MOST_VALUES = 200_000  # with aliases expanded
MOST_DEPTH = 20
MOST_PROBLEMS = 20

Keys = tuple[str, ...]
T = TypeVar("T")


class ConfigError(BadInput):
    """One problem a line, each naming its place, cause and cure."""


class Source:
    """Where each value of a file stands, and the problems found in it so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Keys, int] = {}
        self._problems: dict[str, int] = {}

    def locate(self, keys: Keys, message: str, line: int | None = None) -> str:
        line = line or self._line(keys)
        place = f"{'.'.join(keys)}: " if keys else ""
        return f"{self.path}:{line}: {one_line(place + message, 1000)}" + ("" if message.endswith(("?", ".")) else ".")

    def complain(self, keys: Keys, message: str, line: int | None = None) -> None:
        self._problems[self.locate(keys, message, line)] = line or self._line(keys)
        if len(self._problems) >= MOST_PROBLEMS:
            self.raise_problems()

    def raise_problems(self) -> None:
        if self._problems:
            raise ConfigError("\n".join(sorted(self._problems, key=self._problems.__getitem__)))

    def _line(self, keys: Keys) -> int:
        return next((self.lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.lines), 1)


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Use one of: {', '.join(choices)}"


def read(source: Source, into: type[T], *, must_exist: bool = True) -> T:
    """With `must_exist`, each `Path` has to name a file that can be read."""
    value: T = _Reader(source, must_exist).value(_compose(source), into, ())
    source.raise_problems()
    return value


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text, and refuses deep nesting before it costs anything."""

    depth = 0

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MOST_DEPTH} deep", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _compose(source: Source) -> Node:
    try:
        with source.path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{source.path}: {error.strerror}. Name the configuration with -c FILE.") from None
    if len(data) > MOST_BYTES:
        raise ConfigError(source.locate((), f"larger than {MOST_BYTES} bytes. Is this the configuration file?"))
    try:
        node: Node | None = yaml.compose(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cure = "Check the indentation and brackets, and quote text that holds ': ' or '#'"
        if "'\\t'" in (error.problem or ""):
            cure = "Use spaces instead of tabs"
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ConfigError(source.locate((), f"not valid YAML: {error.problem}{start}. {cure}", line)) from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise ConfigError(source.locate((), f"not text: {error.reason}. Save the file as UTF-8", line)) from None
    if node is None:
        raise ConfigError(source.locate((), "the file is empty. It needs at least name, pool and sites"))
    return node


def _is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in ("", "~", "null")


class _Reader:
    def __init__(self, source: Source, must_exist: bool) -> None:
        self.source = source
        self.must_exist = must_exist
        self.values = 0

    def value(self, node: Node, kind: Any, keys: Keys) -> Any:
        """Returns None for what it complained about, and goes on to find the other problems."""
        try:
            return self._convert(node, kind, keys)
        except ValueError as error:
            self.source.complain(keys, str(error))
            return None

    def _convert(self, node: Node, kind: Any, keys: Keys) -> Any:
        self._count(node, keys)
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            # Alternatives differ in form: a struct for a mapping, and anything else for a single value.
            choices = [choice for choice in arguments if choice is not type(None)]
            suiting = [choice for choice in choices if _is_struct(choice) == isinstance(node, MappingNode)]
            return self._convert(node, (suiting or choices)[0], keys)
        if _is_struct(kind):
            return self._struct(node, kind, keys)
        if origin is dict:
            entries = self._entries(node, keys)
            return {
                self.value(key, arguments[0], (*keys, name)): self.value(value, arguments[1], (*keys, name))
                for name, (key, value) in entries.items()
            }
        if origin is tuple:
            items = node.value if isinstance(node, SequenceNode) else [node]
            self.source.lines |= {(*keys, str(n)): item.start_mark.line + 1 for n, item in enumerate(items, 1)}
            return tuple(self.value(item, arguments[0], (*keys, str(n))) for n, item in enumerate(items, 1))
        return self._scalar(node, kind)

    def _scalar(self, node: Node, kind: Any) -> Any:
        if not isinstance(node, ScalarNode):
            raise ValueError("expected one value, not a list or a mapping. Quote it if it is text")
        if _is_blank(node):
            raise ValueError("no value is given. Give one, or remove the key")
        text: str = node.value
        if get_origin(kind) is Literal:
            if text.lower() not in get_args(kind):
                raise ValueError(f'"{text}" is not known. {suggest(text, get_args(kind))}')
            return text.lower()
        if get_origin(kind) is Annotated:
            parse: Callable[..., Any] = get_args(kind)[1]
            return parse(text, bool(node.style)) if parse is units.attribute else parse(text)
        assert kind is Path, kind
        return self._file(text)

    def _file(self, text: str) -> Path:
        try:
            path = self.source.path.absolute().parent / Path(text).expanduser()
            if self.must_exist:
                path.open("rb").close()
        except (OSError, RuntimeError) as error:
            cure = "Create it or correct the path, which is relative to this file"
            raise ValueError(f"cannot read {text}: {getattr(error, 'strerror', error)}. {cure}") from None
        return path

    def _struct(self, node: Node, kind: type[Struct], keys: Keys) -> Struct | None:
        known = {field.encode_name: field for field in fields(kind)}
        entries = self._entries(node, keys)
        unknown = [name for name in entries if name not in known]
        for name in unknown:
            homes = [home for home, field in known.items() if name in _keys_of(field.type)]
            cure = f'Move it under "{homes[0]}:"' if homes else suggest(name, known)
            self.source.complain(keys, f'unknown key "{name}". {cure}', self.source.lines[(*keys, name)])
        values = {}
        for name, field in known.items():
            required = field.default is NODEFAULT and field.default_factory is NODEFAULT
            if name in entries:
                # `drone:` with all its lines commented out says nothing; `cores:` with no number is a slip.
                section = _keys_of(field.type) or get_origin(field.type) is dict
                if required or not (section and _is_blank(entries[name][1])):
                    values[field.name] = self.value(entries[name][1], field.type, (*keys, name))
            elif required:
                values[field.name] = None
                if not difflib.get_close_matches(name, [key.lower() for key in unknown]):
                    self.source.complain(keys, f'"{name}" is missing. Add it')
        return kind(**values)

    def _entries(self, node: Node, keys: Keys, depth: int = 0) -> dict[str, tuple[Node, Node]]:
        if depth > MOST_DEPTH or len(keys) > MOST_DEPTH:
            raise ValueError(f"nested more than {MOST_DEPTH} deep. Does an alias refer to itself?")
        if not isinstance(node, MappingNode):
            raise ValueError(
                'expected "key: value" lines here. Indent them under the key, with a space after each colon'
            )
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._count(key, keys)
            if not isinstance(key, ScalarNode):
                raise ValueError("a key must be a plain name. Remove the brackets")
            if key.value == "<<":
                for part in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(part, keys, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                message = f'repeated key "{key.value}", first given on line {first}. Keep one'
                self.source.complain(keys, message, key.start_mark.line + 1)
            else:
                own[key.value] = key, value
        entries = merged | own
        self.source.lines |= {(*keys, name): key.start_mark.line + 1 for name, (key, _) in entries.items()}
        return entries

    def _count(self, node: Node, keys: Keys) -> None:
        self.values += 1
        if self.values > MOST_VALUES:
            message = f"more than {MOST_VALUES} values once aliases are expanded. Use fewer aliases"
            raise ConfigError(self.source.locate(keys, message, node.start_mark.line + 1))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _keys_of(kind: Any) -> list[str]:
    """The keys of the struct, if any, that a field of this type takes."""
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return [field.encode_name for choice in choices if _is_struct(choice) for field in fields(choice)]
