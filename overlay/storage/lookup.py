"""The process that asks a redirector where files are. XRootD's client can hang, so it is kept at arm's length.

It reads one question, and writes a line for each answer as it comes.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec import Struct

from overlay.storage.patterns import NOT_FOUND
from overlay.storage.urls import is_among

AT_ONCE = 16
# A folder is taken to lie where this many of its files all do.
SAMPLE = 24
LONGEST_ROUND_S = 300
SERVER_SAID = 400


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
        self._servers: set[str] = set()  # that gave no size in time

    def ask(self, path: str) -> Answer:
        from XRootD.client.flags import OpenFlags

        sites, timeout_s = self._question.sites, self._question.timeout_s
        # With the preference for names, which the bindings have no word for.
        status, found = self._redirector.locate(path, OpenFlags.NONE | 0x100, timeout=timeout_s)
        if not status.ok and status.code != SERVER_SAID:
            answer = Answer(trouble=status.message.strip())
        elif not status.ok:
            answer = Answer(path, (), 0) if status.errno == NOT_FOUND else Answer(path)
        else:
            # What is pending is on tape, or on its way.
            servers = {place.address for place in found if place.type in (0, 2)}
            held = tuple(site for site, its in sorted(sites.items()) if any(is_among(s, its) for s in servers))
            answer = Answer(path, held, None if servers & self._servers else self._size(path, servers))
        with self._lock:
            os.write(1, msgspec.json.encode(answer) + b"\n")
            if answer.trouble:
                os._exit(0)
        return answer

    def _size(self, path: str, servers: Iterable[str]) -> int | None:
        status, facts = self._redirector.stat(path, timeout=max(1, self._question.timeout_s // 4))
        if not status.ok and status.code != SERVER_SAID:
            self._servers.update(servers)
        return int(facts.size) if status.ok else None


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
