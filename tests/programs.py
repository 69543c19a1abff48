"""The outside programs that tests run. Each is fetched into the lab's cache when it is first needed.

`python -m tests.programs` fetches them all.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from overlay.lab import debian
from overlay.lab.programs import find_programs

ROOT = Path(__file__).parents[1]
QUIET_INSTALL = "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-warn-conflicts"


def run(*argv, **settings):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, umask=0o022, **settings).stdout


def cached(name, make):
    """The folder that `make` has filled, once for all processes."""
    root = debian._cache() / name
    with root.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "complete").exists():
            shutil.rmtree(root, ignore_errors=True)
            make(root)
            (root / "complete").touch()
    return root


def _conda(root, *packages):
    assert shutil.which("micromamba"), f"Install micromamba, which fetches {' and '.join(packages)}"
    run("micromamba", "create", "-qy", "-p", root, "-c", "conda-forge", *packages)


def _pip(name, *packages):
    """A folder to go before the project's own packages, with which these conflict."""
    install = sys.executable, *QUIET_INSTALL, "--no-compile", "--target"
    return cached(f"{name}-{sys.implementation.cache_tag}", lambda root: run(*install, root, *packages))


def _apt(name, *request):
    """From this machine's own release."""

    def unpack(root):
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
        run(*apt, *request, cwd=state / "archives")
        for archive in state.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", archive, root)
        shutil.rmtree(state)

    return cached(name, unpack)


def _small_tools():
    """One fetch for all four, as each would read apt's lists anew."""
    return _apt("tools-1", "download", "busybox-static", "libproxychains4", "prometheus", "sqlite3")


def busybox():
    return next(_small_tools().glob("**/bin/busybox"))


def proxychains():
    return next(_small_tools().glob("usr/lib/*/libproxychains.so.4"))


def promtool():
    return shutil.which("promtool") or _small_tools() / "usr/bin/promtool"


def sqlite3():
    return shutil.which("sqlite3") or _small_tools() / "usr/bin/sqlite3"


def chromium():
    """How Playwright is to launch it."""
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    if found := shutil.which("chromium"):
        return {"executable_path": found, "args": flags}
    root = _apt("chromium", "install", "--download-only", "--no-install-recommends", "chromium", "fonts-inter")
    # Debian 12 still has some libraries outside /usr.
    folders = debian.LIB, debian.LIB.removeprefix("usr/"), f"{debian.LIB}/pulseaudio"
    libraries = ":".join(str(root / folder) for folder in folders)
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "XDG_DATA_HOME": str(root / "usr/share")}
    return {"executable_path": root / "usr/lib/chromium/chromium", "args": flags, "env": environment}


def apptainer():
    """conda-forge's, which has no set-uid part."""
    return cached("apptainer-1.4", lambda root: _conda(root, "apptainer=1.4")) / "bin/apptainer"


def kubernetes():
    """By name: those on the PATH, or else conda-forge's."""
    names = "etcd", "kube-apiserver", "kube-controller-manager"
    if all(found := [shutil.which(name) for name in names]):
        return dict(zip(names, found, strict=True))
    root = cached("kubernetes-1.34", lambda root: _conda(root, "kubernetes-server=1.34", "etcd"))
    return {name: root / "bin" / name for name in names}


def postgresql():
    """The folder of the machine's own, or else of conda-forge's, whose 15 lacks ICU."""
    for initdb in Path("/usr/lib/postgresql").glob("*/bin/initdb"):
        if float(initdb.parts[-3]) >= 15:
            return initdb.parent
    return cached("postgresql-17", lambda root: _conda(root, "postgresql=17")) / "bin"


def snakemake():
    """With a Python of its own: the lab's account may be unable to read the one that runs the tests."""
    pins = ROOT / "examples/snakemake/requirements.txt"

    def install(root):
        _conda(root, "python=3.11", "pip")
        run(root / "bin/python", *QUIET_INSTALL, "--no-compile", "-r", pins, env=os.environ | {"PYTHONNOUSERSITE": "1"})

    return cached(f"snakemake-{hashlib.sha256(pins.read_bytes()).hexdigest()[:8]}", install)


def xrootd():
    """The folder with Debian's xrootd, cmsd and xrdcp."""
    return debian.unpacked(lambda _: None, ("xrootd-client", "xrootd-scitokens-plugins", "xrootd-server")) / "usr/bin"


def jupyter():
    return _pip("jupyter", "ipykernel>=6.29,<8", "nbclient>=0.10,<1")


def ortools():
    numpy = next(pin for pin in (ROOT / "requirements.txt").read_text().split() if pin.startswith("numpy=="))
    return _pip("ortools-9.15.6755", "ortools==9.15.6755", numpy)


if __name__ == "__main__":
    # Those of one row would wait for each other's locks.
    rows = (
        (lambda: find_programs(print), xrootd, _small_tools, chromium),
        (kubernetes, apptainer, postgresql, snakemake),
        (jupyter, ortools),
    )
    with ThreadPoolExecutor(len(rows)) as threads:
        list(threads.map(lambda row: [fetch() for fetch in row], rows))
