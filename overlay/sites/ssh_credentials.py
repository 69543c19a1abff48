"""What a login is made with. All of it is read anew for each login."""

import asyncio
import hashlib
import re
from contextlib import suppress
from pathlib import Path

import asyncssh
import pyotp
from msgspec import Struct

from overlay.config.token import read_key
from overlay.sites.ssh_routes import Hop

AGENT_TIMEOUT_S = 10
LONGEST_STEP_S = 120


class Credentials(Struct, frozen=True):
    keys: list[asyncssh.SSHKeyPair]
    totp: pyotp.TOTP | None

    @property
    def totp_mark(self) -> str | None:
        return f"totp {hashlib.sha256(self.totp.byte_secret()).hexdigest()}" if self.totp else None

    @property
    def digest(self) -> str:
        """Of their content, so that a file which is only written again gives no new try."""
        parts = [*sorted({key.public_data.hex() for key in self.keys}), str(self.totp_mark)]
        parts += [f"{self.totp.digits} {self.totp.interval} {self.totp.digest().name}"] if self.totp else []
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


async def gather(hop: Hop, agent: asyncssh.SSHAgentClient | None) -> Credentials:
    """Raises `ValueError`. Named keys go first, as a server allows only a few tries and an agent may hold many."""
    own, held = await asyncio.to_thread(_own_keys, hop), []
    if agent:
        with suppress(OSError, ValueError):  # it is away, and the files may do
            async with asyncio.timeout(AGENT_TIMEOUT_S):
                held = list(await agent.get_keys())
    named = {key.public_data for key in _public_keys(hop)} | {key.key_public_data for key in own}
    certified = [key for key in held if key.key_public_data in named]
    others = [] if hop.identities_only else [key for key in held if key.key_public_data not in named]
    # A certificate in a file may belong to a key that only the agent holds.
    for certificate in map(read_certificate, hop.certificates):
        for key in (key for key in held if key.public_data == certificate.key.public_data):
            key.set_certificate(certificate)
    keys = [*own, *certified, *others] if hop.key_files else [*certified, *others, *own]
    totp = read_totp(hop.totp_file) if hop.totp_file else None
    return Credentials(list({key.public_data: key for key in keys}.values()), totp)


def read_certificate(path: Path) -> asyncssh.SSHCertificate:
    try:
        return asyncssh.import_certificate(path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip())
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}. Name the file that the site signed, which ends in -cert.pub") from None


def read_totp(path: Path) -> pyotp.TOTP:
    """The secret as a site shows it: in base32, perhaps in groups, or as the otpauth:// address of its QR code."""
    text = read_key(path)
    # pyotp's own complaints might show the secret.
    with suppress(ValueError, TypeError):
        totp = pyotp.parse_uri(text) if "://" in text else pyotp.TOTP(re.sub(r"[\s=-]", "", text))
        if isinstance(totp, pyotp.TOTP) and len(totp.byte_secret()) >= 10 and 0 < totp.interval <= LONGEST_STEP_S:
            return totp
    raise ValueError(f"{path} holds no TOTP secret. Put in it the base32 key or otpauth://totp/ address, not a code")


def _own_keys(hop: Hop) -> list[asyncssh.SSHKeyPair]:
    certificates = list(map(read_certificate, hop.certificates))
    if not hop.key_files:
        return list(asyncssh.public_key.load_default_keypairs(certlist=certificates))
    pairs: list[asyncssh.SSHKeyPair] = []
    for path in hop.key_files:
        try:
            key = asyncssh.read_private_key(path)
        except asyncssh.KeyImportError:  # it has a passphrase, or is only the public half: the agent may hold it
            continue
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}. Correct the path or its permissions") from None
        pairs += asyncssh.load_keypairs([key], certlist=certificates)
    return pairs


def _public_keys(hop: Hop) -> list[asyncssh.SSHKey]:
    keys = []
    for path in (name for key in hop.identity_files for name in (key, Path(f"{key}.pub"))):
        with suppress(OSError, ValueError):
            keys.append(asyncssh.read_public_key(path))
    return keys
