"""A drone as a virtual machine's user data, and its log as the machine's console shows it."""

import gzip
import hashlib
import re
import shlex
import time
from importlib.resources import files

from overlay.config.clouds import VmConfig
from overlay.sites.backend import DroneSpec, Refused


def user_data(drone: DroneSpec, config: VmConfig, most_bytes: int) -> bytes:
    """Compressed, which cloud-init undoes. The walltime counts from now, as the bill does."""
    walltime_s = drone.design.shape.walltime_s
    words = {
        "walltime": walltime_s,
        "ends_at": int(time.time()) + walltime_s,
        "hide_metadata": str(config.hide_metadata).lower(),
        "power_off": config.power_off,
    }
    end = f"END OF {hashlib.sha256(drone.script.encode()).hexdigest()[:16]}"
    lines = [
        "#!/bin/sh",
        *(f"{key}={shlex.quote(str(value))}" for key, value in words.items()),
        f"print_drone() {{\ncat <<'{end}'\n{drone.script}\n{end}\n}}",
        (files("overlay") / "drones/cloud-init.sh").read_text(encoding="utf-8"),
    ]
    data = gzip.compress("\n".join(lines).encode())
    if len(data) > most_bytes:
        cause = f"the user data takes {len(data):,} bytes compressed, and the cloud allows {most_bytes:,}"
        raise Refused(f"{cause}. Move drone.setup into the image, or into a script that it downloads")
    return data


def drone_log(console: str) -> str:
    """Without the shutdown's messages, which would crowd the drone's out."""
    lines = [re.sub(r"^.*?cloud-init\[[0-9]+\]: ", "", line) for line in console.splitlines()]
    own = [number for number, line in enumerate(lines) if line.startswith("drone: ")]
    return "\n".join(lines[own[0] : own[-1] + 1] if own else lines)
