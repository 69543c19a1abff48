"""What Slurm is asked without sbatch: the options that an API can carry, and what its error numbers mean."""

import re
from collections.abc import Iterator

from overlay.config.design import Design
from overlay.config.reader import Keys, suggest
from overlay.config.schema import SiteConfig
from overlay.model.wording import span
from overlay.sites.backend import Full, Refused, SiteError, Unsure
from overlay.sites.slurm_terms import QUOTA, gpu_options, seconds, time_options

TEXTS = ("account", "comment", "constraint", "licenses", "partition", "qos", "reservation", "wckey")
# By sbatch's names, so that a site can change its back end and keep them: what each looks like, and an example.
OPTIONS = {
    **dict.fromkeys(TEXTS, (".+", "text")),
    **dict.fromkeys(("exclude", "nodelist"), (r"[\w.,\[\]-]+", "node[1-4]")),
    **dict.fromkeys(("exclusive", "requeue"), ("true|false", "true")),
    **dict.fromkeys(("mem", "mem-per-cpu"), ("(?i:[0-9]{1,9}([MGT]B?)?)", "4G")),
    "gres": (r"\w[\w:.,-]*", "gpu:a100:1"),
    "nice": ("[0-9]{1,9}", "100"),
    "time-min": ("[0-9][0-9:-]*", "2:00:00"),
}
NO_CONTROLLER, NOT_AUTHENTICATED, UNKNOWN_JOB, ALREADY_ENDED = 1800, 1007, 2017, 2021
# Only sbatch learns which limit of the accounting policy was met, so each is taken for one that waiting cures.
FULL = re.compile(f"accounting/QOS policy|temporarily unavailable|Unable to create job record|{QUOTA.pattern}", re.I)


def option_problems(config: SiteConfig) -> Iterator[tuple[Keys, str]]:
    places: dict[Keys, dict[str, str]] = {("options",): config.options}
    places |= {("shapes", name, "options"): shape.options for name, shape in config.shapes.items()}
    for keys, options in places.items():
        for option, value in options.items():
            if option not in OPTIONS:
                yield (*keys, option), f"back end {config.backend} cannot pass this on. {suggest(option, OPTIONS)}"
            elif value != "false" and (
                not re.fullmatch(OPTIONS[option][0], value, re.ASCII)
                or (option == "time-min" and seconds(value) is None)
            ):
                yield (*keys, option), f"not a value for this option. Write it like {OPTIONS[option][1]}"


def request(design: Design) -> dict[str, str | int | bool]:
    """By sbatch's names, with times in minutes and memory in MiB."""
    shape = design.shape
    options = {"mem": str(shape.size.memory_mb)} if design.options.get("mem-per-cpu", "false") == "false" else {}
    options |= design.options | gpu_options(design) | time_options(design)
    options = {key: text for key, text in options.items() if text != "false"}
    return {
        **options,
        **{key: int(options[key]) for key in ("time", "time-min", "nice") if key in options},
        **{key: _mebibytes(options[key]) for key in ("mem", "mem-per-cpu") if key in options},
        **{key: key in options for key in ("exclusive", "requeue")},
        "nodes": shape.nodes,
        "ntasks": shape.nodes,
        "cpus-per-task": shape.size.cores,
    }


def failed_submission(number: int, complaint: str) -> SiteError:
    """The controller's own verdicts are numbered from 2000, and the REST service's complaints from 9000."""
    if FULL.search(complaint):
        return Full(complaint)
    certain = number in (NO_CONTROLLER, NOT_AUTHENTICATED) or number // 1000 in (2, 9)
    return Refused(complaint) if certain else Unsure(complaint)


def check_partition(design: Design, most_s: dict[str, int | None]) -> None:
    """Raise `Refused` unless one of the drone's partitions could take it. A QOS may lift their time limits."""
    if not (wanted := [name for name in str(request(design).get("partition", "")).split(",") if name]):
        return
    if unknown := [name for name in wanted if name not in most_s]:
        raise Refused(f'the site has no partition "{unknown[0]}". {suggest(unknown[0], most_s)}')
    longest_s = max(most_s[name] or design.shape.walltime_s for name in wanted)
    if design.shape.walltime_s > longest_s and "qos" not in design.options:
        raise Refused(f"partition {','.join(wanted)} allows {span(longest_s)} at most. Shorten the shape's walltime")


def has_choice(config: SiteConfig, shape_name: str) -> bool:
    """Of several partitions, one may take a drone while Slurm gives the reason of another."""
    shape = config.shapes.get(shape_name)
    return "," in (config.options | (shape.options if shape else {})).get("partition", "")


def _mebibytes(text: str) -> int:
    number, unit = text.upper().rstrip("MGTB"), text.upper().strip("0123456789B") or "M"
    return int(number) << 10 * "MGT".index(unit)
