"""A node that is kept out of service."""

from typing import Literal

from msgspec import Struct

from overlay.model.wording import moment

Symptom = Literal["eats jobs", "is slow", "kills drones"]


class SickNode(Struct, frozen=True, kw_only=True):
    site: str
    node: str  # as its site calls it
    symptom: Symptom
    cause: str  # how it compares with its peers. It names no user and no job
    since: float
    until: float  # when it is tried again
    times: int = 1  # that it has been found sick, each of which doubles the pause

    @property
    def key(self) -> str:
        return node_key(self.site, self.node)

    def __str__(self) -> str:
        return f"node {self.key} {self.symptom}: {self.cause}. It is tried again at {moment(self.until)}"


def node_key(site: str, node: str) -> str:
    return f"{site}/{node}"
