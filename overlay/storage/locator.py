"""Which sites hold the files that waiting jobs read. No call waits for a redirector for longer than it is told to."""

import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from overlay.config.token import read_key, redact
from overlay.model.backoff import Backoff, back_off
from overlay.model.data import Federation, Inputs
from overlay.model.wording import one_line, span
from overlay.storage.lookup import SAMPLE, Answer, Question
from overlay.storage.urls import address, is_among

# Of one job, of one round of questions, and in memory.
MOST_OF_A_JOB, MOST_IN_A_ROUND, MOST_KNOWN = 32, 5000, 200_000
# While jobs wait for files of a folder that seems to lie together, so many more of them are asked for this often.
SPOT_CHECKS, SPOT_CHECK_S = 8, 60
ASSUMED_BYTES = 256 * 2**20

File = tuple[str, str]  # a server and a path


class Found(NamedTuple):
    sites: tuple[str, ...] | None
    size: float | None
    at: float = 0.0


UNKNOWN = Found(None, None)


class _Folder:
    def __init__(self) -> None:
        self.files: dict[str, Found] = {}
        self.whole: Found | None = None  # what is taken to hold for every file
        self.checked_at = 0.0

    @property
    def is_mixed(self) -> bool:
        return len({found.sites for found in self.files.values()}) > 1

    def judge(self) -> None:
        sizes = [found.size for found in self.files.values() if found.size is not None]
        self.whole = None
        if len(self.files) >= SAMPLE and not self.is_mixed:
            self.whole = Found(next(iter(self.files.values())).sites, sum(sizes) / len(sizes) if sizes else None)


class Redirector:
    """One round of questions at a time, each in a process of its own."""

    def __init__(self, url: str, federation: Federation, token_file: str) -> None:
        self.url, self._federation, self._token_file = url, federation, token_file
        self.trouble: Backoff | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self._folders: dict[str, _Folder] = {}
        self._heard_at = self._purged_at = 0.0
        self._read = 0

    def found(self, path: str) -> Found | None:
        folder = self._folders.get(path.rpartition("/")[0])
        return folder.files.get(path) or folder.whole if folder else None

    def ask(self, paths: Iterable[str], now: float) -> None:
        """The most urgent first."""
        if self.process or (self.trouble and now < self.trouble.until):
            return
        by_folder: dict[str, list[str]] = {}
        for path in paths:
            by_folder.setdefault(path.rpartition("/")[0], []).append(path)
        self._purge(by_folder, now)
        if not (folders := list(self._wanted(by_folder, now))):
            self.trouble = None
            return
        federation = self._federation
        question = Question(
            redirector=self.url, sites=federation.sites, timeout_s=federation.timeout_s, folders=folders
        )
        # It proves itself with the configured token or not at all.
        env = {key: value for key, value in os.environ.items() if not key.startswith(("NOTIFY_SOCKET", "BEARER_TOKEN"))}
        env |= {"XRD_CONNECTIONRETRY": "1", "XRD_CONNECTIONWINDOW": str(federation.timeout_s)}
        env["XrdSecPROTOCOL"] = "ztn,unix" if self._token_file else "unix"
        try:
            env |= {"BEARER_TOKEN": read_key(Path(self._token_file))} if self._token_file else {}
        except ValueError as error:
            self._fail(f"data.token_file: {error}", now)
            return
        # Files, because nobody empties a pipe between two cycles.
        self._answers = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as asked:
            asked.write(msgspec.json.encode(question))
            asked.seek(0)
            command = [sys.executable, "-P", "-m", "overlay.storage.lookup"]
            self.process = subprocess.Popen(command, stdin=asked, stdout=self._answers, env=env)
        self._heard_at, self._read = now, 0

    def collect(self, now: float) -> None:
        if self.process is None:
            return
        ended, fd = self.process.poll() is not None, self._answers.fileno()
        *lines, _ = os.pread(fd, os.fstat(fd).st_size - self._read, self._read).split(b"\n")
        self._read += sum(len(line) + 1 for line in lines)
        cause, changed = "", set()
        for answer in (msgspec.json.decode(line, type=Answer) for line in lines):
            if not (cause := cause or answer.trouble):
                changed.add(folder := self._folders.setdefault(answer.path.rpartition("/")[0], _Folder()))
                folder.files[answer.path] = Found(answer.sites, answer.size, now)
                self._heard_at = now
        for folder in changed:
            folder.judge()
        if ended and not self._read:
            cause = f"the process that asks it ended with status {self.process.returncode}"
        elif not ended and now - self._heard_at > 2 * self._federation.timeout_s:
            cause = f"no answer in {span(now - self._heard_at)}"
        if cause:
            self._fail(cause, now)
        elif changed:
            self.trouble = None
        if ended or cause:
            self.close()

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self._answers.close()
            self.process = None

    def rehearse(self) -> str | None:
        """What keeps it from answering. It blocks."""
        self.ask(["/overlay-check"], time.monotonic())
        while self.process:
            time.sleep(0.1)
            self.collect(time.monotonic())
        return self.trouble.cause if self.trouble else None

    def _fail(self, cause: str, now: float) -> None:
        first_s = self._federation.timeout_s
        self.trouble = back_off(self.trouble, redact(one_line(cause)), now, first_s=first_s, longest_s=15 * first_s)

    def _wanted(self, by_folder: dict[str, list[str]], now: float) -> Iterator[tuple[list[str], list[str]]]:
        left, old = MOST_IN_A_ROUND, now - self._federation.remember_s
        for name, paths in by_folder.items():
            folder = self._folders.setdefault(name, _Folder())
            if left <= 0 or (folder.whole and now - folder.checked_at < SPOT_CHECK_S):
                continue
            if not (due := [path for path in paths if path not in folder.files or folder.files[path].at < old]):
                continue
            # Names that follow each other would often lie together by chance.
            sample = sorted(due, key=lambda path: zlib.crc32(path.encode()))[: SPOT_CHECKS if folder.whole else SAMPLE]
            sample = due[:left] if folder.is_mixed else sample
            taken = set(sample)
            rest = [] if folder.whole else [path for path in due if path not in taken][: max(0, left - len(sample))]
            folder.checked_at, left = now, left - len(sample) - len(rest)
            yield sample, rest

    def _purge(self, by_folder: dict[str, list[str]], now: float) -> None:
        """An old answer about a file that is still wanted stands until a new one comes."""
        if now - self._purged_at < min(SPOT_CHECK_S, self._federation.remember_s):
            return
        is_full = sum(len(folder.files) for folder in self._folders.values()) > MOST_KNOWN
        self._purged_at, old = now, now if is_full else now - self._federation.remember_s
        for name, folder in list(self._folders.items()):
            wanted = set(by_folder.get(name, ()))
            folder.files = {path: found for path, found in folder.files.items() if found.at >= old or path in wanted}
            if not wanted:
                folder.judge()
                if not folder.files:
                    del self._folders[name]


