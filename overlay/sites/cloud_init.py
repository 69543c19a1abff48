"""A drone as a virtual machine's user data, and its log as the machine's console shows it."""

import base64
import gzip
import hashlib
import lzma
import re
import shlex
import time

from overlay.config.clouds import VmConfig
from overlay.sites.backend import DroneSpec, Refused
from overlay.sites.script import shipped

XZ = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20, "pb": 0}]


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
    head = "".join(f"{key}={shlex.quote(str(value))}\n" for key, value in words.items())

    def around(printer: str, text: str) -> bytes:
        function = f"print_drone() {{\n{{ {printer}; }} <<'{end}'\n{text}\n{end}\n}}"
        return gzip.compress(f"#!/bin/sh\n{head}{function}\n{shipped('cloud-init.sh')}".encode())

    # Only a drone that needs the room asks the image for xz.
    if len(data := around("cat", drone.script)) > most_bytes:
        data = around("base64 -d | xz -d", base64.b64encode(lzma.compress(drone.script.encode(), filters=XZ)).decode())
    if len(data) > most_bytes:
        cause = f"the user data takes {len(data):,} bytes compressed, and the cloud allows {most_bytes:,}"
        raise Refused(f"{cause}. Move drone.setup, or what drone.container or drone.cvmfsexec brings, into the image")
    return data


def drone_log(console: str) -> str:
    """Without the shutdown's messages, which would crowd the drone's out."""
    lines = [re.sub(r"^.*?cloud-init\[[0-9]+\]: ", "", line) for line in console.splitlines()]
    own = [number for number, line in enumerate(lines) if line.startswith("drone: ")]
    return "\n".join(lines[own[0] : own[-1] + 1] if own else lines)
