import re
import shutil
import subprocess
from pathlib import Path

import pytest

from overlay.lab import debian

UNITS = Path(__file__).parents[1] / "systemd"
both_units = pytest.mark.parametrize("name", ["overlay.service", "overlay-user.service"])


def analyze(tmp_path: Path, name: str, *arguments: str, typo: str = "") -> subprocess.CompletedProcess[str]:
    program = shutil.which("systemd-analyze") or debian.unpacked(print) / "usr/bin/systemd-analyze"
    # It insists that the commands exist, and neither overlay nor procps need be installed here.
    text = re.sub(r"(?m)^(Exec\w+)=\S+", r"\1=/bin/true", (UNITS / name).read_text())
    (tmp_path / name).write_text(text.replace("[Service]\n", f"[Service]\n{typo}\n"))
    scope = "--user" if "user" in name else "--system"
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    return subprocess.run([program, scope, *arguments, tmp_path / name], env=env, capture_output=True, text=True)


@both_units
def test_systemd_accepts_the_unit(tmp_path, name):
    done = analyze(tmp_path, name, "verify", "--recursive-errors=no")
    assert done.returncode == 0, done.stderr
    assert analyze(tmp_path, name, "verify", "--recursive-errors=no", typo="Watchdog=1").returncode != 0


def test_the_system_unit_is_hardened(tmp_path):
    done = analyze(tmp_path, "overlay.service", "security", "--offline=true", "--threshold=25")
    assert done.returncode == 0, done.stdout + done.stderr


@both_units
def test_a_stop_spares_local_drones_and_their_files(name):
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", (UNITS / name).read_text()))
    assert settings["KillMode"] == "process"
    assert not {"PrivateTmp", "DynamicUser", "RuntimeDirectory", "RemoveIPC"} & settings.keys()
