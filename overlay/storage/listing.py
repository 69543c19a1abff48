"""The process that lists what a pattern names.

XRootD's client keeps a login, and a failed one too, for up to half an hour. A notebook must be able to try again.
"""

import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase

import msgspec
from msgspec import Struct

from overlay.config.token import redact
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import one_line
from overlay.storage.urls import Url

MOST_FOLDERS = 10_000
NOT_FOUND, NOT_A_FOLDER = 3011, 3015
PARTIAL = 4


class Asked(Struct):
    url: Url
    timeout_s: int
    most_files: int


class Listing(Struct):
    urls: tuple[str, ...] = ()
    bad_input: str = ""
    failure: str = ""


class _Lister:
    def __init__(self, url: Url, timeout_s: int) -> None:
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
            raise Failure(f"{place}: cannot be listed: {cause}. Check the address, and your token")
        entries = {entry.name: bool(entry.statinfo.flags & StatInfoFlags.IS_DIR) for entry in listing or ()}
        return self._listed.setdefault(folder, entries)


def _listing(asked: Asked) -> Listing:
    url, found = asked.url, set()
    try:
        for path in _Lister(url, asked.timeout_s).matching("", [part for part in url.path.split("/") if part]):
            found.add(f"{url.origin}/{path}")
            if len(found) > asked.most_files:
                raise BadInput(f"{url.origin}/{url.path}: more than {asked.most_files:,} files match. Narrow it")
    except BadInput as error:
        return Listing(bad_input=str(error))
    except Failure as error:
        return Listing(failure=str(error))
    return Listing(tuple(sorted(found)))


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_listing(msgspec.json.decode(sys.stdin.buffer.read(), type=Asked))))
    sys.stdout.flush()
    os._exit(0)  # the client's own farewell can take seconds