class Locator:
    def __init__(self, federation: Federation, token_file: str = "") -> None:
        self.federation, self.token_file = federation, token_file
        self._redirectors = {address(url): Redirector(url, federation, token_file) for url in federation.redirectors}

    def follow(self, jobs: Iterable[Sequence[File]], patience_s: float) -> None:
        """Take in what has been answered, and ask what is not known of these jobs' files. The most urgent first."""
        wanted: dict[str, dict[str, None]] = {server: {} for server in self._redirectors}
        for files in jobs:
            for server, path in _sample(files):
                if server in wanted:
                    wanted[server][path] = None
        deadline, begun = time.monotonic() + patience_s, []
        for server, redirector in self._redirectors.items():
            redirector.collect(time.monotonic())
            if redirector.process is None:
                redirector.ask(wanted[server], time.monotonic())
                if not redirector.trouble and not all(map(redirector.found, wanted[server])):
                    begun.append(redirector)
        for redirector in begun:
            with suppress(subprocess.TimeoutExpired):
                if redirector.process:
                    redirector.process.wait(max(0.0, deadline - time.monotonic()))
            redirector.collect(time.monotonic())

    def inputs(self, files: Sequence[File], *, may_wait: bool) -> Inputs:
        size, located, sample = 0.0, True, _sample(files)
        held: dict[str, float] = {}
        for server, path in sample:
            if (redirector := self._redirectors.get(server)) is None:
                own = tuple(site for site, its in self.federation.sites.items() if is_among(server, its))
                found = Found(own or None, None)
            elif known := redirector.found(path):
                found = known
            elif may_wait and not redirector.trouble:
                return Inputs(files=len(files), located=False, awaited=True)
            else:
                found = UNKNOWN
            size += (its := max(1.0, ASSUMED_BYTES if found.size is None else found.size))
            located &= found.sites is not None
            for site in found.sites or ():
                held[site] = held.get(site, 0.0) + its
        shares = tuple((site, min(1.0, its / size)) for site, its in sorted(held.items()))
        return Inputs(files=len(files), size=size * len(files) / len(sample), held=shares, located=located)

    def troubles(self) -> dict[str, str]:
        """By redirector."""
        return {each.url: each.trouble.cause for each in self._redirectors.values() if each.trouble}

    def close(self) -> None:
        for redirector in self._redirectors.values():
            redirector.close()


def _sample(files: Sequence[File]) -> Sequence[File]:
    return files if len(files) <= MOST_OF_A_JOB else sorted(files, key=_shuffled)[:MOST_OF_A_JOB]


def _shuffled(file: File) -> int:
    return zlib.crc32(file[1].encode())
