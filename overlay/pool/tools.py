"""HTCondor's command-line tools, through which researchers reach the pool.

They have whatever set-up makes `condor_submit` work, are of the pool's own version, and can be ended if they hang.
"""

import subprocess
from pathlib import Path

from classad2 import ClassAd, ParserType, parseAds

from overlay.config.token import redact
from overlay.model.errors import Failure
from overlay.model.wording import one_line, span

TIMEOUT_S = 120


class Refused(Failure):
    """A tool has ended with an error."""

    def __init__(self, tool: str, said: str) -> None:
        super().__init__(f"{tool}: {said}")
        self.said = said


class Silent(Failure):
    """A tool was ended, so what it was to do may have been done."""


def call(tool: str, *words: str | Path, cwd: Path | None = None, timeout_s: float = TIMEOUT_S) -> str:
    return run(tool, *words, cwd=cwd, timeout_s=timeout_s).stdout


def run(
    tool: str, *words: str | Path, cwd: Path | None = None, timeout_s: float = TIMEOUT_S
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            [tool, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=cwd,
            timeout=timeout_s,
        )
    except OSError as error:
        raise Failure(f"Cannot run {tool}: {error.strerror}. Use a host on which `condor_submit` works.") from None
    except subprocess.TimeoutExpired:
        raise Silent(f"{tool} gave no answer in {span(timeout_s)}. Try again later.") from None
    if done.returncode:
        raise Refused(tool, one_line(redact(done.stderr.strip() or done.stdout), 800))
    return done


def listed(tool: str, *words: str) -> list[ClassAd]:
    """The ads that condor_q, condor_history or condor_status finds."""
    return list(parseAds(text, ParserType.Old)) if (text := call(tool, "-long", *words).strip()) else []
