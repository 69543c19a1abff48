"""Finds the real HTCondor, Slurm, munge and sshd."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from overlay.lab import debian
from overlay.lab.errors import LabError

SLURM_COMMANDS = ("sacct", "sbatch", "scancel", "scontrol", "sdiag", "sinfo", "squeue", "srun")
NEEDED = ("condor_master", "munged", "slurmctld", "slurmd", "slurmstepd", "sshd", *SLURM_COMMANDS)
NSS_WRAPPER = "libnss_wrapper.so"


@dataclass(frozen=True)
class Programs:
    paths: dict[str, Path]
    # Lets a daemon see an account and a host name of the lab's choosing, with no change to /etc.
    nss_wrapper: Path
    # Where the packages were unpacked; None for programs that are installed.
    root: Path | None = None

    @property
    def condor_dir(self) -> Path:
        return self.paths["condor_master"].resolve().parents[1]

    def commands(self) -> list[Path]:
        """The client commands, without the rest of the folders that they are in."""
        return [*self.condor_dir.glob("*bin/condor_*"), *(self.paths[name] for name in SLURM_COMMANDS)]


def find_programs(progress: Callable[[str], object]) -> Programs:
    """Take what is installed if it is complete, or else Debian's packages."""
    # Daemons live in sbin, which is not on an ordinary user's PATH.
    paths = _on_path(f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")
    wrappers = [path for lib in (debian.LIB, "usr/lib64") if (path := Path("/", lib, NSS_WRAPPER)).exists()]
    missing = [name for name in NEEDED if name not in paths] + ([] if wrappers else [NSS_WRAPPER])
    if not missing:
        return Programs(paths, wrappers[0])
    try:
        root = debian.unpacked(progress)
    except (LabError, OSError) as error:
        raise LabError(
            f"The lab lacks {', '.join(missing)}, and could not unpack Debian's packages: {error}\n"
            "Or install HTCondor, Slurm, munge, the OpenSSH server and nss_wrapper. On Debian 13:\n"
            "  apt-get install condor slurmctld slurmd slurm-client munge openssh-server libnss-wrapper"
        ) from error
    return Programs(_on_path(f"{root}/usr/sbin:{root}/usr/bin"), root / debian.LIB / NSS_WRAPPER, root)


def _on_path(path: str) -> dict[str, Path]:
    return {name: Path(found).absolute() for name in NEEDED if (found := shutil.which(name, path=path))}
