"""From Slurm's reservations to the times at which a shape cannot get its nodes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from overlay.model.site import Downtime
from overlay.model.wording import one_line
from overlay.sites.slurm_terms import hosts

# Of `scontrol show reservation --oneliner`, with Unix times.
ROW = re.compile(r"ReservationName=(.+?) StartTime=([0-9]{1,10}) EndTime=([0-9]{1,10}) .*?\bNodes=([^\s(]+)(.*)")
NODE_FORMAT = "member|%P|%N"


class Reservation(Struct, frozen=True):
    name: str
    starts_at: int
    ends_at: int
    nodes: set[str]
    open: bool  # it leaves cores to others, or may take in jobs that do not name it


def reservations(listing: str) -> Iterator[Reservation]:
    for match in filter(None, map(ROW.search, listing.splitlines())):
        name, start, end, nodes, rest = match.groups()
        flags = "".join(re.findall(r"\bFlags=(\S*)", rest)).split(",")
        is_open = "MAINT" not in flags and ("MAGNETIC" in flags or "CoreIDs=" in rest)
        yield Reservation(name, int(start), int(end), hosts(nodes), is_open)


def downtimes(known: Sequence[Reservation], members: str, options: Mapping[str, str], nodes: int) -> list[Downtime]:
    """`members` is what sinfo prints for `NODE_FORMAT`. Reservations count together, as in one for each rack."""
    named = options.get("reservation", "").split(",")
    closed = [each for each in known if not each.open and each.name not in named]
    usable = {node for each in known if each.name in named for node in each.nodes} or _partition(members, options)
    usable = (hosts(options.get("nodelist", "")) or usable) - hosts(options.get("exclude", ""))
    closed = [each for each in closed if each.nodes & usable]
    found: list[Downtime] = []
    for start, end in pairwise(sorted({time for each in closed for time in (each.starts_at, each.ends_at)})):
        active = [each for each in closed if each.starts_at <= start < each.ends_at]
        if not active or len(usable.difference(*(each.nodes for each in active))) >= nodes:
            continue
        if found and found[-1].ends_at == start:
            found[-1] = replace(found[-1], ends_at=end)
        else:
            found.append(Downtime(start, end, f"reservation {one_line(', '.join(each.name for each in active), 80)}"))
    return found


def _partition(members: str, options: Mapping[str, str]) -> set[str]:
    wanted = options.get("partition", "*").split(",")
    rows = re.findall(r"member\|([^|*]+)(\*?)\|(\S+)", members)
    return {node for name, default, nodes in rows if name in wanted or default in wanted for node in hosts(nodes)}
