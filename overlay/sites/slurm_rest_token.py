"""The token for Slurm's REST service: from a file that is read at every use, or from a command that renews it."""

import asyncio
import shlex
import time
from pathlib import Path

import jwt
from msgspec import Struct

from overlay.config.batch import RestConfig
from overlay.config.token import TOKEN, redact
from overlay.model.wording import moment, one_line
from overlay.sites.backend import Refused, SiteError
from overlay.sites.shell import LocalShell

# For a token that does not say when it ends: Slurm's default.
USUAL_LIFE_S = 1800
RENEW_AT = 0.75
RETRY_S = 30


class Token(Struct, frozen=True):
    text: str
    user: str | None
    ends_at: float | None


def token_in_file(path: Path) -> Token:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(100_000)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}. Correct the path or its permissions") from None
    return _token_in(text, str(path))


class Tokens:
    def __init__(self, config: RestConfig, timeout_s: float) -> None:
        self._config = config
        self._shell = LocalShell(timeout_s)
        self._renewing = asyncio.Lock()
        self._held: Token | None = None
        self._renew_at = 0.0

    async def get(self) -> Token:
        if path := self._config.token_file:
            token = token_in_file(path)
            if token.ends_at and token.ends_at < time.time():
                cure = "Put a new one in it, or use rest.token_command"
                raise Refused(f"the token in {path} expired at {moment(token.ends_at)}. {cure}")
            return token
        async with self._renewing:
            if self._held is None or time.time() >= self._renew_at:
                self._held = await self._renewed()
            return self._held

    def forget(self, token: Token) -> None:
        if self._held == token:
            self._held = None

    async def _renewed(self) -> Token:
        now = time.time()
        try:
            token = await self._from_command()
        except SiteError as error:
            if self._held and now < (self._held.ends_at or 0):
                self._renew_at = now + RETRY_S
                return self._held
            raise Refused(f"rest.token_command: {error}") from None
        self._renew_at = now + RENEW_AT * (token.ends_at - now if token.ends_at else USUAL_LIFE_S)
        return token

    async def _from_command(self) -> Token:
        program, *arguments = shlex.split(self._config.token_command or "")
        reply = await self._shell.run([str(Path(program).expanduser()), *arguments])
        if reply.status:
            raise Refused(one_line(redact(reply.stderr)) or f"exit status {reply.status}")
        return _token_in(reply.stdout, "its output")


def _token_in(text: str, place: str) -> Token:
    """The last one, outside comments. Its claims are only read: the site judges them."""
    found = [token for line in text.splitlines() if not line.lstrip().startswith("#") for token in TOKEN.findall(line)]
    try:
        claims = jwt.decode(found[-1] if found else "", options={"verify_signature": False})
    except jwt.PyJWTError:
        raise Refused(f"{place} holds no token. It should hold what `scontrol token` prints") from None
    user, ends_at = claims.get("sun") or claims.get("username"), claims.get("exp")
    return Token(found[-1], user if isinstance(user, str) else None, ends_at if isinstance(ends_at, int) else None)
