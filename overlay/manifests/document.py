"""A manifest's YAML or JSON as plain values that know where they stand, and the problems found in it."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, BinaryIO, NoReturn, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from overlay.config.bounded import MOST_BYTES, MOST_VALUES, BoundedLoader, Refusal
from overlay.model.errors import BadInput
from overlay.model.wording import one_line

MOST_PROBLEMS = 500


@dataclass(frozen=True)
class Place:
    line: int
    path: str = ""

    def at(self, step: str, node: Node) -> "Place":
        return Place(node.start_mark.line + 1, (self.path + step[:100]).removeprefix("."))


class Text(str):
    """A scalar as it was typed: `010` and `no` are not made a number and a truth value."""

    place: Place
    quoted: bool


class Items(list[Any]):
    place: Place


class Section(dict[str, Any]):
    """A field that is null is left out, as Kubernetes does."""

    place: Place
    nulls: Mapping[str, Place] = MappingProxyType({})
    refused = False  # one of its fields was, which may be why another is missing

    def part(self, key: str) -> "Section":
        absent = placed(Section(), Place(self.place.line, f"{self.place.path}.{key}".removeprefix(".")))
        absent.refused = self.refused
        found: Section = self.get(key, absent)
        return found


Placed = TypeVar("Placed", Items, Section)


def placed(value: Placed, place: Place) -> Placed:
    value.place = place
    return value


@dataclass(frozen=True)
class Idle:
    """A field that cannot change what runs. The user is told that it has no effect."""

    form: Any = object


@dataclass(frozen=True)
class Refused:
    cure: str
    even_empty: bool = False  # `volumes: []` asks for nothing, but `suspend: {}` does


# The form of a field is one of the two above; `str`; `object`, for anything; a tuple of the values that it may have;
# a list of one form; or a dict of forms by key, in which the key `str` stands for any other.
Form = Any


class Report:
    def __init__(self, name: str) -> None:
        self.name = name
        self.complaints = 0
        self.idle: dict[str, None] = {}
        self._problems: dict[Place, list[str]] = {}

    def complain(self, where: Place | Text | Items | Section, message: str) -> None:
        """In a loop, the same field is wrong each time round, so it keeps only its first few messages."""
        self.complaints += 1
        known = self._problems.setdefault(where if isinstance(where, Place) else where.place, [])
        if message not in known and len(known) < 5:
            known.append(message)
        if len(self._problems) >= MOST_PROBLEMS or self.complaints >= MOST_VALUES:
            self.raise_problems()

    def stop(self, where: Place | Text | Items | Section, message: str) -> NoReturn:
        self._problems.setdefault(where if isinstance(where, Place) else where.place, []).append(message)
        raise self._error()

    def raise_problems(self) -> None:
        if self._problems:
            raise self._error()

    def _error(self) -> BadInput:
        return BadInput(
            "\n".join(
                f"{self.name}:{place.line}: {one_line(f'{place.path}: {text}'.removeprefix(': '), 600)}"
                + ("" if text.endswith("?") else ".")
                for place in sorted(self._problems, key=lambda place: place.line)
                for text in self._problems[place]
            )
        )

    def required(self, section: Section, key: str) -> Any:
        if key not in section:
            self.lacks(section, f'"{key}" is missing. Add it')
        return section.get(key)

    def lacks(self, section: Section, message: str) -> None:
        if not section.refused:
            self.complain(section, message)

    def read(self, file: BinaryIO) -> Iterator[Any]:
        """Each document that is not empty."""
        if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
            self.stop(Place(1), f"larger than {MOST_BYTES:,} bytes. Is this the manifest?")
        try:
            for node in yaml.compose_all(data, _Loader):
                if (value := self._value(node, Place(node.start_mark.line + 1))) is not None:
                    yield value
        except Refusal as refusal:
            self.stop(Place(refusal.args[1]), refusal.args[0])
        except yaml.MarkedYAMLError as error:
            cure = "Check the indentation and brackets, use no tabs, and quote text that holds ': ' or starts with {{"
            if ":\xa0".encode() in data:  # as pasted from a web page
                cure = "A no-break space, U+00A0, follows a colon. Retype it as a plain space"
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            self.stop(Place(line), f"not valid YAML or JSON: {error.problem}. {cure}")
        except yaml.reader.ReaderError as error:
            self.stop(Place(data[: error.position].count(b"\n") + 1), f"not text: {error.reason}. Save it as UTF-8")

    def _value(self, node: Node, place: Place) -> Any:
        if not re.fullmatch(r"tag:yaml.org,2002:(str|seq|map|int|float|bool)", node.tag):
            self.complain(place, f"the tag {node.tag[:50]} is not read. Remove it, or quote text that starts with !")
        if isinstance(node, SequenceNode):
            items = (self._value(item, place.at(f"[{n}]", item)) for n, item in enumerate(node.value))
            return placed(Items(items), place)
        if isinstance(node, MappingNode):
            return self._section(node, place)
        assert isinstance(node, ScalarNode)
        if not node.style and node.value in ("", "~", "null", "Null", "NULL"):
            return None
        # JSON writes a character beyond U+FFFF as two escapes.
        text = Text(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
        if re.search("[\0\ud800-\udfff]", text):
            self.complain(place, "an escape gives a NUL or half a character, which no program can be given. Remove it")
            text = Text()
        text.place, text.quoted = place, bool(node.style)
        return text

    def _section(self, node: MappingNode, place: Place) -> Section:
        own: dict[str, Any] = {}
        nulls = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self.complain(place, "a key must be a plain name. Quote text that starts with {{")
                continue
            here = place.at("" if key.value == "<<" else f".{key.value}", key)
            if key.value in own:
                self.complain(here, "this key is repeated. Keep one")
            own[key.value] = self._value(value, here)
            if own[key.value] is None:
                nulls[key.value] = here
        merged = own.pop("<<", None) or []
        # Of several merged mappings, YAML lets the first win.
        for part in merged if isinstance(merged, list) else [merged]:
            if isinstance(part, Section):
                own |= {key: value for key, value in part.items() if key not in own}
            else:
                self.complain(place, "<< takes a mapping. Give it the alias of one")
        section = placed(Section({key: value for key, value in own.items() if value is not None}), place)
        section.nulls = nulls
        return section

    def checked(self, value: Any, form: Form) -> Any:
        """Complains of all that does not fit the form, and returns the rest, or None."""
        if isinstance(form, Refused):
            if value or form.even_empty:
                self.complain(value, f"this field is not supported. {form.cure}")
            return None
        if isinstance(form, Idle):
            if value:
                self.idle[value.place.path] = None
            return self.checked(value, form.form)
        if form is object:
            return value
        kind = Section if isinstance(form, dict) else Items if isinstance(form, list) else Text
        if not isinstance(value, kind):
            wanted = {
                Section: '"key: value" lines, with a space after each colon',
                Items: "a list, like [a, b]",
                Text: "one value. Quote text that holds ': ' or starts with [ or {",
            }
            self.complain(value, f"expected {wanted[kind]}")
            return None
        if isinstance(value, Items):
            if form != [object] and None in value:
                self.complain(value, 'an item is empty or null. Remove it, or quote it: "" is an empty text')
            items = (self.checked(item, form[0]) for item in value if item is not None)
            return placed(Items(item for item in items if item is not None), value.place)
        if isinstance(value, Section):
            return self._fields(value, form)
        if isinstance(form, tuple):
            word = value.lower() if value.lower() in ("true", "false") else value
            if word not in form:
                self.complain(value, f'"{value[:80]}" is not supported. Use {" or ".join(form)}, or remove the field')
                return None
        return value

    def _fields(self, section: Section, form: dict[Any, Form]) -> Section:
        kept = placed(Section(), section.place)
        for key, place in ({key: value.place for key, value in section.items()} | dict(section.nulls)).items():
            if key not in form and str not in form:
                self.complain(place, f"this field is not supported. {_cure(key, form)}")
                kept.refused = True
            elif key in section:
                before = self.complaints
                if (value := self.checked(section[key], form.get(key, form.get(str)))) is not None:
                    kept[key] = value
                elif self.complaints > before:
                    kept.refused = True
        return kept


def _cure(key: str, form: dict[str, Form]) -> str:
    if ":" in key:
        return "Put a space after the colon"
    known = {name.lower(): name for name in form if not isinstance(form[name], Refused)}
    close = difflib.get_close_matches(key[:100].lower(), known, n=1, cutoff=0.86)
    return f'Did you mean "{known[close[0]]}"?' if close else "Remove it, or check its indentation"


class _Loader(BoundedLoader):
    takes_surrogates = True  # JSON writes some characters as a pair of them

    def scan_to_next_token(self) -> None:
        """JSON may be indented with tabs."""
        super().scan_to_next_token()
        while self.flow_level and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()
