"""What Slurm's states, reasons and times mean, however it is reached."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase

PHASES = {
    **dict.fromkeys(
        ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"), Phase.PENDING
    ),
    **dict.fromkeys(("RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"), Phase.RUNNING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.LEAVING),
}
OUTCOMES = {
    "COMPLETED": Outcome.DONE,
    "TIMEOUT": Outcome.WALLTIME,
    "PREEMPTED": Outcome.PREEMPTED,
    **dict.fromkeys(("CANCELLED", "DEADLINE"), Outcome.CANCELLED),
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "LAUNCH_FAILED"), Outcome.FAILED),
}
# Not PartitionConfig or PartitionNodeLimit, which Slurm also gives while nodes are only down or drained.
HOPELESS = re.compile(r"PartitionTimeLimit|BadConstraints|(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+")
# Too many jobs are queued, so that waiting cures it. Alone, "violates accounting/QOS policy" may also mean never.
QUOTA = re.compile(r"(Assoc|QOS)(Grp|Max)SubmitJobs?\w*|MaxSubmitJobsPer\w+|job queue is full", re.IGNORECASE)
MOST_HOSTS, LONGEST_HOST = 200_000, 255


def listed(remote_id: str, state: str, reason: str, elapsed_s: float | None, cores: int) -> Listed:
    """`cores` are those of all its nodes."""
    reason = reason.strip()
    outcome = OUTCOMES.get(state)
    phase = Phase.ENDED if outcome else PHASES.get(state, Phase.UNKNOWN)
    detail = state if reason in ("", "None") else f"{state} ({reason[:200]})"
    hopeless = phase is Phase.PENDING and bool(HOPELESS.fullmatch(reason))
    return Listed(remote_id, phase, elapsed_s, cores, outcome, detail, hopeless, state in ("SUSPENDED", "STOPPED"))


def gpu_options(design: Design) -> dict[str, str]:
    """The shape's GPUs, beside what else its `gres` names, unless its options ask for them in their own way."""
    gres = design.options.get("gres", "")
    asked = design.options.keys() & {"gpus", "gpus-per-node", "gpus-per-task"} or re.search(r"\bgpu\b", gres)
    if not design.shape.size.gpus or asked or gres == "false":
        return {}
    return {"gres": f"{gres},gpu:{design.shape.size.gpus}".removeprefix(",")}


def time_options(design: Design) -> dict[str, str]:
    """Of the drone's least walltime and the site's own `time-min`, the longer holds."""
    minutes = math.ceil(design.shape.walltime_s / 60)
    key = next((key for key in design.options if "time-min".startswith(key)), "time-min")
    if (given_s := seconds(design.options.get(key, "0"))) is None:
        return {"time": str(minutes)}  # it is "false", or for sbatch to judge
    least = math.ceil(max(given_s, design.shape.least_walltime_s or 0) / 60)
    # Slurm refuses a minimum above the limit, which a drone from the short end of a range would have.
    return {"time": str(minutes), key: str(least) if 0 < least < minutes else "false"}


def avoiding(design: Design, nodes: Sequence[str]) -> Design:
    """Beside those that the admin has excluded. A shape that asks for nodes by name gets them."""
    key = next((key for key in design.options if len(key) > 5 and "exclude".startswith(key)), "exclude")
    asked = hosts(design.options.get("nodelist", ""))
    if not (ours := [node for node in nodes if node not in asked]):
        return design
    given = [design.options[key]] if design.options.get(key, "false") != "false" else []
    return replace(design, options=design.options | {key: ",".join(given + ours)})


def hosts(names: str) -> set[str]:
    """Of a list such as `gpu1,rack[1-2]n[08-10,12]`. Empty if there are more, or longer, than any cluster has."""
    found: list[str] = []
    for name in re.findall(r"(?:[\w.-]|\[[0-9,-]+\])+", names, re.ASCII):
        made = [""]
        for text, numbers in re.findall(r"([^[]*)(?:\[([^]]*)\])?", name):
            spans = [(first, int(last or first)) for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", numbers)]
            if len(found) + len(made) * sum(abs(last - int(first)) + 1 for first, last in spans) > MOST_HOSTS:
                return set()
            if len(made[0] + text) > LONGEST_HOST:
                return set()
            ends = [str(n).zfill(len(first)) for first, last in spans for n in range(int(first), last + 1)]
            made = [start + text + end for start in made for end in ends or [""]]
        found += made
    return set(found)


def seconds(time: str) -> int | None:
    """Slurm's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not re.fullmatch(r"([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}", time):
        return None
    parts = re.split("[-:]", time)
    sizes = (86400, 3600, 60, 1) if "-" in time else (3600, 60, 1) if len(parts) == 3 else (60, 1)
    return sum(int(part) * size for part, size in zip(parts, sizes, strict=False))
