"""The process that asks a redirector where files are. XRootD's client can hang, so it is kept at arm's length.

It reads one question, and writes a line for each answer as it comes.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from msgspec import Struct

from overlay.storage.listing import NOT_FOUND
from overlay.storage.urls import address, is_among

# A redirector answers for a file that is new to it only after its servers have had time to, 5 s by default.
AT_ONCE = 128
# A folder is taken to lie where this many of its files all do.
SAMPLE = 24
LONGEST_ROUND_S = 300
SERVER_SAID = 400
# The other types of a place are pending: the file is on tape, or on its way.
REDIRECTOR, SERVER = 0, 2
PREFER_NAMES = 0x100  # the bindings have no word for it


class Question(Struct, kw_only=True):
    redirector: str
    sites: dict[str, tuple[str, ...]]  # the servers of each
    timeout_s: int
    # By folder: the paths that are surely wanted, and those that are wanted unless these turn out to lie together.
    folders: list[tuple[list[str], list[str]]]


class Answer(Struct, frozen=True, gc=False):
    path: str = ""
    sites: tuple[str, ...] | None = None  # None if the redirector does not say
    size: int | None = None
    trouble: str = ""  # with the redirector itself; nothing follows


class _Asker:
    def __init__(self, question: Question) -> None:
        from XRootD import client

        self._question, self._lock = question, threading.Lock()
        self._redirector = client.FileSystem(question.redirector)
        self._sites = {site: [*its, *_by_number(its)] for site, its in sorted(question.sites.items())}
        self._servers: set[str] = set()  # that gave no size in time

    def ask(self, path: str) -> Answer:
        status, found = self._redirector.locate(path, PREFER_NAMES, timeout=self._question.timeout_s)
        if not status.ok and status.code != SERVER_SAID:
            answer = Answer(trouble=status.message.strip())
        elif not status.ok:
            answer = Answer(path, (), 0) if status.errno == NOT_FOUND else Answer(path)
        else:
            servers = {place.address for place in found if place.type in (REDIRECTOR, SERVER)}
            # A region's redirector may stand between this one and a site.
            if any(place.type == REDIRECTOR and not self._sites_of([place.address]) for place in found):
                _, below = self._redirector.deeplocate(path, PREFER_NAMES, timeout=self._question.timeout_s // 2 or 1)
                servers |= {place.address for place in below or () if place.type == SERVER}
            answer = Answer(
                path, self._sites_of(servers), None if servers & self._servers else self._size(path, servers)
            )
        with self._lock:
            os.write(1, msgspec.json.encode(answer) + b"\n")
            if answer.trouble:
                os._exit(0)
        return answer

    def _sites_of(self, servers: Collection[str]) -> tuple[str, ...]:
        return tuple(site for site, its in self._sites.items() if any(is_among(server, its) for server in servers))

    def _size(self, path: str, servers: Iterable[str]) -> int | None:
        status, facts = self._redirector.stat(path, timeout=max(1, self._question.timeout_s // 4))
        if not status.ok and status.code != SERVER_SAID:
            self._servers.update(servers)
        return int(facts.size) if status.ok else None


def _by_number(servers: Iterable[str]) -> Iterator[str]:
    """A redirector may give addresses even when it is asked for names."""
    for host, colon, port in (address(server).partition(":") for server in servers if not {"*", "["} & set(server)):
        with suppress(OSError, UnicodeError):
            for family, *_, (number, *_) in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM):
                yield f"[{number}]{colon}{port}" if family == socket.AF_INET6 else f"{number}{colon}{port}"


def main() -> None:
    signal.alarm(LONGEST_ROUND_S)
    question = msgspec.json.decode(sys.stdin.buffer.read(), type=Question)
    asker = _Asker(question)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        samples = [[threads.submit(asker.ask, path) for path in sample] for sample, _ in question.folders]
        for sample, (_, rest) in zip(samples, question.folders, strict=True):
            if len({answer.result().sites for answer in sample}) > 1:
                for path in rest:
                    threads.submit(asker.ask, path)
    os._exit(0)  # the client's own farewell can take seconds


if __name__ == "__main__":
    main()
