"""HTCondor IDTOKENS and the keys of feeds, which are secrets."""

import re
from pathlib import Path

LONGEST_KEY = 8000
TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
# Also a token that was cut short, and the credentials in a URL.
SECRET = re.compile(r"\beyJ[\w.-]{12,}|(?<=://)[^\s/]+(?=@)", re.ASCII)


def read_tokens(path: Path) -> str:
    """The tokens in a file, one a line. Read at every use, so that a renewed file needs no reload."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line.strip() for line in file.read(100_000).splitlines()]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}. Correct the path or its permissions") from None
    if not (tokens := [line for line in lines if TOKEN.fullmatch(line)]):
        raise ValueError(f"{path} holds no token. Fill it with what condor_token_create prints")
    return "\n".join(tokens)


def read_key(path: Path) -> str:
    """A feed's key or password. Likewise read at every use."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            key = file.read(100_000).strip()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}. Correct the path or its permissions") from None
    if not 0 < len(key) <= LONGEST_KEY or not key.isprintable() or "\ufffd" in key:
        raise ValueError(f"{path} holds no key. Put the key or password alone in it, on one line of UTF-8")
    return key


def redact(text: str) -> str:
    return SECRET.sub("[token]", TOKEN.sub("[token]", text))
