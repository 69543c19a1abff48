"""`root://` URLs, and the names of servers."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from overlay.config.data import USUAL_PORT

# HTCondor lets a job name its token before the scheme: `atlas+root://`.
_URL = re.compile(
    r"((?:[\w.-]+\+)?roots?://(?:[^@/\s]*@)?(\w[\w.-]*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?)/+(.*)", re.A | re.I
)


class Url(NamedTuple):
    origin: str  # all before the path, as written
    server: str  # HOST:PORT, in lower case
    path: str  # with one leading slash


def parse(text: str) -> Url | None:
    if not (match := _URL.fullmatch(text)):
        return None
    return Url(match[1], f"{match[2].lower()}:{int(match[3] or USUAL_PORT)}", f"/{match[4]}")


def files_in(transfer_input: str) -> tuple[tuple[str, str], ...]:
    """The server and path of each URL in a job's list of inputs. What follows a `?` may be a token, and is dropped."""
    urls = (parse(name.strip().partition("?")[0]) for name in transfer_input.split(","))
    return tuple((url.server, url.path) for url in urls if url)


def address(server: str) -> str:
    """HOST:PORT, as the configuration or XRootD gives it. XRootD writes an IPv4 address like `[::10.0.0.1]`."""
    return re.sub(r"^\[::(?:ffff:)?([0-9.]{7,})\]", r"\1", server.lower().rpartition("://")[2])


def is_among(server: str, patterns: Iterable[str]) -> bool:
    """A pattern without a port takes any."""
    with_port = address(server).replace("[", "<")
    names = with_port, with_port.rpartition(":")[0]
    return any(fnmatchcase(name, address(pattern).replace("[", "<")) for pattern in patterns for name in names)
