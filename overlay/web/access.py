"""The routes about callers and the daemon's own tokens."""

import socket
import time
from ipaddress import ip_address
from typing import Annotated, Literal

from msgspec import Meta, Struct

from overlay.config.web import OWNER, WebConfig
from overlay.model.wording import moment
from overlay.web.route import Call, Refusal, Role, Routes
from overlay.web.tokens import Tokens

routes = Routes(Tokens)

LONGEST_S = 366 * 86400


class Me(Struct, frozen=True, kw_only=True):
    role: Literal["user", "admin"]
    owner: str | None
    expires_at: float | None


class TokenAsked(Struct, kw_only=True):
    owner: Annotated[str, Meta(pattern=f"^{OWNER}$")] | None = None
    admin: bool = False
    for_s: Annotated[int, Meta(ge=1, le=LONGEST_S)] = 12 * 3600


class Grant(Me, frozen=True, kw_only=True):
    token: str
    link: str  # the token is in its fragment, which a browser never sends


class Revoked(Struct, frozen=True):
    message: str


@routes.add("GET", "/api/v1/me", Role.USER)
async def get_me(call: Call) -> Me:
    """Whom the daemon takes the caller for."""
    caller = call.caller
    return Me(role="admin" if caller.role >= Role.ADMIN else "user", owner=caller.owner, expires_at=caller.expires_at)


@routes.add("POST", "/api/v1/tokens", Role.LOCAL, refusals={409: "The daemon listens on no port."})
async def make_token(call: Call, asked: TokenAsked) -> Grant:
    """A token for an owner or an admin, and a link that opens the dashboard with it."""
    if (web := call.live.setup.config.web) is None:
        raise Refusal(409, 'The daemon listens on no port. Add `web: {listen: "127.0.0.1:8642"}`, and reload it.')
    if not (asked.admin or asked.owner):
        raise Refusal(400, "Say for whom it is: an owner, an admin, or both.")
    expires_at = int(time.time()) + asked.for_s
    token, serial = await call.kept(Tokens).make(asked.owner, admin=asked.admin, expires_at=expires_at)
    whom = " ".join(filter(None, ("an admin" if asked.admin else "owner", asked.owner)))
    call.audit(f"made token {serial} for {whom}, until {moment(expires_at)}")
    role: Literal["user", "admin"] = "admin" if asked.admin else "user"
    return Grant(role=role, owner=asked.owner, expires_at=expires_at, token=token, link=f"{_url(web)}/#token={token}")


@routes.add("DELETE", "/api/v1/tokens", Role.LOCAL)
async def revoke_tokens(call: Call) -> Revoked:
    """Revoke every token and link that this daemon has made."""
    await call.kept(Tokens).revoke()
    call.audit("revoked all of the daemon's own tokens")
    return Revoked("Revoked every token and link that this daemon has made.")


def _url(web: WebConfig) -> str:
    if web.url:
        return web.url.rstrip("/")
    host, port = web.address
    place = f"{socket.gethostname()}:{port}" if ip_address(host).is_unspecified else web.listen
    return f"{'https' if web.tls else 'http'}://{place}"
