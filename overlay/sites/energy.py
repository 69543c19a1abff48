"""What a drone drew, as its site's accounting or its own log says. Neither is taken on trust."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from overlay.model.drone import Drone

RAPL_LINE = re.compile(r"^drone: RAPL measured ([0-9]{1,15}) J(?: on 1 of ([0-9]{1,4}) nodes)?\n", re.MULTILINE)
# The columns that `accounted` reads.
SACCT_FORMAT = "JobIDRaw,JobName,State,AllocCPUS,NodeList,ConsumedEnergyRaw"
SACCT_ROW = re.compile(
    r"(?<![0-9])([0-9]+)(\.\w+)?\|([^|]*)\|([^|]*)\|([0-9]{1,9})\|([][\w.,-]+)\|([0-9]{0,20})\s*$", re.ASCII
)
# Slurm's NO_VAL and INFINITE, of 32 and 64 bits.
NO_FIGURE = {0, 2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1}
# Wide enough for any machine. They catch a counter that stood still or jumped.
LEAST_WATTS_PER_CORE = 0.1
MOST_WATTS_PER_CORE = 250
MOST_WATTS_PER_GPU = 2000


class Accounted(Struct, frozen=True):
    name: str
    cpus: int
    node: str  # or a list of them, as Slurm writes it
    node_joules: int  # Slurm's sensors know nothing of jobs


def accounted(listing: str, names: Mapping[str, str]) -> Iterator[Accounted]:
    """From sacct's rows, for those of the drones, given by job number, whose record is final and has a figure."""
    rows = [match.groups() for line in listing.splitlines() if (match := SACCT_ROW.search(line))]
    figures: dict[str, dict[str | None, int]] = {}
    for number, step, *_, joules in rows:
        if int(joules or 0) not in NO_FIGURE:
            figures.setdefault(number, {})[step] = int(joules)
    for number, step, name, state, cpus, node, _ in rows:
        # By name too, since Slurm uses a number again.
        if not step and names.get(number) == name and state not in ("RUNNING", "SUSPENDED") and number in figures:
            # Steps run side by side, and each is given the whole node's draw, so they must not be added up.
            yield Accounted(name, int(cpus), node, figures[number].get(None) or max(figures[number].values()))


def split_rapl(log: str) -> tuple[float | None, str]:
    """The joules that drones/energy.sh reported, and the rest of the log. It takes exactly one report a node."""
    found = RAPL_LINE.findall(log)
    if {int(nodes or 1) for _, nodes in found} != {len(found)}:
        return None, log
    return sum(float(joules) for joules, _ in found), RAPL_LINE.sub("", log)


def is_plausible(joules: float, drone: Drone) -> bool:
    seconds = max(1.0, drone.held_s(0, 0))
    most_watts = MOST_WATTS_PER_CORE * drone.held_cores + MOST_WATTS_PER_GPU * drone.size.gpus
    return LEAST_WATTS_PER_CORE * drone.held_cores <= joules / seconds <= most_watts
