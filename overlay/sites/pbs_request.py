"""What qsub is given for a drone: its arguments and its script."""

import re
import shlex
from collections.abc import Iterator, Sequence

from overlay.config.batch import PbsConfig
from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.config.schema import SiteConfig
from overlay.sites.backend import DroneSpec, Place
from overlay.sites.nodes import on_each_node
from overlay.sites.own_log import with_own_log

# Any other option is a resource of the whole job.
FLAGS = {"queue": "-q", "account": "-A", "project": "-P", "priority": "-p"}
OURS = ("select", "nodes", "ncpus", "ngpus", "gpus", "ppn", "procs", "walltime", "min_walltime", "max_walltime")
# qsub splits a list of resources at commas, and takes quotes as its own.
PLAIN = re.compile(r"""[^,'"\\\s]+""")
# After a shrink to fit, only the server knows the time that it granted. Without an answer, the least is safe.
FIND_END = """\
granted=$(timeout 30 qstat -f "$PBS_JOBID" | awk -F '[ :]+' '$2 == "Resource_List.walltime" {{
    print $4 * 3600 + $5 * 60 + $6; exit }}')
export OVERLAY_GRANTED_END=$((started + ${{granted:-{least_s}}}))
"""
# pbsdsh passes on neither input nor environment, so the nodes read the script from a private file.
PBSDSH = """\
drone=$PWD/{name}
(umask 077 && cat >"$drone.sh") || exit 1
trap 'rm -f "$drone.sh"' EXIT
trap : TERM
pbsdsh {each_node} /bin/sh -c 'cd "${{0%/*}}" && exec >>"$0.log" 2>&1 && OVERLAY_GRANTED_END=$1 exec /bin/sh "$0.sh"' \\
    "$drone" "${{OVERLAY_GRANTED_END:-none}}" </dev/null"""


def option_problems(config: SiteConfig, pbs: PbsConfig) -> Iterator[tuple[Keys, str]]:
    places: dict[Keys, dict[str, str]] = {("options",): config.options}
    places |= {("shapes", name, "options"): shape.options for name, shape in config.shapes.items()}
    for keys, options in places.items():
        for option, value in options.items():
            if problem := _problem(option, value, pbs):
                yield (*keys, option), problem


def _problem(option: str, value: str, pbs: PbsConfig) -> str | None:
    if option in OURS or (option == "mem" and value != "false"):
        return "overlay sets this itself. Remove it, and use the shape's own keys, or `chunk` for more of each node"
    if option == "partition":
        return "PBS calls it a queue. Use `queue`"
    if option == "project" and pbs.dialect == "torque":
        return "Torque has no projects. Use `account`"
    if option == "queue" and "@" in value:
        return "drones at another server could not be listed. Leave out the @, and set PBS_SERVER for the account"
    if option == "chunk" and "+" in value:
        return "a + would ask for further nodes. Give the shape `nodes` instead"
    if option != "account" and not PLAIN.fullmatch(value):
        return "qsub would split or change this value. Give one without commas, quotes, backslashes and spaces"
    return None


def qsub_arguments(name: str, design: Design, pbs: PbsConfig, avoid: Sequence[str] = ()) -> list[str]:
    shape, options = design.shape, dict(design.options)
    size, chunk, with_memory = shape.size, options.pop("chunk", "").strip(":"), options.pop("mem", "") != "false"
    if pbs.dialect == "torque":
        flags, node = [], [shape.nodes, f"ppn={size.cores}", size.gpus and f"gpus={size.gpus}", chunk]
        resources = {"nodes": ":".join(map(str, filter(None, node)))}
        resources |= {"mem": f"{size.memory_mb * shape.nodes}mb"} if with_memory and "pmem" not in options else {}
        if avoid:  # Moab heeds this. OpenPBS and PBS Pro have no way to ask for all hosts but some.
            options["excludenodes"] = ":".join(filter(None, [options.get("excludenodes"), *avoid]))
    else:
        # -f: no helper stays behind with our output. -c n: a hold cannot checkpoint a drone that has just started.
        flags, node = ["-f", "-c", "n"], [shape.nodes, f"ncpus={size.cores}", with_memory and f"mem={size.memory_mb}mb"]
        resources = {"select": ":".join(map(str, filter(None, [*node, size.gpus and f"ngpus={size.gpus}", chunk])))}
        resources |= {"place": "scatter"} if shape.nodes > 1 else {}
    if least_s := _least_s(design, pbs):
        resources |= {"min_walltime": _clock(least_s), "max_walltime": _clock(shape.walltime_s)}
    else:
        resources["walltime"] = _clock(shape.walltime_s)
    flags += ["-N", name, "-S", "/bin/sh", "-r", "n", "-m", "n", "-j", "oe", "-o", "/dev/null"]
    for option, value in (resources | options).items():
        if option in FLAGS:
            flags += [FLAGS[option], value] if value != "false" else []
        else:
            flags += ["-W" if option == "group_list" else "-l", f"{option}={value}"]
    return flags


def qsub_script(place: Place, drone: DroneSpec, pbs: PbsConfig) -> str:
    lines = []
    if folder := place.config.command_dir:
        lines.append(f'PATH="$PATH":{shlex.quote(folder)}')
    if least_s := _least_s(drone.design, pbs):
        lines += ["started=$(date +%s)", FIND_END.format(least_s=least_s)]
    spread = PBSDSH.format(name=shlex.quote(drone.name), each_node="-u" if pbs.dialect == "torque" else "--")
    return with_own_log(place, drone.name, "\n".join([*lines, on_each_node(drone, spread)]))


def _least_s(design: Design, pbs: PbsConfig) -> int | None:
    least_s = design.shape.least_walltime_s
    return least_s if pbs.dialect == "pbs" and pbs.shrink_to_fit and least_s != design.shape.walltime_s else None


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
