"""Asking a schedd for jobs although some cannot be received.

A schedd takes expressions that are nested more deeply than the bindings parse, and one of them fails a whole query.
"""

import math
import time
from collections.abc import Callable, Sequence

from classad2 import ClassAd
from htcondor2 import HTCondorException

Query = Callable[[str, list[str]], list[ClassAd]]  # takes a constraint and a projection

CAUSE = "an expression in its cluster is nested too deeply"
FORGET_S = 600  # its owner may have mended it
MOST_QUERIES = 200  # of one search. The next goes on from there
TIMED_OUT_S = 19


class Sieve:
    def __init__(self) -> None:
        self.left_out: set[int] = set()  # clusters
        self._found_at = -math.inf

    @property
    def caught(self) -> str:
        """A constraint."""
        return f"member(ClusterId, {{{', '.join(map(str, sorted(self.left_out)))}}})"

    def ask(self, query: Query, constraint: str, projection: Sequence[str]) -> list[ClassAd]:
        """Raises HTCondorException if the schedd is at fault."""

        def attempt(condition: str = "true") -> list[ClassAd] | None:
            began = time.monotonic()
            try:
                return query(self._without(f"{condition} && ({constraint})"), list(projection))
            except HTCondorException:
                if time.monotonic() - began > TIMED_OUT_S:
                    raise
                return None

        def clusters(condition: str = "true") -> list[int]:
            found = query(self._without(f"{condition} && ({constraint})"), ["ClusterId"])
            return sorted({ad["ClusterId"] for ad in found})

        if time.monotonic() - self._found_at > FORGET_S:
            self.left_out.clear()
        if (found := attempt()) is not None:
            return found
        suspects, queries = [clusters()], 0
        while suspects and (some := suspects.pop()) and (queries := queries + 1) <= MOST_QUERIES:
            if attempt(among := f"ClusterId >= {some[0]} && ClusterId <= {some[-1]}") is not None:
                continue
            if half := len(some) // 2:
                suspects += some[:half], some[half:]
            elif clusters(among):  # so the schedd still answers
                self.left_out.update(some)
                self._found_at = time.monotonic()
        return query(self._without(constraint), list(projection))

    def _without(self, constraint: str) -> str:
        return f"!{self.caught} && ({constraint})" if self.left_out else constraint
