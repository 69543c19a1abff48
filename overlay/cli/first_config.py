"""The text of the configuration that `overlay init` writes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from overlay.config.values import LONGEST_NAME
from overlay.model.wording import counted, one_line, span
from overlay.sites.discovery import Caps, Partition, least

USUAL_CORES = 8
# Where a site sets no limit, or a longer one.
LONGEST_S = 2 * 86400
SHORTEST_S = 2 * 3600


class Answers(Struct, kw_only=True):
    name: str
    collector: str
    pool_token: str
    drone_token: str
    condor_dir: str
    condor_config: Mapping[str, str]
    site: str
    backend: str
    ssh: Mapping[str, object]
    command_dir: str | None
    account: str
    caps: Caps  # of the account
    cores: int
    chosen: Sequence[Partition]
    others: Sequence[Partition]


def first_config(given: Answers) -> str:
    return "\n".join(_lines(given)) + "\n"


def _lines(given: Answers) -> Iterator[str]:
    yield "# Written by `overlay init`. docs/configuration.md has every key.\n"
    yield _line(0, "name", given.name, "marks this instance's drones at the sites")
    yield f"# state: sqlite:////var/lib/overlay/state.db   # without it, ~/.local/state/overlay/{given.name}.db\n"
    yield "pool:"
    yield _line(1, "collector", given.collector, "the workers must reach this address too")
    yield _line(1, "token_file", given.pool_token, "without it, this machine's HTCondor settings", "overlay.token")
    yield "\ndrone:"
    yield _line(1, "token_file", given.drone_token, "travels to the site, so it has fewer rights", "drone.token")
    yield _line(1, "condor_dir", given.condor_dir, "holds sbin/condor_master; without it, their PATH", "~/condor")
    yield _line(1, "idle_exit", "5m", "a drone with no job for this long leaves")
    yield from _section(1, "condor_config", given.condor_config)
    yield f"\nsites:\n  {given.site}:"
    yield _line(2, "backend", given.backend)
    yield from _section(2, "ssh", given.ssh)
    if given.command_dir:
        yield _line(2, "command_dir", given.command_dir)
    yield "    limits:"
    yield _line(3, "cores", given.cores, "pending drones count")
    if jobs := least(given.caps.jobs, *(partition.caps.jobs for partition in given.chosen)):
        yield _line(3, "drones", jobs, "the site's cap on jobs; a shape's `nodes` gets more out of each")
    yield _line(3, "pending", 10)
    yield "    # budget: {core_hours: 100000, per: month}"
    yield "    # downtimes: [{from: 2030-01-07T06:00Z, until: 2030-01-08T18:00Z, reason: new storage}]"
    yield from _section(2, "options", {"account": given.account} if given.account else {})
    yield "    shapes:"
    yield "      # With a range, each drone's walltime suits the waiting jobs."
    taken: set[str] = set()
    for partition in (*given.chosen, *given.others):
        name = re.sub(r"[^\w-]", "-", partition.name, flags=re.ASCII).lstrip("_-")[: LONGEST_NAME - 4] or "shape"
        name += f"-{len(taken)}" if name.lower() in taken else ""
        taken.add(name.lower())
        yield f"      # {describe(partition)}"
        yield f"      {'' if partition in given.chosen else '# '}{name}: {_shape(partition, given, jobs)}"


def describe(partition: Partition) -> str:
    gpus = f", {counted(partition.gpus, 'GPU')}" if partition.gpus else ""
    limit = f"up to {span(partition.caps.walltime_s)}" if partition.caps.walltime_s else "no time limit"
    size = f"{counted(partition.cores, 'core')} and {partition.memory_mb} MiB{gpus}"
    whole = ", whole nodes only" if partition.exclusive else ""
    return f"{one_line(partition.name)}: {counted(partition.nodes, 'node')} of {size}, {limit}{whole}"


def _shape(partition: Partition, given: Answers, jobs: int | None) -> str:
    # Where jobs are capped, drones must be large enough to reach the limit on cores.
    cores = min(partition.cores, given.cores, max(USUAL_CORES, given.cores // jobs if jobs else 0))
    gpus = min(1, partition.gpus)
    if partition.exclusive:
        cores, gpus = partition.cores, partition.gpus
    elif gpus:
        cores = max(1, min(cores, partition.cores // partition.gpus))
    # Slurm says 1 MiB of a node whose memory it does not manage, and takes 0 for all that there is.
    unmanaged = partition.memory_mb < 128 * partition.cores
    memory_mb = 2048 * cores if unmanaged else partition.memory_mb * cores // partition.cores
    most_s = least(partition.caps.walltime_s, given.caps.walltime_s, LONGEST_S) or LONGEST_S
    walltime = f"{{min: {span(SHORTEST_S)}, max: {span(most_s)}}}" if most_s > SHORTEST_S else span(most_s)
    options = f"{'queue' if given.backend == 'pbs' else 'partition'}: {_scalar(partition.name)}"
    options += ", mem: 0" if unmanaged and given.backend == "slurm" else ""
    size = f"cores: {cores}, memory: {memory_mb}MiB" + (f", gpus: {gpus}" if gpus else "")
    return f"{{{size}, walltime: {walltime}, options: {{{options}}}}}"


def _section(depth: int, key: str, values: Mapping[str, object]) -> Iterator[str]:
    if values:
        yield f"{'  ' * depth}{key}:"
        yield from (_line(depth + 1, inner, value) for inner, value in values.items())


def _line(depth: int, key: str, value: object, remark: str = "", example: str = "") -> str:
    """Without a value, it is commented out."""
    text = "  " * depth + (f"{key}: {_scalar(value)}" if value != "" else f"# {key}: {example}")
    return f"{text:38} # {remark}" if remark else text


def _scalar(value: object) -> str:
    plain = re.fullmatch(r"(?!null$|~$)[\w/~][\w/.@+-]*(:[0-9]+)?", str(value), re.ASCII | re.IGNORECASE)
    return str(value) if plain else json.dumps(str(value), ensure_ascii=False)
