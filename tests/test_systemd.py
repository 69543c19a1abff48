import re
import shutil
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


# The real command, in which SIGUSR1 blocks the event loop's thread for good. All other threads run on.
HANGING = """
import signal, threading
from overlay.cli.main import main

def hang(*_):
    threading.Event().wait()

signal.signal(signal.SIGUSR1, hang)
main()
"""


@both_units
@pytest.mark.timeout(900)
def test_the_unit_starts_reloads_and_is_restarted_when_its_loop_hangs(overlay, name):
    if obstacle := service_manager.obstacle():
        pytest.skip(obstacle)
    (home := overlay.lab.dir / "service").mkdir()
    (home / "hanging.py").write_text(HANGING)
    # In the sandbox even root can read only its own secrets.
    for section, key in ("pool", "token_file"), ("drone", "token_file"):
        overlay.config[section][key] = shutil.copy(overlay.config[section][key], str(home / section))
    for key in "key_file", "known_hosts":
        overlay.site["ssh"][key] = shutil.copy(overlay.site["ssh"][key], str(home / key))
    overlay.config["state"], overlay.path = f"sqlite:///{home}/state.db", home / "overlay.yaml"
    # Only places, the account and times change: nothing is installed, and this manager has no journal.
    changes = f"""[Service]
        ExecStart=
        ExecStart={sys.executable} {home}/hanging.py run -c {overlay.save()}
        WorkingDirectory={home}
        Environment=HOME={home} TMPDIR={home}
        User=
        StandardOutput=null
        StandardError=append:{overlay.log_file}
        LimitCORE=0
        WatchdogSec=30
        RestartSec=0
        TimeoutStartSec=200
    """
    if name == "overlay.service":
        changes += f"ProtectHome=tmpfs\nBindReadOnlyPaths={sys.base_prefix} {sys.prefix} {UNITS.parent}\n"
    units = {"overlay.service": (UNITS / name).read_text(), "overlay.service.d/test.conf": changes}
    with service_manager.user_manager(home, units) as systemctl:

        def show(name):
            return systemctl("show", "overlay", "-p", name, "--value")

        systemctl("start", "overlay")
        assert "is watching" in overlay.log
        status = Path(f"/proc/{show('MainPID')}/status").read_text()
        assert ("CapEff:\t0000000000000000" in status) == (name == "overlay.service")
        overlay.submit_gated()
        overlay.wait_for_starts(1)
        wait_for(lambda: "1 drone" in show("StatusText"), "the status line")
        overlay.config["cycle"] = "2s"
        overlay.save()
        systemctl("reload", "overlay")
        overlay.says(f"reloaded {overlay.path}")
        fed_at = show("WatchdogTimestampMonotonic")
        wait_for(lambda: show("WatchdogTimestampMonotonic") != fed_at, "the watchdog to be fed")
        assert show("NRestarts") == "0"

        systemctl("kill", "overlay", "--kill-who=main", "--signal=USR1")
        wait_for(lambda: show("NRestarts") == "1" and show("ActiveState") == "active", "the restart", 200)
        assert "Fatal Python error: Aborted" in overlay.log and "in hang" in overlay.log
        assert len(overlay.slurm_jobs("R")) == 1 and len(overlay.starts()) == 1
        systemctl("stop", "overlay")
        assert show("Result") == "success"
