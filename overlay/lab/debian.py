"""Unpacks Debian's packages into a cache folder, installing nothing on the machine."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from overlay.lab.errors import LabError

SUITE = "trixie"
PACKAGES = (
    "condor",
    "iproute2",
    "libnss-wrapper",
    "libpam-oath",
    "libpam-wrapper",
    "munge",
    "openssh-server",
    "slurm-client",
    "slurm-wlm-jwt-plugin",
    "slurmctld",
    "slurmd",
    "slurmrestd",
    "systemd",
)
LIB = f"usr/lib/{platform.machine()}-linux-gnu"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpacked(progress: Callable[[str], object], packages: tuple[str, ...] = PACKAGES) -> Path:
    """Return the root of the unpacked packages, fetching them if this is the first time."""
    cache = _cache()
    # The programs hold their own absolute path, so a cache that was moved is of no use.
    root = cache / f"{SUITE}-{hashlib.sha256(repr((packages, cache)).encode()).hexdigest()[:8]}"
    with (cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"Waiting for another lab that is using {cache}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        # Nothing reads this file, so a cleaner of old files takes it no later than any other.
        if not (root / "complete").exists():
            _build(root, progress, packages)
    return root


def _cache() -> Path:
    cache = Path(os.environ.get("OVERLAY_LAB_CACHE") or f"/var/tmp/overlay-lab-{os.geteuid()}").absolute()
    if not cache.exists():
        cache.mkdir(0o755, parents=True, exist_ok=True)
    if {cache.lstat().st_uid, cache.stat().st_uid} != {os.geteuid()} or cache.stat().st_mode & 0o022:
        raise LabError(f"another user can change {cache}; set OVERLAY_LAB_CACHE to a folder that only you can write")
    if os.geteuid() == 0:
        if closed := [folder for folder in cache.resolve().parents if not folder.stat().st_mode & 0o001]:
            raise LabError(f"the lab's unprivileged account cannot enter {closed[0]}; set OVERLAY_LAB_CACHE elsewhere")
        cache.chmod(0o755)
    return cache.resolve()


def _build(root: Path, progress: Callable[[str], object], packages: tuple[str, ...]) -> None:
    work = root.with_suffix(".partial")
    for stale in work, root:
        shutil.rmtree(stale, ignore_errors=True)
    try:
        progress(f"Downloading HTCondor, Slurm and sshd from Debian {SUITE} (first run only)")
        archives = _download(work / "apt", packages)
        progress(f"Unpacking {len(archives)} packages into {root}")
        tree = work / "tree"
        for archive in archives:
            _run("dpkg-deb", "--extract", archive, tree)
        _relocate(tree, root)
        (tree / "complete").touch()
        tree.rename(root)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _mirror() -> str:
    if mirror := os.environ.get("OVERLAY_LAB_MIRROR"):
        return mirror
    listing = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    sources = [line.partition(" ")[::2] for line in listing.splitlines()]
    suites = {"bookworm", SUITE, "forky", "oldstable", "stable", "testing", "unstable", "sid"}
    # Vendors name their suites as Debian does, so an address that looks like Debian's own goes first.
    mirrors = sorted((uri for suite, uri in sources if suite in suites), key=lambda uri: not uri.endswith("/debian/"))
    if not mirrors:
        raise LabError("apt knows no Debian mirror; name one in OVERLAY_LAB_MIRROR")
    return mirrors[0]


def _download(state: Path, packages: tuple[str, ...] = PACKAGES) -> list[Path]:
    for folder in "lists", "archives":
        (state / folder / "partial").mkdir(parents=True)
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {SUITE} main\n")
    # With an empty status file apt fetches every dependency, down to libc.
    # The machine's hooks are cleared because they would act on the machine's own state.
    (state / "apt.conf").write_text(f"""
        Dir::Etc::SourceList "{state}/sources.list";
        Dir::Etc::SourceParts "/dev/null";
        Dir::Etc::Preferences "/dev/null";
        Dir::Etc::PreferencesParts "/dev/null";
        Dir::State "{state}";
        Dir::State::Lists "{state}/lists";
        Dir::State::status "/dev/null";
        Dir::Cache "{state}";
        Dir::Cache::Archives "{state}/archives";
        Debug::NoLocking "true";
        Acquire::Languages "none";
        APT::Default-Release "";
        #clear APT::Update;
    """)
    apt = ("apt-get", "-qq", "--config-file", state / "apt.conf")
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    return sorted(state.glob("archives/*.deb"))


def _relocate(tree: Path, root: Path) -> None:
    """Make the programs in `tree` use their own libc once it is at `root`, with no chroot and no variables."""
    patchelf = shutil.which("patchelf", path=Path(sys.executable).parent) or "patchelf"
    loader = root / LIB / next((tree / LIB).glob("ld-linux*.so.*")).name
    folders = (LIB, "usr/lib", f"{LIB}/slurm-wlm", f"{LIB}/condor", f"{LIB}/systemd")
    rpath = ":".join(str(root / folder) for folder in folders)

    def patch(program: Path) -> None:
        if subprocess.run([patchelf, "--print-interpreter", program], capture_output=True).returncode == 0:
            _run(patchelf, "--set-interpreter", loader, "--force-rpath", "--set-rpath", rpath, program)

    files = [file for folder in ("bin", "sbin", "libexec", "lib/openssh") for file in tree.glob(f"usr/{folder}/**/*")]
    # One patch per inode: hard links would otherwise be rewritten by two threads at once.
    programs = {file.stat().st_ino: file for file in files if file.is_file() and not file.is_symlink()}
    for program in programs.values():
        # Set-id bits have no business in a folder that nobody keeps up to date.
        program.chmod(program.stat().st_mode & 0o755)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(patch, programs.values()))
    # Installing the packages would make these links.
    for daemon in "slurmctld", "slurmd", "slurmstepd":
        (tree / "usr/sbin" / daemon).symlink_to(f"{daemon}-wlm")


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        raise LabError(f"{argv[0]} failed: {done.stderr.strip()[-1000:]}")
    return done.stdout
