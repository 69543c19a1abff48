"""Chromium and promtool: those on the PATH, or else Debian's, unpacked into the lab's cache."""

import fcntl
import os
import shutil
import subprocess

from overlay.lab import debian


def promtool(*arguments, text=None):
    """Its output, if it found no fault."""
    program = shutil.which("promtool") or _unpacked("promtool", "download", "prometheus") / "usr/bin/promtool"
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def samples_in(metrics):
    """By name and labels, as they are written."""
    return {
        name: float(value) for name, value in (line.rsplit(" ", 1) for line in metrics.splitlines() if line[0] != "#")
    }


def chromium():
    """How Playwright is to launch it."""
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    if found := shutil.which("chromium"):
        return {"executable_path": found, "args": flags}
    root = _unpacked("chromium", "install", "--download-only", "--no-install-recommends", "chromium", "fonts-inter")
    # Debian 12 still has some libraries outside /usr.
    folders = debian.LIB, debian.LIB.removeprefix("usr/"), f"{debian.LIB}/pulseaudio"
    libraries = ":".join(str(root / folder) for folder in folders)
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "XDG_DATA_HOME": str(root / "usr/share")}
    return {"executable_path": root / "usr/lib/chromium/chromium", "args": flags, "env": environment}


def _unpacked(name, *request):
    """From this machine's own release, with whatever else the machine lacks."""
    root = debian._cache() / name
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "complete").exists():
            shutil.rmtree(root, ignore_errors=True)
            state = root / "apt"
            for folder in "lists", "archives":
                (state / folder / "partial").mkdir(parents=True)
            (state / "apt.conf").write_text(f"""
                Dir::State::Lists "{state}/lists";
                Dir::Cache "{state}";
                Dir::Cache::Archives "{state}/archives";
                Debug::NoLocking "true";
                Acquire::Languages "none";
                Acquire::Retries "3";
                #clear APT::Update;
            """)
            apt = ("apt-get", "-qq", "--config-file", state / "apt.conf")
            subprocess.run([*apt, "update"])  # a vendor's source may fail, and Debian's still serve
            subprocess.run([*apt, *request], cwd=state / "archives", check=True)
            for archive in state.glob("archives/*.deb"):
                subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
            shutil.rmtree(state)
            (root / "complete").touch()
    return root
