"""Turn a YAML file into typed structs, remembering the line of every value so that any later check can point at it."""

import difflib
import re
import stat
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from msgspec import NODEFAULT, Struct
from msgspec.structs import FieldInfo, fields
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from overlay.config import units
from overlay.config.bounded import MOST_BYTES, BoundedLoader, Refusal
from overlay.config.token import redact
from overlay.model.errors import BadInput
from overlay.model.wording import one_line

MOST_PROBLEMS = 20
MOST_SHOWN = 150  # characters; a longer value may well be a pasted key

# By a part of PyYAML's complaint.
CURES = {
    "'\\t'": "Use spaces instead of tabs",
    "another document": 'Remove the "---": a configuration is one document',
    "undefined alias": "Define it with &name further up, or quote text that starts with *",
    "duplicate anchor": "Give each &name once",
    "escape": "Put text with backslashes in single quotes",
}
# Marks a folder on a worker: if relative, it is beside this file, on a file system that the worker shares.
BESIDE_THE_FILE = object()

Keys = tuple[str, ...]
T = TypeVar("T")


class ConfigError(BadInput):
    """One problem a line, each naming its place, cause and cure."""


class Source:
    """Where each value of a file stands, and the problems found in it so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Keys, int] = {}
        self.origins: dict[Keys, Keys] = {}  # of sections that are not written, but made from another
        self._problems: dict[str, int] = {}

    def locate(self, keys: Keys, message: str, line: int | None = None) -> str:
        line, keys = line or self._line(keys), self._written(keys)
        place = ".".join(key if len(key) <= MOST_SHOWN else "..." for key in keys)
        text = one_line(redact(re.sub(r"\S{500,}", "...", f"{place}: {message}" if keys else message)), 1000)
        return f"{self.path}:{line}: {text}" + ("" if text.endswith(("?", ".")) else ".")

    def complain(self, keys: Keys, message: str, line: int | None = None) -> None:
        self._problems[self.locate(keys, message, line)] = line or self._line(keys)
        if len(self._problems) >= MOST_PROBLEMS:
            self.raise_problems()

    def raise_problems(self) -> None:
        if self._problems:
            raise ConfigError("\n".join(sorted(self._problems, key=self._problems.__getitem__)))

    def _written(self, keys: Keys) -> Keys:
        return next((self.origins[keys[:n]] + keys[n:] for n in range(len(keys) + 1) if keys[:n] in self.origins), keys)

    def _line(self, keys: Keys) -> int:
        keys = self._written(keys)
        return next((self.lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.lines), 1)


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Use one of: {', '.join(choices)}"


def read(source: Source, into: type[T], *, must_exist: bool = True) -> T:
    """With `must_exist`, each `Path` has to name a file that can be read."""
    value: T = _Reader(source, must_exist).value(compose(source), into, ())
    source.raise_problems()
    return value


class _Loader(BoundedLoader):
    takes_tags = False

    def check_printable(self, data: str) -> None:
        """PyYAML's own gives no line."""
        if found := self.NON_PRINTABLE.search(data):
            message = f"not text: it holds the character U+{ord(found[0]):04X}. Remove it, and save the file as UTF-8"
            raise Refusal(message, data.count("\n", 0, found.start()) + 1)
        # Pasted from a web page, these look like spaces or like nothing, and YAML takes them for letters.
        if found := re.search(r"(?m)^[^#\n]*([\xa0\u200b\u202f\u3000])", data):
            message = f"an invisible character, U+{ord(found[1]):04X}, is on this line. Retype it with plain spaces"
            raise Refusal(message, data.count("\n", 0, found.start()) + 1)

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) and not self.takes_tags:
            raise Refusal(
                "tags such as !include and !!str are not read. Remove it, or quote text that starts with !", line
            )
        return super().compose_node(parent, index)


class _ForeignLoader(_Loader):
    takes_tags = True


