"""From a COBalD/TARDIS configuration to ours. Only what is known to be no secret is copied."""

import re
from pathlib import Path
from typing import Any

from overlay.config.values import LONGEST_NAME, Collectors, Count, Line, Number, Positive
from overlay.model.wording import one_line
from overlay.tardis.adapters import Made, carry_over
from overlay.tardis.document import POOL_FACTORIES, Part, adapter_name, find_settings, read_document
from overlay.tardis.draft import Blank, Draft, duration, lines_of

MOST_SHAPES = 1000
# More gigabytes a core than this suggest that the file counts in megabytes, for a batch system of its own.
MOST_GB_PER_CORE = 256


def import_tardis(path: Path) -> tuple[str, list[str]]:
    """Our configuration, and what could not be carried over, with which it begins."""
    document = read_document(path)
    settings = find_settings(document)
    draft = Draft(document, settings)
    most_cores = _pipeline(document, draft)
    pool = _pool(settings["BatchSystem"], draft)
    sites = _sites(settings, most_cores, draft)
    for plugin in settings["Plugins"].entries().values():
        kept = "overlay keeps a state of its own, and adopts no drone of TARDIS's"
        draft.note(plugin, kept if plugin.keys[-1] == "SqliteRegistry" else "overlay runs no plugins")
    draft.note_the_rest(document)
    draft.note_the_rest(settings, "no entry of Sites names it, or overlay has nothing like it")
    own_startd = any("drone" not in shape for site in sites.values() for shape in site["shapes"].values())
    token = Blank("the drones' token; site-configs/htcondor/central-manager.conf shows how to sign it")
    config = {"name": "tardis", "pool": pool, "drone": {"token_file": token if own_startd else None}, "sites": sites}
    head = [f"Made from {one_line(str(path))}. Fill in the marked blanks, then run: overlay check --connect -c FILE"]
    head += ["", "Not carried over, or changed:", *(f"- {note}" for note in draft.notes)] if draft.notes else []
    return "\n".join([*(f"# {line}".rstrip() for line in head), "", *lines_of(config), ""]), list(draft.notes)


def _pipeline(document: Part, draft: Draft) -> int | Blank | None:
    """Returns the most cores that it allows."""
    limits = []
    for step in document["pipeline"].items():
        if step.kind in ("Limiter", "Standardiser"):
            if step["maximum"] and step["maximum"].text.lower().lstrip("+.") != "inf":
                limits.append(draft.value(step["maximum"], Number, "the most cores of drones at this site"))
            if step["minimum"]:
                draft.note(step["minimum"], "overlay sees the queue, and needs no standing drone. See min_drones")
            draft.note_the_rest(step)
        elif step.kind not in POOL_FACTORIES and step.kind != "Logger":
            draft.note(step, "overlay's policy takes the place of controllers. docs/tardis.md shows how to keep one")
    return _least(limits)


def _least(limits: list[Any]) -> int | Blank | None:
    blank = next((limit for limit in limits if isinstance(limit, Blank)), None)
    return blank or (min(10**9, *map(int, limits)) if limits else None)


def _pool(batch: Part, draft: Draft) -> dict[str, Any]:
    if batch and adapter_name(batch["adapter"].text) != "HTCondor":
        draft.note(batch["adapter"], "overlay lends machines only to an HTCondor pool")
    collector = draft.value(batch["options"]["pool"], Collectors, "your pool's collector, like cm.example.org:9618")
    draft.note_the_rest(batch["options"])
    draft.note_the_rest(batch, "overlay reads the pool in its own way")
    token = Blank("the daemon's token, or remove the key to use this machine's HTCondor configuration")
    return {"collector": collector, "token_file": token}


def _sites(settings: Part, most_cores: int | Blank | None, draft: Draft) -> dict[str, Any]:
    sites: dict[str, Any] = {}
    entries = {entry["name"].text: entry for entry in settings["Sites"].items()}
    if most_cores is not None and len(entries) > 1:
        draft.note(settings["Sites"], "the pipeline's maximum was for all of them together, and now holds for each")
    shapes = 0
    for name, entry in entries.items():
        if not name or not entry["adapter"].text:
            raise entry.error("a site needs a name and an adapter. Add them")
        if not isinstance((block := settings[name]).value, dict):
            raise entry["name"].error("no section has this name. Add one, with MachineTypes and MachineMetaData")
        types = list(dict.fromkeys(kind.text for kind in block["MachineTypes"].items()))
        if not types or not all(types):
            raise block["MachineTypes"].error("expected the names of the machine types. List them")
        if (shapes := shapes + len(types)) > MOST_SHAPES:
            raise block["MachineTypes"].error(f"more than {MOST_SHAPES} machine types in all. Import them in parts")
        ours = _name(name, sites)
        sites[ours] = _site(entry, block, types, most_cores, draft)
        if "tardis" in sites[ours] and ours != name:
            sites[ours]["tardis"]["site"] = draft.value(entry["name"], Line, "the site's name in that file")
    if not sites:
        raise settings["Sites"].error("the list is empty. Name a file that has a site")
    return sites


