"""Where the state is kept, for how long, and who else is told of it."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct, field

from overlay.config.reader import Keys
from overlay.config.values import Duration, Endpoint, Folder, Identifier, Line, Section

POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
LEAST_LEASE_S, LEAST_KEEP_S = 5, 86400
LONGEST_META = 256


class PostgresConfig(Section, frozen=True, kw_only=True):
    password_file: Path | None = None
    dir: Folder | None = None
    lease_s: Duration = field(default=15, name="lease")


class AuditorConfig(Section, frozen=True, kw_only=True):
    url: Endpoint
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    meta: dict[Identifier, Line] = field(default_factory=dict)


class AccountingConfig(Section, frozen=True, kw_only=True):
    keep_s: Duration = field(default=90 * 86400, name="keep")
    auditor: AuditorConfig | None = None


class Postgres(Struct, frozen=True):
    url: str  # as libpq takes it, and without a password
    password_file: Path | None = None

    def __str__(self) -> str:
        return self.url


def postgres_of(state: str | None, config: PostgresConfig | None) -> Postgres | None:
    if not (state and (scheme := POSTGRES.match(state))):
        return None
    return Postgres(f"postgresql://{state[scheme.end() :]}", config.password_file if config else None)


def state_problems(
    state: str | None, postgres: PostgresConfig | None, accounting: AccountingConfig
) -> Iterator[tuple[Keys, str]]:
    """No message repeats the URL, which may hold a password."""
    if (database := postgres_of(state, postgres)) is None:
        if postgres:
            yield ("postgres",), "`state` is not a PostgreSQL database. Remove this, or give a postgresql:// URL there"
    elif re.search(r"://[^@]*:.*@|password\s*=", unquote(database.url), re.IGNORECASE):
        yield ("state",), "this holds a password, which messages would show. Put it in postgres.password_file"
    elif re.search(r"\s", database.url):
        yield ("state",), "a URL has no blanks. Write each as %20"
    if postgres and postgres.lease_s < LEAST_LEASE_S:
        yield ("postgres", "lease"), f"a busy daemon would lose so short a lease. Give at least {LEAST_LEASE_S}s"
    if accounting.keep_s < LEAST_KEEP_S:
        yield ("accounting", "keep"), "jobs' histories would come too late to be counted. Give at least 1d"
    if auditor := accounting.auditor:
        here = ("accounting", "auditor")
        if auditor.key_file and not auditor.cert_file:
            yield (*here, "key_file"), "a key goes with a certificate. Add cert_file"
        if (auditor.ca_file or auditor.cert_file) and not auditor.url.startswith("https"):
            yield (*here, "url"), "certificates are given, but this is plain HTTP. Start it with https://"
        for key, value in auditor.meta.items():
            if not value.strip() or max(len(key), len(value)) > LONGEST_META:
                yield (*here, "meta", key), f"AUDITOR would refuse this. Give 1 to {LONGEST_META} characters"
