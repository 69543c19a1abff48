"""The items of an Argo step: `withItems`, `withParam` and `withSequence`."""

import json
import re
from typing import Any

from overlay.config.bounded import MOST_DEPTH
from overlay.manifests.document import Section, Text
from overlay.manifests.run import MOST_JOBS
from overlay.manifests.values import LARGEST, Values

LOOPS = ("withItems", "withParam", "withSequence")


class _Literal(str):
    """A number or truth value, kept as it was typed."""


def turns(step: Section, values: Values) -> list[dict[str, str]] | None:
    """The variables of each turn, or None if the step is no loop."""
    kinds = [kind for kind in LOOPS if step.get(kind) or (kind == "withSequence" and kind in step)]
    if not kinds:
        return None
    if len(kinds) > 1:
        values.report.complain(step[kinds[1]], f'"{kinds[0]}" is given too. Keep one')
    given = step[kinds[0]]
    read: Any = {"withItems": _typed, "withParam": _parsed, "withSequence": _sequence}[kinds[0]]
    items = read(given, values)
    if len(items) > MOST_JOBS:
        values.report.stop(given, f"more than {MOST_JOBS:,} items. Give each job more work")
    return [
        {"item": _shown(item)} | {f"item.{k}": _shown(v) for k, v in (item.items() if isinstance(item, dict) else ())}
        for item in items
    ]


def _typed(value: Any, values: Values) -> Any:
    if value is None:
        return None
    values.budget.spend(10 + len(value), value)
    if isinstance(value, list):
        return [_typed(item, values) for item in value]
    if isinstance(value, dict):
        return {key: _typed(item, values) for key, item in value.items()}
    literal = not value.quoted and re.fullmatch(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?", value)
    return _Literal(value) if literal else values.fixed(value) or ""


def _parsed(text: Text, values: Values) -> list[Any]:
    if (value := values.fixed(text)) is None:
        return []
    try:
        items = json.loads(value, parse_int=_Literal, parse_float=_Literal)
        if isinstance(items, list) and "\\u0000" not in _json(items) and _json(items).encode():
            return items
    except (ValueError, RecursionError):
        pass
    values.report.complain(text, f'"{value[:80]}" is not a JSON list of plain items. Write it like ["a", "b"]')
    return []


def _sequence(sequence: Section, values: Values) -> list[str]:
    start, end = values.whole(sequence, "start", -LARGEST) or 0, values.whole(sequence, "end", -LARGEST)
    count = values.whole(sequence, "count")
    if ("count" in sequence) == ("end" in sequence):
        values.report.complain(sequence, 'give either "count" or "end"')
    if end is None:
        numbers = range(start, start + (count or 0))
    else:
        numbers = range(start, end + 1) if start <= end else range(start, end - 1, -1)
    pattern = (values.fixed(sequence["format"]) if "format" in sequence else None) or "%d"
    if not re.fullmatch(r"([^%]|%%)*%[-+0 ]{0,3}([1-9][0-9]?)?[dxXo]([^%]|%%)*", pattern):
        values.report.complain(
            sequence["format"], "this format is not supported. Use one of %d, %x or %o, like run-%03d"
        )
        return []
    numbers = numbers[: MOST_JOBS + 1]
    values.budget.spend(len(numbers) * len(pattern), sequence)
    return [pattern % number for number in numbers]


def _shown(item: Any) -> str:
    return item if isinstance(item, str) else _json(item)


def _json(item: Any, depth: int = 0) -> str:
    """As Go writes it, with sorted keys and no spaces."""
    if depth > MOST_DEPTH:
        raise ValueError
    if isinstance(item, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item[key], depth + 1)}" for key in sorted(item)) + "}"
    if isinstance(item, list):
        return "[" + ",".join(_json(inner, depth + 1) for inner in item) + "]"
    return item if isinstance(item, _Literal) else json.dumps(item, ensure_ascii=False)
