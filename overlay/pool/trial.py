"""A process that evaluates expressions, and dies of any that are slow. It serves many, as a start is dear."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from classad2 import ClassAd

from overlay.pool import ads

SLOWEST_S = 0.02  # of a processor, for all of an ad's expressions


def is_quick(ad: ClassAd, names: Sequence[str]) -> bool:
    if _process().poll() is not None:
        _forget()
    process = _process()
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        print(json.dumps([repr(ad), names]), file=process.stdin, flush=True)
        if process.stdout.readline():
            return True
    _forget()
    return False


@cache
def _process() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _forget() -> None:
    _process().communicate()
    _process.cache_clear()


def _evaluate(ad: ClassAd, names: Sequence[str]) -> None:
    for name in names:
        with suppress(*ads.UNREADABLE):
            if isinstance(found := ad.eval(name), ClassAd):
                _evaluate(found, list(found))
        with suppress(*ads.UNREADABLE):  # unlike evaluation, this takes both sides of each condition
            ad.internalRefs(ad.lookup(name))


def _serve() -> None:
    """Until its parent has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin:
        text, names = json.loads(line)
        ad = ClassAd(text)
        signal.setitimer(signal.ITIMER_PROF, SLOWEST_S)
        _evaluate(ad, names)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(flush=True)


if __name__ == "__main__":
    _serve()
