"""The machine types of the Slurm and Moab adapters."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from overlay.config.values import Line, OptionValue, Script
from overlay.tardis.document import Bare, Part
from overlay.tardis.draft import Blank, Draft, duration

LONG_NAMES = {
    **{"A": "account", "a": "array", "b": "begin", "C": "constraint", "c": "cpus-per-task", "D": "chdir"},
    **{"d": "dependency", "e": "error", "G": "gpus", "H": "hold", "J": "job-name", "k": "no-kill", "L": "licenses"},
    **{"M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output"},
    **{"p": "partition", "q": "qos", "S": "core-spec", "s": "oversubscribe", "t": "time", "w": "nodelist"},
    **{"W": "wait", "x": "exclude"},
}
# The back end refuses these, and every start of their names. The last two were TARDIS's to set.
OURS = (
    *("job-name", "time", "cpus-per-task", "nodes", "ntasks", "output", "error", "chdir", "array", "wrap", "wait"),
    *("hold", "export", "ntasks-per-node"),
)
WALLTIME = "the longest that a drone may run, like 24h"


def slurm_shape(machine: Part, block: Part, draft: Draft) -> dict[str, Any]:
    options = {"partition": draft.value(machine["Partition"], Line, "the partition")}
    for name, part in _options(machine["SubmitOptions"], draft):
        if any(own.startswith(name) for own in OURS):
            draft.note(part, "overlay sets this itself")
        else:
            options[name] = _option_value(part, draft)
    for key in ("StatusOptions", "TerminateOptions"):
        for name, part in _options(machine[key], draft):
            if name == "clusters":
                options.setdefault(name, _option_value(part, draft))
            else:
                draft.note(part, "overlay finds its drones by their names")
    asked = " ".join(f"{key}={options.get(key)}" for key in ("gres", "gpus", "gpus-per-node"))
    gpus = re.search(r"(?:\bgpu:|gpus(?:-per-node)?=)(?:[A-Za-z][\w.-]*:)?([0-9]{1,3})\b|\bgpu(?=[, ])", asked)
    walltime = _slurm_walltime(machine["Walltime"], draft)
    # The adapter gave each job this variable, beside the TardisDrone ones.
    exports = "" if isinstance(walltime, Blank) else f"export SLURM_Walltime={machine['Walltime'].text}; "
    shape = {
        "walltime": walltime,
        "gpus": int(gpus[1] or 1) if gpus else None,
        "options": options,
        **_command(machine, block, draft, exports),
    }
    draft.note_the_rest(machine)
    return shape


def moab_shape(machine: Part, block: Part, draft: Draft) -> dict[str, Any]:
    text, seconds = machine["Walltime"].text, 0
    if re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,3}", text):
        parts = reversed(text.split(":"))
        seconds = sum(int(part) * size for part, size in zip(parts, (1, 60, 3600, 86400), strict=False))
    return {"walltime": duration(seconds, WALLTIME)} | _command(machine, block, draft)


def _slurm_walltime(part: Part, draft: Draft) -> str | Blank:
    """M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not re.fullmatch(r"([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}", part.text):
        return Blank(WALLTIME)
    if isinstance(part.value, Bare) and re.fullmatch(r"[1-9][0-9]*(:[0-5]?[0-9])+", part.text):
        draft.note(part, "taken as written. Without quotes, TARDIS asked for 60 times as long")
    numbers = re.split("[-:]", part.text)
    sizes = (86400, 3600, 60, 1) if "-" in part.text else (3600, 60, 1) if len(numbers) == 3 else (60, 1)
    return duration(sum(int(number) * size for number, size in zip(numbers, sizes, strict=False)), WALLTIME)


def _options(options: Part, draft: Draft) -> Iterator[tuple[str, Part]]:
    """By their long names."""
    for length in ("short", "long"):
        for key, part in options[length].entries().items():
            name = LONG_NAMES.get(key, "") if length == "short" else "clusters" if key == "cluster" else key
            if re.fullmatch(r"[A-Za-z][\w-]{1,40}", name, re.ASCII):
                yield name, part
            else:
                draft.note(part, "not an option that overlay knows. Add it to options by its long name")
    draft.note_the_rest(options)


def _option_value(part: Part, draft: Draft) -> Any:
    """TARDIS hands it to a shell, and we do not."""
    if not part:
        return True
    try:
        (word,) = shlex.split(part.text[:10_000])
    except ValueError:
        word = part.text
    if re.search("[$`]", word) and not part.text.startswith("'"):
        draft.note(part, "a shell expanded this, and overlay passes it on as text")
        return Blank("the option's value, written out")
    return draft.value(part, OptionValue, "the option's value", word)


def _command(machine: Part, block: Part, draft: Draft, exports: str = "") -> dict[str, Any]:
    """It was a batch script, found and run from the account's home and perhaps not executable."""
    if not (part := machine["StartupCommand"] or block["StartupCommand"]):
        return {}
    draft.note(
        part,
        "now drone.command. The workers must see that script, it must be executable, and its #SBATCH or #MSUB lines"
        " are not read. Remove drone.command for overlay's own drone, which follows routes and drains",
    )
    command = draft.value(part, Script, "the site's own start-up command, or remove drone")
    if isinstance(command, str):
        home = "" if "SSH" in block["executor"].kind else f" {shlex.quote(str(part.source.path.absolute().parent))}"
        # A script with a full path still runs on a worker that lacks that folder.
        enter = f"cd{home};" if command.startswith(("/", "~", "$")) else f'cd{home} && export PATH="$PWD:$PATH" &&'
        command = f"{exports}{enter} {command}"
    return {"drone": {"command": command}}
