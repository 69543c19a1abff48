"""A real systemd of the test's own, which sees private mounts and has a control group to itself.

It is a user manager, so it sets up no machine, and root's, so it can build a system unit's sandbox.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from overlay.lab.waiting import wait_for

# $1 is the program. The manager adopts the control group that it starts in.
START = """
set -e
mount -t tmpfs none /run
mkdir -p /run/systemd/system
ln -s "$XDG_RUNTIME_DIR/systemd/inaccessible" /run/systemd/inaccessible
mount -t cgroup2 none /sys/fs/cgroup
group=/sys/fs/cgroup/overlay-test-$$
mkdir "$group"
trap 'echo 1 >"$group/cgroup.kill"; until find "$group" -depth -type d -delete 2>/dev/null; do sleep 0.1; done' EXIT
sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$group" "$1" --user --unit=idle.target </dev/null &
read -r _ || :
"""
PROGRAM = "/lib/systemd/systemd"


def obstacle() -> str | None:
    if not (Path(PROGRAM).exists() and shutil.which("systemctl")):
        return "systemd is not installed"
    probe = 'mount -t cgroup2 none /sys/fs/cgroup && mkdir "$0$$" && rmdir "$0$$"'
    done = subprocess.run(["unshare", "-m", "sh", "-c", probe, "/sys/fs/cgroup/overlay-test-"], capture_output=True)
    return "a private systemd needs root, and a writable cgroup2" if done.returncode else None


@contextmanager
def user_manager(home: Path, units: dict[str, str]):
    """Yields `systemctl --user`. At the end, or if the test dies, all in its control group is killed."""
    for name, text in (units | {"idle.target": "[Unit]\n", "basic.target": "[Unit]\n"}).items():
        (file := home / "units" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (runtime := home / "run").mkdir(0o700)
    env = {"PATH": os.defpath + ":/usr/sbin:/sbin", "HOME": str(home), "XDG_RUNTIME_DIR": str(runtime)}
    command = ["unshare", "-m", "sh", "-c", START, "-", PROGRAM]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env | {"SYSTEMD_UNIT_PATH": f"{home}/units:"}) as manager:

        def systemctl(*words, check=True):
            inside = ["nsenter", f"--mount=/proc/{manager.pid}/ns/mnt"]
            done = subprocess.run([*inside, "systemctl", "--user", *words], env=env, capture_output=True, text=True)
            assert not (check and done.returncode), done.stderr
            return done.stdout.strip()

        wait_for(lambda: systemctl("is-system-running", check=False) == "running", "the manager to start", 200)
        yield systemctl
