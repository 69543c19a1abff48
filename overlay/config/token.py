"""HTCondor IDTOKENS, which are secrets."""

import re
from pathlib import Path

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


def redact(text: str) -> str:
    return SECRET.sub("[token]", TOKEN.sub("[token]", text))
