"""Commands on a login node, over one SSH connection that is kept open."""

import asyncio
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import asyncssh

from overlay.config.reader import Keys
from overlay.config.ssh import SshConfig, SshHost
from overlay.sites.backend import Refused, Unsure
from overlay.sites.shell import Reply

# sshd allows 10 on one connection by default, and frees a closed one a little late.
MOST_CHANNELS = 4


class SshShell:
    def __init__(self, config: SshConfig, timeout_s: float) -> None:
        self._hops = _hops(config)
        self._timeout_s = timeout_s
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._connecting = asyncio.Lock()
        self._channels = asyncio.Semaphore(MOST_CHANNELS)

    async def run(self, words: Sequence[str], stdin: str = "") -> Reply:
        async with self._channels:
            connection = await self._connection()
            try:
                # Never tried again here: the command may be an sbatch that got through.
                async with asyncio.timeout(self._timeout_s):
                    process = await connection.create_process(shlex.join(words), errors="replace")
                    with suppress(BrokenPipeError):  # a quick command is over before it can be given its input
                        process.stdin.write(stdin)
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
        return Reply(done.exit_status, str(done.stdout), str(done.stderr))

    async def close(self) -> None:
        while self._connections:
            self._connections.pop().abort()

    async def _connection(self) -> asyncssh.SSHClientConnection:
        async with self._connecting:
            if len(self._connections) < len(self._hops) or any(hop.is_closed() for hop in self._connections):
                await self.close()
                for _, hop in self._hops:
                    self._connections.append(await self._connect(hop))
            return self._connections[-1]

    async def _connect(self, hop: SshHost) -> asyncssh.SSHClientConnection:
        known_hosts = hop.known_hosts or Path.home() / ".ssh/known_hosts"
        place = f"ssh to {hop.host}:{hop.port}"
        try:
            return await asyncssh.connect(
                hop.host,
                hop.port,
                tunnel=self._connections[-1] if self._connections else (),
                username=hop.user or (),
                client_keys=[hop.key_file] if hop.key_file else (),
                known_hosts=str(known_hosts),
                config=None,
                connect_timeout=self._timeout_s,
                keepalive_interval=30,
            )
        except asyncssh.HostKeyNotVerifiable:
            cure = "Ask the site for its key, and add it"
            raise Refused(f"{place}: its host key is not in {known_hosts}, or has changed. {cure}") from None
        except asyncssh.PermissionDenied:
            raise Refused(f"{place}: the login was refused. Check ssh.user and ssh.key_file") from None
        except (OSError, ValueError, asyncssh.Error) as error:
            raise Refused(f"{place}: {str(error) or f'no answer in {self._timeout_s:g}s'}") from None


def ssh_problems(config: SshConfig) -> Iterator[tuple[Keys, str]]:
    for keys, hop in _hops(config):
        try:
            if hop.key_file:
                asyncssh.read_private_key(hop.key_file)
        except (OSError, ValueError) as error:
            yield (*keys, "key_file"), f"{error}. Name a private key without a passphrase, or use an SSH agent"


def _hops(config: SshConfig) -> list[tuple[Keys, SshHost]]:
    """A jump host shares the user, key and known hosts of the login node unless it has its own."""
    if (jump := config.jump) is None:
        return [(("ssh",), config)]
    first = SshHost(
        host=jump.host,
        port=jump.port,
        user=jump.user or config.user,
        key_file=jump.key_file or config.key_file,
        known_hosts=jump.known_hosts or config.known_hosts,
    )
    return [(("ssh", "jump") if jump.key_file else ("ssh",), first), (("ssh",), config)]
