"""Commands on a login node, over one SSH connection that is kept open."""

import asyncio
import base64
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import asyncssh

from overlay.config.reader import Keys
from overlay.config.schema import SiteConfig
from overlay.config.ssh import SshConfig, SshHost
from overlay.sites.backend import Place, Refused, Unsure
from overlay.sites.shell import LocalShell, Reply, Shell
from overlay.sites.ssh_credentials import read_certificate, read_totp
from overlay.sites.ssh_login import Unreachable, log_in
from overlay.sites.ssh_routes import routes

log = logging.getLogger(__name__)

# sshd allows 10 on one connection by default, and frees a closed one a little late.
MOST_CHANNELS = 4
# Marks off a command's output from what a profile or a forced command prints around it.
# It is one line without a "!", for tcsh. site-configs/ssh/overlay-only knows it by its text.
FRAME = 'm() { printf "\\002overlay\\003"; }; m; m >&2; "$@"; s=$?; m; m >&2; exit $s'
MARK = "\002overlay\003"


def open_shell(place: Place) -> Shell:
    config = place.config
    return SshShell(config.ssh, config.timeout_s, place.state_dir) if config.ssh else LocalShell(config.timeout_s)


def is_bare(site: SiteConfig) -> bool:
    """The site runs the batch system's own commands, and neither a shell nor `env`."""
    return site.ssh is not None and site.ssh.commands == "bare"


class SshShell:
    def __init__(self, config: SshConfig, timeout_s: float, state_dir: Path) -> None:
        self._config = config
        self._timeout_s = timeout_s
        self._state_dir = state_dir
        self._connections: list[asyncssh.SSHClientConnection] = []  # the login node's is the last
        self._turn = 0  # whose it is among the login nodes
        self._connecting = asyncio.Lock()
        self._channels = asyncio.Semaphore(MOST_CHANNELS)

    async def run(self, words: Sequence[str], stdin: str | bytes = "") -> Reply:
        marked = self._config.commands == "marked"
        line = shlex.join(["sh", "-c", FRAME, "sh", *words] if marked else words)
        data = stdin.encode() if isinstance(stdin, str) else stdin
        if self._config.command_on_stdin:
            # printf is a part of the shell, so the input is on no command line.
            line, data = "sh", b"printf %%s '%s' | base64 -d | %s\n" % (base64.b64encode(data), line.encode())
        async with self._channels:
            connection = await self._connection()
            try:
                # Never tried again here: the command may be an sbatch that got through.
                async with asyncio.timeout(self._timeout_s):
                    process = await connection.create_process(line, encoding=None)
                    with suppress(BrokenPipeError):  # a quick command is over before it can be given its input
                        process.stdin.write(data)
                        process.stdin.write_eof()
                    done = await process.wait()
            except asyncssh.ChannelOpenError as error:
                connection.abort()
                raise Refused(f"ssh: no session: {error.reason}") from None
            except (OSError, asyncssh.Error) as error:
                connection.abort()
                raise Unsure(f"ssh: {str(error) or f'no answer in {self._timeout_s:g}s'}") from None
        if done.exit_status is None or done.exit_status < 0:
            raise Unsure("ssh: the command ended without an exit status")
        reply = Reply(done.exit_status, _text(done.stdout), _text(done.stderr))
        if marked and reply.stdout.count(MARK) < 2:
            # Taken as an answer, an empty one would say that every drone has gone.
            started = reply.status == 0 or MARK in reply.stdout + reply.stderr
            if not started and self._config.other_hosts:
                connection.abort()  # this node may be closed for maintenance
            cure = "If a forced command limits SSH_ORIGINAL_COMMAND, see ssh.commands and ssh.command_on_stdin"
            raise (Unsure if started else Refused)(
                f"ssh: the command was not run to its end: {reply.complaint}. {cure}"
            )
        return Reply(reply.status, _framed(reply.stdout), _framed(reply.stderr))

    async def close(self) -> None:
        while self._connections:
            self._connections.pop().abort()

    async def _connection(self) -> asyncssh.SSHClientConnection:
        async with self._connecting:
            if not self._connections or any(hop.is_closed() for hop in self._connections):
                await self.close()
                try:
                    await self._connect()
                except BaseException:
                    await self.close()
                    raise
            return self._connections[-1]

    async def _connect(self) -> None:
        try:
            ways = await asyncio.to_thread(routes, self._config)
        except ValueError as error:
            raise Refused(f"ssh.config_file: {error}") from None
        causes: list[str] = []
        for _ in ways:
            # Moved on first, so that a node which hangs, or which is lost later, is the last to be tried next time.
            route, self._turn = ways[self._turn % len(ways)], self._turn + 1
            try:
                for hop in route:
                    peers = [way[-1] for way in ways] if hop is route[-1] else [hop]
                    tunnel = self._connections[-1] if self._connections else None
                    self._connections.append(await log_in(hop, peers, tunnel, self._state_dir, self._timeout_s))
            except Unreachable as error:
                causes.append(str(error))
                await self.close()
            else:
                if causes:
                    log.warning("%s; using %s", "; ".join(causes), route[-1])
                return
        # In a fixed order, so that the same trouble is logged once.
        raise Refused("; ".join(sorted(set(causes))))


def _text(output: str | bytes | None) -> str:
    return output.decode(errors="replace") if isinstance(output, bytes) else output or ""


def _framed(text: str) -> str:
    return text.partition(MARK)[2].rpartition(MARK)[0] if text.count(MARK) > 1 else text


def ssh_problems(config: SshConfig) -> Iterator[tuple[Keys, str]]:
    if config.command_on_stdin and config.commands == "bare":
        yield ("ssh", "command_on_stdin"), "this sends the command sh, which `commands: bare` rules out. Keep one"
    hosts: dict[Keys, SshHost | None] = {("ssh",): config, ("ssh", "jump"): config.jump}
    for keys, host in hosts.items():
        for key, read in (("certificate_file", read_certificate), ("totp_file", read_totp)):
            try:
                if path := getattr(host, key, None):
                    read(path)
            except ValueError as error:
                yield (*keys, key), str(error)
        try:
            if host and host.key_file and not config.agent:
                asyncssh.read_private_key(host.key_file)
        except (OSError, ValueError) as error:
            yield (*keys, "key_file"), f"{error}. Name a private key without a passphrase, or set ssh.agent"
    try:
        routes(config)
    except ValueError as error:
        yield ("ssh", "config_file"), str(error)
