"""A batch script that opens its own log, for a site whose batch system cannot be told to keep it in `work_dir`."""

import shlex

from overlay.sites.backend import Place

KEPT_DAYS = 14


def work_dir(place: Place) -> str:
    """Absolute, or from the account's home."""
    return (place.config.work_dir or ".overlay").removeprefix("~/")


def with_own_log(place: Place, name: str, script: str) -> str:
    """It also removes old logs that nobody has collected."""
    folder = shlex.quote(work_dir(place))
    ours = shlex.quote(f"{place.instance}.{place.site}.*.log")
    lines = [
        "#!/bin/sh",
        'export HOME="${HOME:-$(getent passwd "$(id -u)" | cut -d: -f6)}" USER="${USER:-$(id -un)}"',
        *([] if work_dir(place).startswith("/") else ["cd || exit 1"]),
        f"(umask 077 && mkdir -p -- {folder}) && CDPATH='' cd -- {folder} || exit 1",
        f"exec >>{shlex.quote(name)}.log 2>&1",
        f"find . -maxdepth 1 -name {ours} -mtime +{KEPT_DAYS} -delete 2>/dev/null",
        script,
    ]
    return "\n".join(lines)
