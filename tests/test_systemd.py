import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from overlay.lab import debian
from overlay.lab.waiting import wait_for
from tests import service_manager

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


def test_the_unit_starts_reloads_and_is_restarted_when_its_loop_hangs(overlay):
    if obstacle := service_manager.obstacle():
        pytest.skip(obstacle)
    lab, home = overlay.lab, overlay.lab.work_dir
    program, config, record = (
        home / ".local/opt/overlay/bin/overlay",
        home / ".config/overlay/overlay.yaml",
        home / "hang",
    )
    lab.run("mkdir", "-p", program.parent, config.parent)
    # The real command, in which SIGUSR1 blocks the event loop's thread for good. All other threads run on.
    hang = f"signal.signal(signal.SIGUSR1, lambda *_: (open({str(record)!r}, 'w').close(), threading.Event().wait()))"
    program.write_text(
        f"#!{sys.executable}\nimport signal, threading\n{hang}\nfrom overlay.cli.main import main\nmain()\n"
    )
    program.chmod(0o755)
    overlay.config["state"], overlay.path = f"sqlite:///{home}/state.db", config
    overlay.log_file = home / "overlay.log"
    overlay.save()
    # The unit as it is shipped. The manager has no journal, and the test has less patience than a minute.
    changes = f"[Service]\nWatchdogSec=15\nRestartSec=0\nTimeoutStartSec=200\nStandardError=append:{overlay.log_file}\n"
    units = {
        "overlay.service": (UNITS / "overlay-user.service").read_text(),
        "overlay.service.d/test.conf": f"{changes}StandardOutput=null\nLimitCORE=0\n",
    }
    with service_manager.user_manager(home, lab.user, units) as systemctl:

        def show(name):
            return systemctl("show", "overlay", "-p", name, "--value")

        systemctl("start", "overlay")
        assert "is watching" in overlay.log
        overlay.submit_gated()
        overlay.wait_for_starts(1)
        wait_for(lambda: "1 drone" in show("StatusText"), "the status line")
        overlay.config["cycle"] = "2s"
        overlay.save()
        systemctl("reload", "overlay")
        overlay.says(f"reloaded {config}")
        fed_at, first = show("WatchdogTimestampMonotonic"), int(show("MainPID"))
        wait_for(lambda: show("WatchdogTimestampMonotonic") != fed_at, "the watchdog to be fed")
        restarts = int(show("NRestarts"))

        assert first > 1
        os.kill(first, signal.SIGUSR1)
        wait_for(record.exists, "the loop to hang")
        wait_for(lambda: int(show("NRestarts")) > restarts and show("ActiveState") == "active", "the restart", 200)
        assert int(show("MainPID")) not in (0, first)
        assert "Fatal Python error: Aborted" in overlay.log and "<lambda>" in overlay.log
        assert len(overlay.slurm_jobs("R")) == 1 and len(overlay.starts()) == 1
        systemctl("stop", "overlay")
        assert show("Result") == "success"
