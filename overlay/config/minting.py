"""Signing an HTCondor IDTOKEN for one drone."""

from itertools import cycle

from overlay.config.drone import SigningKey

RIGHTS = ("READ", "ADVERTISE_STARTD", "ADVERTISE_MASTER")
LONGEST_KEY = 4096
# A collector whose clock is behind ours would take a new token for one that is not yet valid.
CLOCK_SKEW_S = 300


def mint(key: SigningKey, drone: str, now: float, lifetime_s: int) -> str:
    """The collector derives the same signature from its key, and that is the secret by which both prove themselves.

    So the token must name the collector's own key and trust domain, and the key itself never leaves this machine.
    """
    # Slow to import, and most commands sign nothing.
    import jwt
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    claims = {
        "iss": key.trust_domain or key.identity.partition("@")[2],
        "sub": key.identity,
        "jti": drone,
        "scope": " ".join(f"condor:/{right}" for right in RIGHTS),
        "iat": int(now) - CLOCK_SKEW_S,
        "exp": int(now) + lifetime_s,
    }
    name, secret = key.name or key.file.name, read_signing_key(key)
    # As HTCondor does it.
    derived = HKDF(SHA256(), 32, salt=b"htcondor", info=b"master jwt").derive(secret * (2 if name == "POOL" else 1))
    return jwt.encode(claims, derived, "HS256", headers={"kid": name, "typ": None})


def read_signing_key(key: SigningKey) -> bytes:
    """Read at every use, so that a new key needs no reload."""
    try:
        with key.file.open("rb") as file:
            scrambled = file.read(LONGEST_KEY + 1)
    except OSError as error:
        raise ValueError(f"cannot read {key.file}: {error.strerror}. Correct the path or its permissions") from None
    if not 0 < len(scrambled) <= LONGEST_KEY or scrambled.startswith(b"eyJ"):
        raise ValueError(f"{key.file} is no signing key. Copy one from the collector's SEC_PASSWORD_DIRECTORY")
    return bytes(a ^ b for a, b in zip(scrambled, cycle(b"\xde\xad\xbe\xef")))
