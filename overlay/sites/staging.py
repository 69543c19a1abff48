"""What the daemon does for workers that have no route out: it brings them HTCondor, and looks up the collector."""

import asyncio
import hashlib
import logging
import re
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from overlay.config.design import Design
from overlay.config.drone import Tarball
from overlay.config.schema import SiteConfig
from overlay.config.token import redact
from overlay.sites.backend import Place, Refused, SiteError
from overlay.sites.ssh import is_bare, open_shell

log = logging.getLogger(__name__)

# Each is one command, so a slow link needs no longer `timeout`.
PART_BYTES = 4 * 2**20
MOST_BYTES = 4 * 2**30
# Then we look again, as sites purge old files.
TRUSTED_S = 600
ON_THE_LOGIN_NODE = ("slurm", "pbs", "pyslurm", "local")
# site-configs/ssh/overlay-only knows these by their text.
_ENTER = 'cd && umask 077 && mkdir -p -- "$0" && cd -- "$0" && '
LOOK = _ENTER + 'find . -maxdepth 1 -name "condor-*.part" -mmin +60 -delete; pwd; sha256sum "condor-$1.tar"'
APPEND = _ENTER + 'cat >>"condor-$1.part"'
FINISH = _ENTER + 'echo "$2  condor-$1.part" | sha256sum -c && mv -f "condor-$1.part" "condor-$2.tar"'
DISCARD = _ENTER + 'rm -f "condor-$1.part"'


def can_stage(site: SiteConfig) -> bool:
    return not is_bare(site) if site.ssh else site.backend in ON_THE_LOGIN_NODE


class Stager:
    """It has a shell of its own, so that an upload delays no survey, and no back end need know of it."""

    def __init__(self, place: Place, when_ready: Callable[[], None] = lambda: None) -> None:
        self._place = place
        self._when_ready = when_ready
        self._shell = open_shell(place)
        self._work_dir = (place.config.work_dir or ".overlay").removeprefix("~/")
        self._one_at_a_time = asyncio.Lock()
        self._tasks: dict[tuple[Tarball | None, str | None], asyncio.Task[tuple[Design, float]]] = {}

    def ready(self, design: Design) -> Design | None:
        """Like `prepared`, without waiting: None while the work goes on."""
        tarball = design.condor_tarball if design.condor_tarball and design.condor_tarball.is_staged else None
        if design.command or not (tarball or design.relay):
            return design
        key = tarball, design.collector if design.relay else None
        if (task := self._tasks.get(key)) is None:
            self._tasks[key] = task = asyncio.create_task(self._timed(design))
            # Asking for the exception keeps asyncio from logging one that no drone came back for.
            task.add_done_callback(lambda done: (done.cancelled() or done.exception(), self._when_ready()))
        if not task.done():
            return None
        found, at = self._tasks.pop(key).result()
        if time.monotonic() - at > TRUSTED_S:
            return self.ready(design)
        self._tasks[key] = task
        return replace(design, staged_at=found.staged_at, collector=(found if design.relay else design).collector)

    async def prepared(self, design: Design) -> Design:
        """The design from which to make a drone's script. Raises `Refused`."""
        if design.relay:
            design = replace(design, collector=await _by_number(design.collector))
        if (tarball := design.condor_tarball) and tarball.is_staged and not design.command:
            try:
                async with self._one_at_a_time:
                    return replace(design, staged_at=await self._stage(tarball))
            except (SiteError, OSError, ValueError) as error:
                raise Refused(f"cannot stage HTCondor: {redact(str(error))}") from None
        return design

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._shell.close()

    async def _timed(self, design: Design) -> tuple[Design, float]:
        return await self.prepared(design), time.monotonic()

    async def _stage(self, tarball: Tarball) -> str:
        checksum = tarball.sha256.lower()
        reply = await self._shell.run(["sh", "-c", LOOK, self._work_dir, checksum])
        folder, _, found = reply.stdout.partition("\n")
        if not folder.startswith("/"):
            raise ValueError(f"{reply.complaint}. Check work_dir")
        if not found.startswith(checksum):
            source = await _local_copy(tarball, self._place.state_dir / "tarballs", self._place.config.timeout_s)
            log.info("site %s: staging HTCondor, %.0f MiB", self._place.site, source.stat().st_size / 2**20)
            await self._upload(source, checksum)
        return f"{folder}/condor-{checksum}.tar"

    async def _upload(self, source: Path, checksum: str) -> None:
        """It gets its name once the site has found its checksum right, so a drone never sees half of it."""
        draft = secrets.token_hex(8)
        try:
            with source.open("rb") as file:
                while part := await asyncio.to_thread(file.read, PART_BYTES):
                    await self._step(APPEND, draft, stdin=part)
            await self._step(FINISH, draft, checksum)
        except SiteError:
            with suppress(SiteError):
                await self._step(DISCARD, draft)
            raise

    async def _step(self, code: str, *arguments: str, stdin: bytes = b"") -> None:
        if (reply := await self._shell.run(["sh", "-c", code, self._work_dir, *arguments], stdin)).status:
            raise SiteError(f"{reply.complaint}. Check the room and the quota in work_dir")


