"""From a `root://` pattern to the files that it names, with the caller's own credentials."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from overlay.config.token import redact
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import one_line
from overlay.storage.urls import Url, parse

MOST_FILES, MOST_FOLDERS = 100_000, 10_000
NOT_FOUND, NOT_A_FOLDER = 3011, 3015
PARTIAL = 4


def is_remote(text: str) -> bool:
    return re.match(r"\s*([\w.-]+\+)?roots?://", text, re.IGNORECASE) is not None


def expand(pattern: str, *, timeout_s: int = 60) -> list[str]:
    """The URLs, sorted; none if nothing matches. `*`, `?`, `[...]` and `**` are as in `glob`. It blocks.

    A URL with no wildcard is returned as it is. Raises BadInput, or Failure if the storage cannot be listed in full.
    """
    if (url := parse(pattern := pattern.strip())) is None or not pattern.isprintable():
        raise BadInput(f"{redact(one_line(pattern))}: not a pattern. Write it like root://host//folder/*.fits")
    if re.search(r"\?[\w.]+=", url.path):
        raise BadInput(f"{url.origin}: a pattern takes no ?key=value. Put a token in the file BEARER_TOKEN_FILE names")
    if not re.search(r"[*?[]", url.path):
        return [pattern]
    found: set[str] = set()
    for path in _Lister(url, timeout_s).matching("", [part for part in url.path.split("/") if part]):
        found.add(f"{url.origin}/{path}")
        if len(found) > MOST_FILES:
            raise BadInput(f"{pattern}: more than {MOST_FILES:,} files match. Narrow the pattern")
    return sorted(found)


class _Lister:
    def __init__(self, url: Url, timeout_s: int) -> None:
        # By default, XRootD tries a server that is down for ten minutes.
        os.environ.setdefault("XRD_CONNECTIONRETRY", "1")
        from XRootD import client

        self._url, self._timeout_s = url, timeout_s
        self._server = client.FileSystem(f"{url.origin.partition('://')[0].rpartition('+')[2].lower()}://{url.server}")
        self._listed: dict[str, dict[str, bool]] = {}

    def matching(self, folder: str, parts: list[str]) -> Iterator[str]:
        part, *rest = parts
        if rest and not re.search(r"[*?[]", part):
            yield from self.matching(f"{folder}/{part}", rest)
            return
        if part == "**":
            yield from self.matching(folder, rest or ["*"])
        for name, is_folder in self._entries(folder).items():
            if fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")):
                if is_folder and (rest or part == "**"):
                    yield from self.matching(f"{folder}/{name}", parts if part == "**" else rest)
                elif not is_folder and not rest:
                    yield f"{folder}/{name}"

    def _entries(self, folder: str) -> dict[str, bool]:
        """Whether each is a folder. A redirector holds nothing, so every server that has the folder is asked."""
        from XRootD.client.flags import DirListFlags, StatInfoFlags

        if folder in self._listed:
            return self._listed[folder]
        place = f"{self._url.origin}/{folder or '/'}"
        if len(self._listed) >= MOST_FOLDERS:
            raise BadInput(f"{place}: the pattern leads through more than {MOST_FOLDERS:,} folders. Narrow it")
        flags = DirListFlags.STAT | DirListFlags.LOCATE
        status, listing = self._server.dirlist(folder or "/", flags, timeout=self._timeout_s)
        if status.ok and status.code == PARTIAL:
            raise Failure(f"{place}: a server that holds some of it does not answer, so files would be missed")
        if not status.ok and status.errno not in (NOT_FOUND, NOT_A_FOLDER):
            cause = redact(one_line(status.message))
            raise Failure(f"{place}: cannot be listed: {cause}. Check the address, and your token in BEARER_TOKEN_FILE")
        entries = {entry.name: bool(entry.statinfo.flags & StatInfoFlags.IS_DIR) for entry in listing or ()}
        return self._listed.setdefault(folder, entries)
