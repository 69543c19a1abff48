"""The shell script that is a drone: its settings, token and HTCondor configuration, and then drones/*.sh."""

import shlex
from functools import cache
from importlib.resources import files
from typing import Any

from overlay.config.design import Design
from overlay.config.start import TERMS, WITHOUT_ORDERS, start_expression
from overlay.config.token import read_tokens
from overlay.sites.backend import Refused


def drone_script(name: str, design: Design, *, idle_exit_s: int, default_runtime_s: int) -> str:
    try:
        token = read_tokens(design.token_file) if design.token_file else ""
    except ValueError as error:
        raise Refused(f"drone.token_file: {error}") from None
    tarball = design.condor_tarball
    words = {
        "name": name,
        "drone_cores": design.shape.size.cores,
        "walltime": design.shape.walltime_s,
        "exit_margin": design.exit_margin_s,
        "idle_exit": idle_exit_s,
        "ask_every": min(120, design.shape.idle_exit_s // 4 + 1),
        "boot_timeout": design.boot_timeout_s,
        "tarball_url": tarball.url if tarball else "",
        "tarball_sha256": tarball.sha256.lower() if tarball else "",
    }
    folders = {"condor_dir": design.condor_dir or "", "scratch_dir": design.scratch_dir or ""}
    lines = [
        "#!/bin/sh",
        *(f"{key}={shlex.quote(str(value))}" for key, value in words.items()),
        *(f"{key}={_folder(value)}" for key, value in folders.items()),
        "set_up() {",
        ":",
        *(f"run_setup {number} {shlex.quote(line)}" for number, line in enumerate(design.setup, 1)),
        "}",
        _printer("print_token", token),
        _printer("print_config", _condor_config(name, design, default_runtime_s)),
        *map(_shipped, ("energy.sh", "orders.sh", "launcher.sh")),
    ]
    return "\n".join(lines)


def _folder(path: str) -> str:
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def _printer(function: str, text: str) -> str:
    """A quoted here-document is neither expanded nor shown by `ps` or `set -x`. No setting can hold a line break."""
    return f"{function}() {{\ncat <<'END OF TEXT'\n{text}\nEND OF TEXT\n}}"


def _condor_config(name: str, design: Design, default_runtime_s: int) -> str:
    shape = design.shape
    attributes = {key: _literal(value) for key, value in design.advertised.items()} | {
        "OverlayDrone": _literal(name),
        "TardisDroneUuid": _literal(name),
        "OverlayInstance": _literal(name.partition(".")[0]),
        "OverlaySite": _literal(shape.site),
        "OverlayShape": _literal(shape.name),
        "OverlayEndsAt": "$(OVERLAY_ENDS_AT)",
        "OverlayDefaultRuntime": str(default_runtime_s),
        **{key: f"$(ORDER_{key})" for key in ("OverlayDraining", *WITHOUT_ORDERS)},
        **TERMS,
        "ClassAdLifetime": "3 * $(UPDATE_INTERVAL)",
    }
    settings = {
        "OVERLAY_DRONE": name,
        "COLLECTOR_HOST": design.collector,
        "NUM_CPUS": shape.size.cores,
        "MEMORY": shape.size.memory_mb,
        "START": start_expression(design.groups),
        "STARTD_ATTRS": ", ".join(attributes),
        # With this prefix, an attribute called Log or Spool does not replace the setting of that name.
        **{f"SLOT_TYPE_1_{key}": value for key, value in attributes.items()},
    }
    if shape.size.gpus:
        settings["MACHINE_RESOURCE_INVENTORY_GPUs"] = "$(LIBEXEC)/condor_gpu_discovery -properties"
    else:
        settings["STARTD_DETECT_GPUS"] = ""
    if "NETWORK_INTERFACE" in map(str.upper, design.condor_config):
        settings["BIND_ALL_INTERFACES"] = "false"
    lines = [f"{key} = {value}" for key, value in (*settings.items(), *design.condor_config.items())]
    return "\n".join([_shipped("startd.conf"), *lines, _shipped("gap.conf")])


def _literal(value: Any) -> str:
    """In HTCondor's configuration, a backslash escapes only a quote, and a dollar would start a macro."""
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'
    return str(value).lower()


@cache
def _shipped(name: str) -> str:
    return (files("overlay") / "drones" / name).read_text(encoding="utf-8")
