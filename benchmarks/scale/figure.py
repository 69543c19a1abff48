"""One line of the report."""

from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    target: float | None = None  # which it must stay below
    note: str = ""

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.value >= self.target

    def __str__(self) -> str:
        verdict = "" if self.target is None else f"{'MISSES' if self.is_missed else 'under'} {self.target:g}"
        return f"{self.what:<66}{self.value:>8.3g} {self.unit:<3} {verdict:<12} {self.note}".rstrip()
