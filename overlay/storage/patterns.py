"""From a `root://` pattern to the files that it names, with the caller's own credentials."""

import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec

from overlay.config.token import read_key, redact
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import one_line
from overlay.storage.listing import Asked, Listing
from overlay.storage.urls import parse

MOST_FILES = 100_000


def is_remote(text: str) -> bool:
    return re.match(r"\s*([\w.-]+\+)?roots?://", text, re.IGNORECASE) is not None


def expand(pattern: str, *, token_file: str | os.PathLike[str] | None = None, timeout_s: int = 60) -> list[str]:
    """The URLs, sorted; none if nothing matches. `*`, `?`, `[...]` and `**` are as in `glob`. It blocks.

    A URL with no wildcard is returned as it is. Raises BadInput, or Failure if the storage cannot be listed in full.
    """
    if (url := parse(pattern := pattern.strip())) is None or not pattern.isprintable():
        raise BadInput(f"{redact(one_line(pattern))}: not a pattern. Write it like root://host//folder/*.fits")
    if re.search(r"\?[\w.]+=", url.path):
        raise BadInput(f"{url.origin}: a pattern takes no ?key=value. Put a token in the file BEARER_TOKEN_FILE names")
    if not re.search(r"[*?[]", url.path):
        return [pattern]
    # By default, XRootD tries a server that is down for ten minutes.
    env = {"XRD_CONNECTIONRETRY": "1", **os.environ}
    try:
        env |= {"BEARER_TOKEN": read_key(Path(token_file).expanduser())} if token_file else {}
    except ValueError as error:
        raise BadInput(f"token: {error}") from None
    command, asked = [sys.executable, "-P", "-m", "overlay.storage.listing"], Asked(url, timeout_s, MOST_FILES)
    done = subprocess.run(command, input=msgspec.json.encode(asked), capture_output=True, env=env)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise Failure(f"{pattern}: cannot be listed: {redact(one_line(cause))}")
    listing = msgspec.json.decode(done.stdout, type=Listing)
    if listing.bad_input or listing.failure:
        raise BadInput(listing.bad_input) if listing.bad_input else Failure(listing.failure)
    return list(listing.urls)
