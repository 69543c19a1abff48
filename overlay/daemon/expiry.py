"""Warnings of tokens and certificates that are about to expire."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from overlay.config.ssh import SshConfig
from overlay.config.token import read_tokens
from overlay.model.wording import moment
from overlay.setup import Setup
from overlay.sites.ssh_credentials import read_certificate
from overlay.sites.ssh_routes import routes

LONGEST_NOTICE_S = 7 * 86400
# Of its life, so that one which is renewed every hour or day is not warned of all the time.
NOTICE_SHARE = 0.2
# Of a token that does not say when it began.
USUAL_NOTICE_S = 300

Life = tuple[float | None, float]


def expiry_warning(setup: Setup, now: float) -> str | None:
    """Reads the files anew. Whoever uses one that cannot be read complains of that."""
    lives = {("token", path): _token_life(path) for path in _token_files(setup)}
    for site in setup.config.sites.values():
        lives |= {("SSH certificate", path): _certificate_life(path) for path in _certificates(site.ssh)}
    found = []
    for (kind, path), life in lives.items():
        if life is None:
            continue
        began_at, ends_at = life
        notice_s = USUAL_NOTICE_S if began_at is None else min(LONGEST_NOTICE_S, NOTICE_SHARE * (ends_at - began_at))
        # A drone needs its token until its own end.
        walltimes = (design.shape.walltime_s for design in setup.designs.values() if design.token_file == path)
        if now >= ends_at - notice_s - max(walltimes, default=0):
            found.append(f"the {kind} {path} {'expires' if now < ends_at else 'expired'} at {moment(max(0, ends_at))}")
    return f"{'; '.join(found)}. Put a new one in its place; that needs no reload" if found else None


def _token_files(setup: Setup) -> Iterator[Path]:
    """The pool's, the drones', and that of any back end's own section."""
    sections = (getattr(site, key) for site in setup.config.sites.values() for key in site.__struct_fields__)
    for holder in (setup.config.pool, *setup.designs.values(), *sections):
        if isinstance(path := getattr(holder, "token_file", None), Path):
            yield path


def _token_life(path: Path) -> Life | None:
    """Of several tokens in a file, the one that lasts longest."""
    import jwt  # slow to import

    with suppress(ValueError, TypeError, OverflowError, jwt.PyJWTError):
        tokens = [jwt.decode(token, options={"verify_signature": False}) for token in read_tokens(path).split()]
        last = max(tokens, key=lambda claims: float(claims.get("exp", math.inf)))
        return float(last["iat"]) if "iat" in last else None, float(last.get("exp", math.inf))
    return None


def _certificates(config: SshConfig | None) -> list[Path]:
    with suppress(ValueError):
        return [path for route in (routes(config) if config else ()) for hop in route for path in hop.certificates]
    return []


def _certificate_life(path: Path) -> Life | None:
    with suppress(OSError, ValueError, KeyError):
        # asyncssh has no public name for these.
        fields = vars(read_certificate(path))
        return fields["_valid_after"] or path.stat().st_mtime, fields["_valid_before"]
    return None
