"""One login, which never repeats a rejected one or a code."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from pathlib import Path
from socket import gaierror
from tempfile import TemporaryDirectory

import asyncssh

from overlay.model.backoff import Backoff
from overlay.model.wording import moment, one_line
from overlay.sites.backend import Refused
from overlay.sites.ssh_account import Account, held_account
from overlay.sites.ssh_credentials import Credentials, gather
from overlay.sites.ssh_routes import Hop


class Unreachable(Refused):
    """No credentials were judged, so another login node may be tried."""


class _Client(asyncssh.SSHClient):
    """Gives one code to one prompt. A second would be a second failure on the account."""

    def __init__(self, credentials: Credentials, account: Account) -> None:
        self.prompt: str | None = None
        self.answered = False
        self._credentials, self._account = credentials, account

    def kbdint_auth_requested(self) -> str | None:
        return "" if self._credentials.totp and self.prompt is None else None

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        totp, mark = self._credentials.totp, self._credentials.totp_mark
        if not prompts:
            return []
        self.prompt = " ".join(text for text, _ in prompts)
        if self.answered or len(prompts) > 1 or not totp or not mark:
            return None
        step, self.answered = int(time.time() // totp.interval), True
        self._account.spend_code(mark, (step + 1) * totp.interval)
        return [totp.generate_otp(step)]


async def log_in(
    hop: Hop, peers: Sequence[Hop], tunnel: asyncssh.SSHClientConnection | None, state_dir: Path, timeout_s: float
) -> asyncssh.SSHClientConnection:
    """`peers` are all hosts that have this account, itself included."""
    place = f"ssh to {hop}"
    try:
        async with _agent(hop) as agent:
            credentials = await gather(hop, agent)
            marks = await asyncio.to_thread(_marks, peers)
            async with _account(state_dir, marks, credentials) as account:
                if pause := account.pause(credentials.digest):
                    raise Refused(_paused(pause))
                if credentials.totp and (mark := credentials.totp_mark):
                    await _wait_for_a_new_code(account.coded_until(mark), credentials.totp.interval)
                return await _connect(hop, tunnel, credentials, account, timeout_s)
    except (OSError, ValueError) as error:
        raise Refused(f"{place}: {error}") from None


async def _connect(
    hop: Hop, tunnel: asyncssh.SSHClientConnection | None, credentials: Credentials, account: Account, timeout_s: float
) -> asyncssh.SSHClientConnection:
    place, client = f"ssh to {hop}", _Client(credentials, account)
    try:
        connection = await asyncssh.connect(
            hop.host,
            hop.port,
            tunnel=tunnel or (),
            proxy_command=["/bin/sh", "-c", f"exec {hop.proxy_command}"] if hop.proxy_command else (),
            username=hop.user,
            client_factory=lambda: client,
            client_keys=credentials.keys or None,
            agent_path=None,
            known_hosts=[str(path) for path in hop.known_hosts],
            host_key_alias=hop.host_key_alias,
            config=None,
            connect_timeout=timeout_s,
            keepalive_interval=30,
        )
    except asyncssh.HostKeyNotVerifiable:
        cause = f"its host key is not in {hop.known_hosts[0]}, or has changed"
        raise Unreachable(f"{place}: {cause}. Ask the site for its key, and add it") from None
    except (OSError, ValueError, asyncssh.Error) as error:
        cause = str(error) or f"no answer in {timeout_s:g}s"
        # At its MaxAuthTries a server may just hang up. After a code, it may also reset the connection or fall silent.
        denied = isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in cause.lower()
        if not (denied or client.answered):
            alias = ". If it is an alias, set ssh.config_file" if isinstance(error, gaierror) else ""
            raise Unreachable(f"{place}: {cause}{alias}") from None
        if client.prompt is None and not credentials.keys:
            cure = "There was no key to offer. Set ssh.key_file, or ssh.agent to an agent that holds one"
        elif client.prompt is None:
            cure = "Check ssh.user, ssh.key_file and any certificate, and ssh.totp_file if the site asks for a code"
        else:
            cure = f'It asked "{one_line(client.prompt, 80)}". Check ssh.totp_file and this machine\'s clock'
        account.reject(credentials.digest, f"{place}: the login was refused. {cure}")
        pause = account.pause(credentials.digest)
        raise Refused(_paused(pause) if pause else f"{place}: the login was refused") from None
    try:
        account.accept(credentials.digest)
    except OSError:
        connection.abort()
        raise
    return connection


def _paused(pause: Backoff) -> str:
    # Short, as a site's trouble is cut to one line.
    return f"{pause.cause}. Next try: with new credentials, on a reload, or at {moment(pause.until)}"


async def _wait_for_a_new_code(used_until: float, step_s: int) -> None:
    if used_until - time.time() > 2 * step_s:
        raise ValueError(f"the clock has gone back, and all codes until {moment(used_until)} count as used")
    # One that is about to end may be over when it arrives.
    while (now := time.time()) < used_until or now % step_s > 0.9 * step_s:
        await asyncio.sleep(step_s - now % step_s)


def _marks(peers: Sequence[Hop]) -> list[str]:
    """Login nodes of one centre often share a host key, which shows that two names lead to one account."""
    marks = [f"{hop.user} at {str(hop).lower()}" for hop in peers]
    for hop in peers:
        if files := [str(path) for path in hop.known_hosts if path.is_file()]:
            port = None if hop.port == 22 else hop.port
            keys = asyncssh.match_known_hosts(files, hop.host_key_alias or hop.host, "", port)[0]
            marks += [f"{hop.user} with {key.get_fingerprint()}" for key in keys]
    return marks


@asynccontextmanager
async def _account(state_dir: Path, marks: list[str], credentials: Credentials) -> AsyncIterator[Account]:
    marks = [*marks, *filter(None, [credentials.totp_mark])]
    async with AsyncExitStack() as stack:
        try:
            account = await stack.enter_async_context(held_account(state_dir, marks))
        except OSError as error:
            if credentials.totp:
                raise ValueError(f"used codes cannot be noted: {error}. Run this as the daemon's account") from None
            # `overlay check --connect` from an account that cannot write beside the state.
            account = await stack.enter_async_context(held_account(Path(_makeshift().name), marks))
        yield account


@cache
def _makeshift() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="overlay-")


@asynccontextmanager
async def _agent(hop: Hop) -> AsyncIterator[asyncssh.SSHAgentClient | None]:
    agent = asyncssh.SSHAgentClient(str(Path(hop.agent).expanduser())) if hop.agent else None
    try:
        yield agent
    finally:
        if agent:
            agent.close()
