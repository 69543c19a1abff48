"""Slurm's REST service, which a lab starts only when asked."""

import os
import shutil

from overlay.lab.errors import LabError
from overlay.lab.host import Daemon, Host, listening


def start_slurmrestd(host: Host) -> str:
    """Return its URL. slurmctld is restarted, because it reads the key for tokens only when it starts."""
    folder = host.programs.paths["slurmctld"].parent
    if not (program := shutil.which("slurmrestd", path=folder)):
        raise LabError(f"{folder} has no slurmrestd. On Debian 13: apt-get install slurmrestd slurm-wlm-jwt-plugin")
    key = host.write("slurm/jwt.key", os.urandom(32), 0o600, admin=True)
    with (host.dir / "slurm/slurm.conf").open("a") as config:
        config.write(f"AuthAltTypes=auth/jwt\nAuthAltParameters=jwt_key={key}\n")
    port = host.port()
    # Without root, the lab has one account for Slurm and its users, and may not unshare anything.
    env = {
        "SLURM_JWT": "daemon",
        "SLURMRESTD_SECURITY": "disable_user_check,disable_unshare_sysv,disable_unshare_files",
    }
    argv = [program, "-a", "rest_auth/jwt", "-s", "slurmctld", f"127.0.0.1:{port}"]
    host.daemons["slurmrestd"] = Daemon(argv, lambda: listening(port), env)
    host.stop("slurmctld")
    host.start("slurmctld", "slurmrestd")
    return f"http://127.0.0.1:{port}"