def compose(source: Source, *, foreign: bool = False) -> Node:
    """A `foreign` file is another program's. Its nodes keep their tags, and nothing is made of them."""
    try:
        with source.path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        cure = "Correct the path" if foreign else "Name the configuration with -c FILE"
        raise ConfigError(f"{source.path}: {error.strerror}. {cure}.") from None
    if len(data) > MOST_BYTES:
        raise ConfigError(source.locate((), f"larger than {MOST_BYTES:,} bytes. Is this the configuration file?"))
    try:
        node: Node | None = yaml.compose(data, _ForeignLoader if foreign else _Loader)
    except Refusal as refusal:
        raise ConfigError(source.locate((), *refusal.args)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cure = "Check the indentation and brackets, and quote text that holds ': ' or '#'"
        cure = next((CURES[sign] for sign in CURES if sign in f"{error.context} {error.problem}"), cure)
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        # Such a file holds passwords, and one that starts with * or ! is read as a name.
        problem = re.sub(r"(undefined [a-z ]+) '.*", r"\1", error.problem or "") if foreign else error.problem
        raise ConfigError(source.locate((), f"not valid YAML: {problem}{start}. {cure}", line)) from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise ConfigError(source.locate((), f"not text: {error.reason}. Save the file as UTF-8", line)) from None
    if node is None or _is_blank(node):
        cure = "Name another" if foreign else "It needs at least name, pool and sites"
        raise ConfigError(source.locate((), f"the file is empty. {cure}"))
    return node


def _is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in ("", "~", "null", "Null", "NULL")


def _is_two_values(node: Node) -> bool:
    if isinstance(node, ScalarNode):
        return bool(re.fullmatch(r"[0-9]\w* ?(-|\.\.|to) ?[0-9]\w*", node.value[:MOST_SHOWN]))
    return isinstance(node, SequenceNode) and len(node.value) == 2


class _Reader:
    def __init__(self, source: Source, must_exist: bool) -> None:
        self.source = source
        self.must_exist = must_exist

    def value(self, node: Node, kind: Any, keys: Keys) -> Any:
        """Returns None for what it complained about, and goes on to find the other problems."""
        try:
            return self._convert(node, kind, keys)
        except ValueError as error:
            message = str(error)
            if isinstance(node, ScalarNode) and len(node.value) > MOST_SHOWN:
                message = message.replace(node.value, "...")
            # A feed's key or TOTP secret looks like any word, and may have been pasted in place of its file's name.
            if keys[-1:] == ("totp_file",) or (keys[-1:] == ("key_file",) and not {"ssh", "jump"} & set(keys[-2:])):
                message = message.replace(f"read {node.value}:", "read it:")
            self.source.complain(keys, message)
            return None

    def _convert(self, node: Node, kind: Any, keys: Keys) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            # Alternatives differ in form: a struct for a mapping, and anything else for a single value.
            choices = [choice for choice in arguments if choice is not type(None)]
            if any(_keys_of(choice) == ["min", "max"] for choice in choices) and _is_two_values(node):
                raise ValueError("this looks like a range. Write it like {min: ..., max: ...}")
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
            if _is_blank(node):
                raise ValueError("the list is empty. Fill it, or remove the key")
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
            if BESIDE_THE_FILE in get_args(kind) and not parse(text).startswith("~/"):
                return str(self.source.path.absolute().parent / text)
            return parse(text, bool(node.style)) if parse is units.attribute else parse(text)
        assert kind is Path, kind
        return self._file(text)

    def _file(self, text: str) -> Path:
        if re.match(r"\s*(eyJ[\w-]{12}|-----BEGIN)", text):
            raise ValueError("this is the secret itself. Put it in a file, and give that file's path")
        if not text or not text.isprintable():
            raise ValueError("not a path. Give a file's name, with no line break or control character")
        try:
            path = self.source.path.absolute().parent / Path(text).expanduser()
            if self.must_exist:
                # Opening a pipe would wait for ever.
                if not stat.S_ISREG(path.stat().st_mode):
                    raise ValueError(f"{text} is a folder, pipe or device. Name a plain file")
                path.open("rb").close()
        except (OSError, RuntimeError) as error:
            cure = "Create it or correct the path, which is relative to this file"
            raise ValueError(f"cannot read {text}: {getattr(error, 'strerror', error)}. {cure}") from None
        return path

    def _struct(self, node: Node, kind: type[Struct], keys: Keys) -> Struct | None:
        known = _fields(kind)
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
                # `drone:` with all its lines commented out says nothing. A bare `ssh:` or `budget:` is a slip.
                section = _is_struct(field.type) or get_origin(field.type) is dict
                if required or not (section and _is_blank(entries[name][1])):
                    values[field.name] = self.value(entries[name][1], field.type, (*keys, name))
            elif required:
                values[field.name] = None
                if not difflib.get_close_matches(name, [key.lower() for key in unknown]):
                    self.source.complain(keys, f'"{name}" is missing. Add it')
        return kind(**values)

    def _entries(self, node: Node, keys: Keys) -> dict[str, tuple[Node, Node]]:
        if _is_blank(node):
            raise ValueError('the section is empty. Indent its "key: value" lines under it, or remove it')
        if not isinstance(node, MappingNode):
            raise ValueError(
                'expected "key: value" lines here. Indent them under the key, with a space after each colon'
            )
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise ValueError("a key must be a plain name. Remove the brackets")
            if node.flow_style and _is_blank(value) and not value.value:
                # Not shown: in {user:me} and {password: a,b}, the key holds a value.
                cure = "Put a space after each colon, use a point for decimals, and quote text that holds a comma"
                self.source.complain(keys, f"a key between {{ }} has no value. {cure}", key.start_mark.line + 1)
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                message = f'repeated key "{key.value}", first given on line {first}. Keep one'
                self.source.complain(keys, message, key.start_mark.line + 1)
            else:
                own[key.value] = key, value
        entries: dict[str, tuple[Node, Node]] = {}
        if "<<" in own:
            _, merged = own.pop("<<")
            # Of several merged mappings, YAML lets the first win.
            for part in reversed(merged.value) if isinstance(merged, SequenceNode) else [merged]:
                entries |= self._entries(part, keys)
        entries |= own
        self.source.lines |= {(*keys, name): key.start_mark.line + 1 for name, (key, _) in entries.items()}
        return entries


@cache
def _fields(kind: type[Struct]) -> dict[str, FieldInfo]:
    """By key. msgspec resolves the annotations anew at every call."""
    return {field.encode_name: field for field in fields(kind)}


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _keys_of(kind: Any) -> list[str]:
    """The keys of the struct, if any, that a field of this type takes."""
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return [key for choice in choices if _is_struct(choice) for key in _fields(choice)]
