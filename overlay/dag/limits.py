"""How much one workflow may ask of its reader, and the refusal."""

MOST_FILE_BYTES = 32 * 2**20
MOST_DEPTH = 20
LONGEST_NAME = 1000
MOST_MACRO_DEPTH = 50
MOST_MACRO_CHARACTERS = 100_000  # for one node
# In all. A file that is used twice counts twice.
MOST = {
    "bytes": 64 * 2**20,
    "files": 250_000,
    "DAG files": 20_000,
    "lines": 2_000_000,
    "nodes": 250_000,
    "edges": 2_000_000,
    "variables and names in commands": 3_000_000,
    "characters from macros": 200_000_000,
}


class Unreadable(Exception):
    """Its text gives a kind of cause and at most a line number, and nothing of any file's content or names."""


class PastLimit(Unreadable):
    """Unlike other faults, it refuses the whole workflow even from within a SUBDAG."""


class Tally:
    def __init__(self) -> None:
        self._left = dict(MOST)

    def count(self, what: str, amount: int = 1) -> None:
        """Call it before the work."""
        self._left[what] -= amount
        if self._left[what] < 0:
            raise PastLimit(f"the workflow has more than {MOST[what]:,} {what}")
