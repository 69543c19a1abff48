"""From a job as it was submitted to what a prediction may know of it."""

import hashlib
import math
import re
from functools import lru_cache

from overlay.model.history import Submission

MOST_NUMBERS = 6
LONGEST_TEXT = 2000
# A number that stands by itself or after an option's name. Digits within a word, as in a file's name, only count jobs.
NUMBER = re.compile(r"(?<![^\s=,'\"])[0-9]{1,12}(?:\.[0-9]{1,12})?(?:[eE][+-]?[0-9]{1,2})?(?![^\s,'\"])")
DIGITS = re.compile(r"[0-9]+")


def describe(
    *,
    owner: str,
    group: str = "",
    executable: str = "",
    arguments: str = "",
    cores: int = 1,
    memory_mb: int = 0,
    gpus: int = 0,
    declared_s: int | None = None,
) -> Submission:
    arguments = arguments[:LONGEST_TEXT]
    return Submission(
        owner=owner,
        group=group,
        executable=_digest(executable[-LONGEST_TEXT:]),
        words=_digest(arguments),
        numbers=tuple(_rounded(float(text)) for text in NUMBER.findall(arguments)[:MOST_NUMBERS]),
        cores=cores,
        memory_mb=memory_mb,
        gpus=gpus,
        declared_s=declared_s,
    )


@lru_cache(2**12)
def _digest(text: str) -> str:
    return text and hashlib.sha256(DIGITS.sub("0", text).encode(errors="replace")).hexdigest()[:12]


def _rounded(number: float) -> float:
    """To steps of 41%, so that jobs which are numbered 0 to 100,000 make 34 kinds."""
    return number and float(f"{2 ** (round(2 * math.log2(number)) / 2):.3g}")
