"""Keeping a job's giant or slow expressions from the bindings, which nothing can interrupt.

Most ads are plainly quick, by what they refer to and call. Any other is first evaluated in a process that is timed.
"""

import math
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from classad2 import ClassAd, ExprTree

from overlay.pool import ads, trial

LONGEST = 200_000  # characters of one job's expressions, with the values that they read
# A slow trial costs a new process. After so many, the ads that differ from them only in their values get none.
MOST_SLOW_TRIALS = 10
MOST_REMEMBERED = 20_000
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NAME = r"(?:\b[a-z_]\w*+|'(?:[^'\\]++|\\.)*+')"
_VALUES = re.compile(rf"{_STRING}|= [0-9.]++")
_LITERAL = re.compile(rf"{_STRING}|[-0-9.E+]++|true|false|undefined|error")
# A name that is not being defined, and whether it is called.
_WORD = re.compile(rf"{_STRING}|{_NAME} = |({_NAME})(\()?")
# Their work grows no faster than their arguments. That of `eval`, `regexp` or `countMatches` can.
_QUICK = re.compile(
    r"is[a-z]+|ifthenelse|time|int|real|string|floor|ceiling|round|min|max|quantize|pow|size|member|stringlisti?member"
    r"|strcat|substr|tolower|toupper"
)


class _Outline(NamedTuple):
    """What ads that differ only in their plain values have in common."""

    steps: dict[str, float]  # by expression: how many attributes are evaluated for it, if that can be told
    most_steps: float
    read: tuple[str, ...]  # the expressions, and the attributes that they name


_outlines: dict[int, _Outline] = {}
_verdicts: dict[int, bool] = {}
_slow_trials = Counter[int]()  # by outline


def tame(ad: ClassAd) -> str:
    """Make such expressions `error`, and say why, if there are any. Even `ad[name]` evaluates a nested ad."""
    if len(_outlines) + len(_verdicts) > MOST_REMEMBERED:
        _outlines.clear()
        _verdicts.clear()
        _slow_trials.clear()
    if (outline := hash(_VALUES.sub("", text := repr(ad)))) not in _outlines:
        _outlines[outline] = _outline(ad)
    steps, most_steps, read = _outlines[outline]
    if most_steps * len(text) <= LONGEST:
        return ""
    sources = " ".join([ads.source(ad, name) for name in read])
    if len(sources) > LONGEST:
        names, cause = list(steps), f"its expressions and the values that they read have over {LONGEST:,} characters"
    else:
        if not (names := [name for name, count in steps.items() if count * len(sources) > LONGEST]):
            return ""
        # Numbers differ from job to job, and take no time.
        if (key := hash((outline, *re.findall(_STRING, sources)))) not in _verdicts:
            _verdicts[key] = _slow_trials[outline] < MOST_SLOW_TRIALS and trial.is_quick(ad, names)
            _slow_trials[outline] += not _verdicts[key]
        if _verdicts[key]:
            return ""
        names.sort(key=lambda name: (-steps[name], name))
        cause = f"evaluating its {', '.join(names[:3])[:200]} takes more than {1000 * trial.SLOWEST_S:.0f} ms"
    for name in names:
        ad[name] = ExprTree("error")
    return cause


def _outline(ad: ClassAd) -> _Outline:
    spelled = {name.lower(): name for name in ad}
    reads: dict[str, list[str]] = {}
    steps: dict[str, float] = {}
    for name in ad:
        if not _LITERAL.fullmatch(source := ads.source(ad, name)):
            words = [found for found in _WORD.findall(source[:LONGEST].lower()) if found[0]]
            reads[name] = [spelled[word] for word, called in words if word in spelled and not called]
            # A nested ad has names of its own, and a subscript makes one up.
            is_open = (words and "[" in source) or any(called and not _QUICK.fullmatch(word) for word, called in words)
            steps[name] = math.inf if is_open else 1.0
    try:
        for name in filter(steps.__contains__, TopologicalSorter(reads).static_order()):
            steps[name] += sum(steps.get(other, 1) for other in reads[name])
    except CycleError:
        steps |= {name: math.inf for name in steps if reads[name]}
    return _Outline(steps, max(steps.values(), default=0), tuple(sorted(set(reads).union(*reads.values()))))
