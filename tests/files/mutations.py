"""Files that went wrong in small ways."""

import os

from hypothesis import strategies as st

THOROUGH = int(os.environ.get("OVERLAY_FUZZ", "0"))  # how many cases to try of each kind, instead of a few
SPLINTERS = [
    *(bytes([byte]) for byte in b'\0\xff\n\r\t ,;|"[]{}=.:-*09K'),
    *(b"", b"nan", b"1e999", b"-1", b"9" * 400, b"null", b"true", b"1,234", b"\\u0000", "²".encode()),
]


@st.composite
def mutated(draw, sample: bytes) -> bytes:
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(sample) + 1)))
        dropped = draw(st.sampled_from([0, 1, 2, 5, 20, len(sample)]))
        sample = sample[:start] + draw(st.sampled_from(SPLINTERS)) + sample[start + dropped :]
    return sample
