"""Inputs that went wrong, and what every parser owes them: a result or its own error, and an end."""

import os
import random
import re
import signal
from contextlib import contextmanager, suppress
from functools import cache

import pytest
import yaml
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st

THOROUGH = int(os.environ.get("OVERLAY_FUZZ", "0"))  # how many cases to try of each kind, instead of a few
HANG_S = 10  # of a processor, where a case takes milliseconds
LONG = 60_000  # repeats, at which work that grows with their square is a hang
SPLINTERS = [bytes([byte]) for byte in b"\0\xff\n\r\t ,;|\"'[]{}()<>=.:-*&!#%$\\/09Ka"]
SPLINTERS += [b"", b"$(", b"<a>", b'{"a":', b"- ", b"[1]", b"\\\n", "²".encode(), "\u2028".encode()]
WORDS = r"""
    0 -1 -2K 0.5 1e-320 4294967296 99999999999999 1e300 1e999 nan NaN -Infinity 1,234 ٣ 0x10 1_0 9e14*9e14*9e14*9e14
    0001-01-01T00:00:00+23:59 9999-12-31T23:59:59-23:59 1970-01-01T00:00:00+01:00 24:00:00 99999-99:99:99 1s
    null true NO [] {} [[]] [{}] [null] "" "a" "\u0000" "\ud800" "\U00110000" "a\nb" *a << --- ~x / . !a n[1-999999999]
"""
PHRASES = ["", '{"a": 1}', "&a [*a]", "!!binary a", "!!timestamp a", "!!bool a", "!!int ''"]
VALUES = [text.encode() for text in (*WORDS.split(), *PHRASES, "9" * 25, "9" * 400, "9" * 5000, f"0.{'0' * 400}1")]


def cases(count):
    """A case is at most three edits, which need no shrinking."""
    phases = Phase.explicit, Phase.generate
    return settings(max_examples=THOROUGH or count, phases=phases, suppress_health_check=list(HealthCheck))


@contextmanager
def only(*errors):
    """Any other exception fails, and so do an error without words and a hang."""
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it hangs"))
    signal.setitimer(signal.ITIMER_PROF, HANG_S)
    try:
        yield
    except errors as error:
        assert 0 < max(map(len, str(error).encode().splitlines())) < 3000
        # The readers of files pass on any ValueError, even one that is not theirs.
        assert not re.search("codec can't en|cannot convert float|math domain|values to unpack", str(error))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@st.composite
def mutated(draw, sample):
    """Most edits replace a value, so that the syntax holds and the later checks are reached."""
    data = sample.encode()
    values, lines = _spans(data)
    # From one drawn seed. Drawn one by one, the edits of a short run would be much alike.
    pick, edits = random.Random(f"{sample} {draw(st.integers(0, 2**64))}").choice, []
    for _ in range(pick([1, 1, 1, 2, 3])):
        kind = pick(["value"] * 5 + ["swap", "line", "splinter", "splinter", "long"])
        start, end = pick(lines if kind == "line" else values)
        if kind == "value":
            edits.append((start, end, pick(VALUES), 1))
        elif kind == "swap":
            edits.append((start, end, data[slice(*pick(values))], 1))
        elif kind == "line":
            edits.append((start, end, data[start:end], pick([0, 2])))
        elif kind == "long":
            edits.append((start, pick([start, end]), pick(SPLINTERS), LONG))
        else:
            start = pick(range(len(data) + 1))
            edits.append((start, start + pick([0, 1, 5, len(data)]), pick(SPLINTERS), 1))
    for start, end, piece, times in sorted(edits, reverse=True):
        note(f"after {data[max(0, start - 30) : start]}, {data[start:end][:30]} became {times} x {piece[:40]}")
        data = data[:start] + piece * times + data[end:]
    return _Unprinted(data)


class _Unprinted(bytes):
    def __repr__(self):
        return f"<{len(self)} bytes>"


@cache
def _spans(data):
    """Of its values, with whole lists and mappings if it is YAML or JSON, and of its lines."""
    values = [match.span() for match in re.finditer(rb"[\w.+-]+(?::[\w.+-]+)*|\d+", data)]
    with suppress(yaml.YAMLError):
        if isinstance(node := yaml.compose(data.decode("latin-1")), yaml.CollectionNode):
            values += 2 * list(_nodes(node))
    return values, [match.span() for match in re.finditer(rb".*\n|.+", data)]


def _nodes(node):
    for child in () if isinstance(node, yaml.ScalarNode) else node.value:
        child = child[1] if isinstance(child, tuple) else child
        yield child.start_mark.index, child.end_mark.index
        yield from _nodes(child)
