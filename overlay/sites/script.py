"""The shell script that is a drone: its settings, token and HTCondor configuration, and then drones/*.sh."""

import hashlib
import re
import shlex
import time
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from overlay.config.design import Design
from overlay.config.minting import mint
from overlay.config.start import TERMS, WITHOUT_ORDERS, start_expression
from overlay.config.token import read_tokens
from overlay.model.gang import Address
from overlay.model.resources import ANY_DISK_MB
from overlay.sites.backend import Refused
from overlay.sites.gang import gang_attributes, gang_settings, gang_start
from overlay.sites.mover import SETTINGS, plugin_settings
from overlay.sites.software import software_attributes, software_folders, software_words


def drone_script(
    name: str,
    design: Design,
    *,
    idle_exit_s: int,
    default_runtime_s: int,
    brake_s: int = 0,
    sick: Sequence[str] = (),
    doubted: Sequence[str] = (),
    gang: Address | None = None,
) -> str:
    """Its brake pauses for `brake_s`, if it is to have one. It leaves a `sick` node, and tries a `doubted` one."""
    token, token_ends_at = _token(name, design)
    tarball, relay = design.condor_tarball, urlsplit(design.relay.url if design.relay else "")
    words = {
        "name": name,
        "drone_cores": design.shape.size.cores,
        "nodes": design.shape.nodes,
        "walltime": design.shape.walltime_s,
        "exit_margin": design.exit_margin_s,
        "idle_exit": idle_exit_s,
        "ask_every": min(120, design.shape.idle_exit_s // 4 + 1),
        "boot_timeout": design.boot_timeout_s,
        "tarball_url": (tarball.url or "") if tarball and not tarball.is_staged else "",
        "tarball_path": design.staged_at or "",
        "tarball_sha256": tarball.sha256.lower() if tarball else "",
        "token_ends_at": token_ends_at or "",
        "relay_kind": relay.scheme,
        "relay_host": relay.hostname or "",
        "relay_port": relay.port or "",
        "own_command": design.command or "",
        "sick_nodes": " ".join(sick),
        "doubted_nodes": " ".join(doubted),
        **software_words(design),
    }
    folders = {"condor_dir": design.condor_dir or "", "scratch_dir": design.scratch_dir or ""}
    folders["relay_library"] = (design.relay and design.relay.library) or ""
    folders |= software_folders(design)
    folders["xrdcp"] = design.mover.xrdcp if design.mover else ""
    optional = {
        "wrap.sh": words["wraps"],
        "relay.sh": design.relay,
        "command.sh": design.command,
        "gpus.sh": words["gpus"],
    }
    lines = [
        "#!/bin/sh",
        *(f"{key}={shlex.quote(str(value))}" for key, value in words.items()),
        *(f"{key}={_folder(value)}" for key, value in folders.items()),
        *_exports(_tardis_variables(name, design)),
        *("mark_condor() {", ":", *_exports(_marks(name, design) if design.command else {}), "}"),
        "set_up() {",
        ":",
        *(f"run_setup {number} {shlex.quote(line)}" for number, line in enumerate(design.setup, 1)),
        "}",
        _printer("print_token", token),
        _printer("print_config", _condor_config(name, design, default_runtime_s, gang) + _brake(brake_s)),
        _printer("print_brake", shipped("brake.sh") if brake_s else ""),
        *([_printer("print_apptainer", shipped("apptainer.sh"))] if folders["apptainer"] or words["wraps"] else []),
        *_plugin(design),
        *(shipped(file) for file, is_used in optional.items() if is_used),
        *map(shipped, ("software.sh", "energy.sh", "orders.sh", "sick.sh", "launcher.sh")),
    ]
    return _with_itself("\n".join(lines)) if words["wraps"] else "\n".join(lines)


def _plugin(design: Design) -> list[str]:
    if design.mover is None:
        return []
    return [_printer("print_plugin", plugin_settings(design.mover) + shipped("xrootd_plugin.sh")), shipped("data.sh")]


def _with_itself(script: str) -> str:
    """So that drones/wrap.sh can start a copy."""
    end = f"END OF {hashlib.sha256(script.encode()).hexdigest()[:16]}"
    lines = ["#!/bin/sh", "outer_home=''", f"print_self() {{\ncat <<'{end}'", f"end_of_self='{end}'", script, end, "}"]
    return "\n".join([*lines, 'eval "$(print_self)"\n'])


def _token(name: str, design: Design) -> tuple[str, int | None]:
    """With its end, if it is this drone's own."""
    try:
        if key := design.signing_key:
            now, lifetime_s = int(time.time()), key.queue_wait_s + design.shape.walltime_s
            return mint(key, name, now, lifetime_s), now + lifetime_s
        return read_tokens(design.token_file) if design.token_file else "", None
    except ValueError as error:
        raise Refused(f"drone.{'signing_key' if design.signing_key else 'token_file'}: {error}") from None


def _tardis_variables(name: str, design: Design) -> dict[str, object]:
    """In the units that TARDIS uses for an HTCondor pool: MiB of memory, and KiB of disk."""
    size = design.shape.size
    disk = {} if size.disk_mb == ANY_DISK_MB else {"TardisDroneDisk": size.disk_mb * 1024}
    return {"TardisDroneUuid": name, "TardisDroneCores": size.cores, "TardisDroneMemory": size.memory_mb, **disk}


def _marks(name: str, design: Design) -> dict[str, object]:
    """What an HTCondor that the site starts itself needs, for the daemon to know its slots and for it to leave."""
    identity = _identity(name, design)
    settings = {
        "STARTD_NAME": f"{name}@$(FULL_HOSTNAME)",
        # These two, since sites use STARTD_ATTRS and DAEMON_SHUTDOWN themselves. A variable cannot add to a setting:
        # HTCondor hangs on one that refers to itself, if no file defines it.
        "STARTD_EXPRS": ", ".join(["OverlayEndsAt", *identity]),
        "DAEMON_SHUTDOWN_FAST": "STARTD_StartTime =?= 0",
        **identity,
    }
    return {f"_CONDOR_{key}": value for key, value in settings.items()}


def _identity(name: str, design: Design) -> dict[str, str]:
    return {
        "OverlayDrone": _literal(name),
        "TardisDroneUuid": _literal(name),
        "OverlayInstance": _literal(name.partition(".")[0]),
        "OverlaySite": _literal(design.shape.site),
        "OverlayShape": _literal(design.shape.name),
    }


def _exports(variables: dict[str, object]) -> list[str]:
    return [f"export {key}={shlex.quote(str(value))}" for key, value in variables.items()]


def _folder(path: str) -> str:
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def _printer(function: str, text: str) -> str:
    """A quoted here-document is neither expanded nor shown by `ps` or `set -x`. No setting can hold a line break."""
    return f"{function}() {{\ncat <<'END OF TEXT'\n{text}\nEND OF TEXT\n}}"


def _condor_config(name: str, design: Design, default_runtime_s: int, gang: Address | None) -> str:
    shape = design.shape
    attributes = {key: _literal(value) for key, value in design.advertised.items()} | {
        **_identity(name, design),
        "OverlayEndsAt": "$(OVERLAY_ENDS_AT)",
        "OverlayHost": '"$ENV(OVERLAY_NODE_NAME)"',
        "OverlayDefaultRuntime": str(default_runtime_s),
        **{key: f"$(ORDER_{key})" for key in ("OverlayDraining", *WITHOUT_ORDERS)},
        **TERMS,
        **software_attributes(design),
        **({"OverlayHasXRootD": "$(OVERLAY_HAS_XROOTD)"} if design.mover else {}),
        "ClassAdLifetime": "3 * $(UPDATE_INTERVAL)",
    }
    if shape.nodes > 1:
        attributes |= {"OverlayNode": '"$(OVERLAY_NODE)"', "OverlayNodeIsIdle": "$(OVERLAY_NODE_IS_IDLE)"}
    if gang:
        attributes |= {k: _literal(v) for k, v in gang_attributes(gang, name.partition(".")[0], shape.site).items()}
    settings = {
        "OVERLAY_DRONE": name,
        "COLLECTOR_HOST": design.collector,
        "NUM_CPUS": shape.size.cores,
        "MEMORY": shape.size.memory_mb,
        "START": (gang_start if gang else start_expression)(design.groups),
        "STARTD_ATTRS": ", ".join(attributes),
        # With this prefix, an attribute called Log or Spool does not replace the setting of that name.
        **{f"SLOT_TYPE_1_{key}": value for key, value in attributes.items()},
    }
    if shape.nodes > 1:
        # Its name tells it from the others, and it stays for as long as any of them has work.
        settings |= {"MASTER_NAME": f"{name}@$(OVERLAY_NODE)", "STARTD_NOCLAIM_SHUTDOWN": shape.walltime_s}
    if gang:
        settings |= gang_settings(shape.idle_exit_s)
    if design.relay:
        settings["ENABLE_IPV6"] = "false"
    if "NETWORK_INTERFACE" in map(str.upper, design.condor_config):
        settings["BIND_ALL_INTERFACES"] = "false"
    lines = [f"{key} = {value}" for key, value in (*settings.items(), *design.condor_config.items())]
    lines += [SETTINGS] if design.mover else []
    containers = [shipped("apptainer.conf")] if design.software and design.software.apptainer else []
    last = ("gap.conf", "gang.conf") if gang else ("gap.conf",)
    return "\n".join([shipped("startd.conf"), *containers, *lines, *map(shipped, last)])


def _brake(pause_s: int) -> str:
    return f"\nOVERLAY_BRAKE_PAUSE = {pause_s}\n{shipped('brake.conf')}" if pause_s else ""


def _literal(value: Any) -> str:
    """In HTCondor's configuration, a backslash escapes only a quote, and a dollar would start a macro."""
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'
    return str(value).lower()


@cache
def shipped(name: str) -> str:
    """Without its comments and indentation, for which a cloud's user data has no room."""
    return re.sub(r"(?m)^ *#( .*)?\n|^ +", "", (files("overlay") / "drones" / name).read_text(encoding="utf-8"))