def _site(entry: Part, block: Part, types: list[str], most_cores: int | Blank | None, draft: Draft) -> dict[str, Any]:
    made = carry_over(entry["adapter"], block, types, draft)
    shapes: dict[str, Any] = {}
    for kind in types:
        shape = _size(block["MachineMetaData"][kind], made, draft) | {"walltime": None} | made.shapes[kind]
        shape["walltime"] = shape["walltime"] or _lifetime(entry["drone_minimum_lifetime"], draft)
        if (name := _name(kind, shapes)) != kind and "tardis" in made.site:
            shape["options"] = {"machine-type": kind}
        shapes[name] = shape
    draft.note_the_rest(block["MachineTypeConfiguration"], "MachineTypes does not list it")
    if "tardis" not in made.site:
        draft.note_the_rest(block)
    limits: list[Any] = [] if most_cores is None else [most_cores]
    if entry["quota"] and not re.fullmatch(r"-[0-9.]+|\+?\.?inf", entry["quota"].text, re.IGNORECASE):
        limits.append(draft.value(entry["quota"], Count, "the most cores of drones at this site"))
    cores = _least(limits)
    widest = max((shape["cores"] for shape in shapes.values() if isinstance(shape["cores"], int)), default=0)
    if isinstance(cores, int) and 0 < cores < widest:
        cores = Blank(f"it was {cores}, which a drone of {widest} cores would pass. Raise it, or remove that shape")
    elif cores is None and made.needs_limit:
        cores = Blank("the most cores of drones at this site")
    draft.note_the_rest(entry)
    return made.site | {"limits": {"cores": cores}, "shapes": shapes}


def _size(meta: Part, made: Made, draft: Draft) -> dict[str, Any]:
    cores = draft.value(meta["Cores"], Positive, "the cores of one drone")
    memory = draft.value(meta["Memory"], Number, "the memory of one drone, like 16GiB")
    if isinstance(cores, int) and isinstance(memory, float) and memory > MOST_GB_PER_CORE * cores:
        draft.note(meta["Memory"], "taken as gigabytes, as TARDIS does, but that is a lot. Check memory and disk")
    disk = draft.value(meta["Disk"], Number, "the disk of one drone, like 100GiB") if meta["Disk"] else None
    draft.note_the_rest(meta)
    return {
        "cores": cores,
        "memory": _gigabytes(memory, made.mb_per_gb) or Blank("the memory of one drone, like 16GiB"),
        "disk": _gigabytes(disk, 1024),
    }


def _gigabytes(amount: float | Blank | None, mb_per_gb: float) -> str | Blank | None:
    if not isinstance(amount, float):
        return amount
    megabytes = int(min(amount, 10**8) * mb_per_gb)
    return None if not megabytes else f"{megabytes}MiB" if megabytes % 1024 else f"{megabytes // 1024}GiB"


def _lifetime(lifetime: Part, draft: Draft) -> str | Blank:
    hint = "the longest that a drone may run, like 24h"
    if isinstance(seconds := draft.value(lifetime, Positive, hint), Blank):
        return seconds
    draft.note(
        lifetime, "now the walltime: TARDIS began to drain then, and overlay starts no job that would run longer"
    )
    return duration(seconds, hint)


def _name(theirs: str, taken: dict[str, Any]) -> str:
    """Ours hold no dots, and HTCondor ignores their letter case."""
    name = stem = re.sub(r"[^\w-]+", "-", theirs, flags=re.ASCII).strip("_-")[:LONGEST_NAME] or "unnamed"
    known, number = {other.lower() for other in taken}, 1
    while name.lower() in known:
        name = f"{stem[: LONGEST_NAME - 5]}-{(number := number + 1)}"
    return name
