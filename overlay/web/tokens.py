"""From a bearer token to a caller: the JWTs of configured issuers, and those that the daemon makes itself."""

import asyncio
import os
import re
import secrets
import time
from pathlib import Path
from typing import Any

import jwt
import msgspec
from msgspec import Struct, field

from overlay.config.web import OWNER, Holders, IssuerConfig
from overlay.daemon.live import Live
from overlay.files.writing import write_whole
from overlay.model.wording import one_line
from overlay.setup import Setup
from overlay.web.issuers import ALGORITHMS, Issuer
from overlay.web.route import Caller, Refusal, Role

OWN_ISSUER = "overlay"  # no configured issuer can be called so: those are URLs
ANY_AUDIENCE = "https://wlcg.cern.ch/jwt/v1/any", "ANY"
SKEW_S = 60
KEY_BYTES = 32
COMPLAINTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "The token has expired. Get a new one.",
    jwt.ImmatureSignatureError: "The token is not valid yet. Check the clocks.",
    jwt.InvalidAudienceError: "The token is meant for another audience. Get one for this service.",
    jwt.InvalidAlgorithmError: f"The token is not signed as its key demands, with {' or '.join(ALGORITHMS)}.",
    jwt.InvalidSignatureError: "The token's signature is wrong, or it was revoked. Get a new one.",
}


class _Claims(Struct, kw_only=True):
    sub: str
    aud: str | list[str]
    exp: float
    scope: str = ""
    groups: list[str] = field(default_factory=list, name="wlcg.groups")
    wlcg: str = field(default="", name="wlcg.ver")
    ver: str = ""


class Tokens:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._issuers: dict[str, Issuer] = {}
        self._key_file = Path(f"{live.setup.state_file.resolve()}.key")
        self._key = _read_key(self._key_file)
        self._making_key = asyncio.Lock()
        live.on_setup.append(self._reread)

    async def verify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Refusal(401, 'No token. Send one as "Authorization: Bearer TOKEN". An admin can make one for you.')
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            if (url := unverified["payload"].get("iss")) == OWN_ISSUER:
                return self._own(token)
            if (issuer := self._issuer(url)) is None:
                raise Refusal(401, "The token's issuer is not among web.issuers. Get a token from one that is.")
            if unverified["header"].get("alg") not in ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            key = await issuer.key(str(unverified["header"].get("kid")))
            claims = jwt.decode(
                token,
                key.key,
                [key.algorithm_name],
                audience=(*issuer.config.audience, *ANY_AUDIENCE),
                leeway=SKEW_S,
                options={"require": ["sub", "aud", "exp"]},
            )
            # The leeway is for an issuer whose clock is ahead. A token gets no time beyond its end.
            if (known := msgspec.convert(claims, _Claims)).exp <= time.time():
                raise jwt.ExpiredSignatureError
            return _caller(issuer, known, claims)
        except jwt.MissingRequiredClaimError as error:
            raise Refusal(401, f'The token lacks the claim "{error.claim}".') from None
        except (jwt.PyJWTError, msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Refusal(401, COMPLAINTS.get(type(error), "The token is not a well-formed JWT.")) from None

    async def make(self, owner: str | None, *, admin: bool, expires_at: int) -> tuple[str, str]:
        """The token, and the id under which the log knows its bearer."""
        async with self._making_key:
            self._key = self._key or await asyncio.to_thread(_new_key, self._key_file)
        serial = secrets.token_hex(4)
        claims = {"iss": OWN_ISSUER, "aud": self._live.setup.config.name, "exp": expires_at, "jti": serial}
        return jwt.encode(claims | {"owner": owner, "admin": admin}, self._key, "HS256"), serial

    async def revoke(self) -> None:
        async with self._making_key:
            self._key = await asyncio.to_thread(_new_key, self._key_file)

    async def close(self) -> None:
        for issuer in self._issuers.values():
            issuer.close()

    async def _reread(self, _: Setup) -> None:
        """The daemon that was active before may have made or replaced it."""
        async with self._making_key:
            self._key = await asyncio.to_thread(_read_key, self._key_file)

    def _own(self, token: str) -> Caller:
        if self._key is None:
            raise jwt.InvalidSignatureError
        claims = jwt.decode(token, self._key, ["HS256"], audience=self._live.setup.config.name)
        role, owner = Role.ADMIN if claims["admin"] else Role.USER, claims["owner"]
        name = f"{owner or 'an admin'} with token {claims['jti']}"
        return Caller(name=name, role=role, owner=owner, expires_at=claims["exp"])

    def _issuer(self, url: object) -> Issuer | None:
        """A reload keeps the keys of an issuer that stays, as it may be down just then."""
        web = self._live.setup.config.web
        for name, config in web.issuers.items() if web and isinstance(url, str) else ():
            if (key := config.url.rstrip("/")) == str(url).rstrip("/"):
                if key not in self._issuers or self._issuers[key].config.ca_file != config.ca_file:
                    self._issuers[key] = Issuer(name, config)
                issuer = self._issuers[key]
                issuer.name, issuer.config = name, config
                return issuer
        return None


def _caller(issuer: Issuer, known: _Claims, claims: dict[str, Any]) -> Caller:
    if not re.fullmatch(r"(1\.[0-9]+)?", known.wlcg) or not re.fullmatch(r"(scitoken:[12]\.[0-9]+)?", known.ver):
        raise Refusal(401, "The token is of an unknown version. WLCG 1.x and SciTokens 1 and 2 are understood.")
    config = issuer.config
    if not (is_admin := _is_among(config.admins, known)) and not _is_among(config.users, known):
        raise Refusal(403, "The token is valid, but none of its scopes and groups gives a role here. Ask the admin.")
    # Every service that is shown a token for any audience could replay it here.
    is_for_us = not set(config.audience).isdisjoint([known.aud] if isinstance(known.aud, str) else known.aud)
    return Caller(
        name=f'"{one_line(known.sub, 255)}" of {issuer.name}',
        role=Role.ADMIN if is_admin and is_for_us else Role.USER,
        owner=_owner(config, known.sub, claims),
        expires_at=known.exp,
    )


def _is_among(holders: Holders, known: _Claims) -> bool:
    """A subgroup does not stand for its parent, nor the other way round."""
    return (
        known.sub in holders.subjects
        or not set(holders.groups).isdisjoint(known.groups)
        or not set(holders.scopes).isdisjoint(known.scope.split(" "))
    )


def _owner(config: IssuerConfig, subject: str, claims: dict[str, Any]) -> str | None:
    owner = config.owners.get(subject) or (claims.get(config.owner_claim) if config.owner_claim else None)
    return owner if isinstance(owner, str) and re.fullmatch(OWNER, owner, re.ASCII) else None


def _read_key(path: Path) -> bytes | None:
    """One that others could have read or written is not used."""
    try:
        with path.open("rb") as file:
            key, about = file.read(KEY_BYTES + 1), os.fstat(file.fileno())
    except OSError:
        return None
    return key if len(key) == KEY_BYTES and about.st_uid == os.geteuid() and not about.st_mode & 0o077 else None


def _new_key(path: Path) -> bytes:
    key = secrets.token_bytes(KEY_BYTES)
    try:
        write_whole(path, key, 0o600)
    except OSError as error:
        raise Refusal(503, f"Cannot write {path}: {error.strerror}. Check the disk and the permissions.") from None
    return key