def check_tarball(path: Path, checksum: str, origin: object) -> None:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != checksum.lower():
        raise ValueError(f"{origin} has the checksum {found}. Fetch it again, or correct condor_tarball.sha256")


async def _local_copy(tarball: Tarball, cache: Path, timeout_s: float) -> Path:
    url = urlsplit(tarball.url or "")
    if url.scheme in ("http", "https"):
        if not (path := cache / tarball.sha256.lower()).exists():
            cache.mkdir(parents=True, exist_ok=True)
            await _download(tarball, path, timeout_s)
    else:
        path = tarball.file or Path(unquote(url.path))
    await asyncio.to_thread(check_tarball, path, tarball.sha256, path)
    return path


async def _download(tarball: Tarball, path: Path, timeout_s: float) -> None:
    import aiohttp  # slow to import, and most commands fetch nothing

    origin = redact(str(tarball.url).partition("?")[0])
    timeout = aiohttp.ClientTimeout(total=3600, connect=timeout_s, sock_read=timeout_s)
    # The checksum is that of the file as it lies on the server.
    plain = {"Accept-Encoding": "identity"}
    with NamedTemporaryFile(dir=path.parent) as draft:
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True, auto_decompress=False, headers=plain) as session,
                session.get(str(tarball.url)) as response,
            ):
                if response.status != 200:
                    raise ValueError(f"{origin} answers with status {response.status}. Correct condor_tarball.url")
                async for data in response.content.iter_chunked(2**20):
                    if max(response.content_length or 0, draft.tell() + len(data)) > MOST_BYTES:
                        raise ValueError(f"{origin} is larger than {MOST_BYTES >> 30} GiB. Correct condor_tarball.url")
                    await asyncio.to_thread(draft.write, data)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = re.sub(r"\?\S*", "", str(error)) or "no answer in time"
            raise ValueError(f"cannot download {origin}: {cause}") from None
        draft.flush()
        await asyncio.to_thread(check_tarball, Path(draft.name), tarball.sha256, origin)
        with suppress(FileExistsError):  # another site was quicker
            path.hardlink_to(draft.name)


async def _by_number(collectors: str) -> str:
    """Behind a relay, names from outside are seldom known. One collector of several is enough."""
    numbered, cause = [], "It has only an IPv6 address"
    for address in re.split(r"[,\s]+", collectors):
        if (host := re.split(r"[:?]", address)[0]).startswith("["):
            continue
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, None, family=socket.AF_INET)
            numbered.append(f"{min(entry[4][0] for entry in found)}{address.removeprefix(host)}")
        except (OSError, UnicodeError) as error:
            cause = f"{address}: {error}"
    if not numbered:
        raise Refused(f"a drone behind a relay needs the collector's IPv4 address. {cause}")
    return ", ".join(numbered)
