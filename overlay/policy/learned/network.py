"""The network and its weights."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

INPUTS, HIDDEN, OUTPUTS = 26, 4, 3
# From the inputs to the hidden units, from those to the outputs, and straight from the inputs to the outputs.
SIZE = INPUTS * HIDDEN + HIDDEN * OUTPUTS + INPUTS * OUTPUTS


class Weights(Struct, frozen=True):
    version: Literal[1]
    weights: Annotated[tuple[Annotated[float, Meta(ge=-1e6, le=1e6)], ...], Meta(min_length=SIZE, max_length=SIZE)]


class Network:
    def __init__(self, weights: Sequence[float]) -> None:
        first, second, straight = np.split(np.array(weights), [INPUTS * HIDDEN, (INPUTS + OUTPUTS) * HIDDEN])
        self._first = np.hstack([first.reshape(INPUTS, HIDDEN), straight.reshape(INPUTS, OUTPUTS)])
        self._second = second.reshape(HIDDEN, OUTPUTS)

    def __call__(self, rows: Sequence[Sequence[float]]) -> list[list[float]]:
        sums = np.array(rows) @ self._first
        # Rounded, so that a machine's last bits decide nothing.
        outputs: list[list[float]] = (np.tanh(sums[:, :HIDDEN]) @ self._second + sums[:, HIDDEN:]).round(6).tolist()
        return outputs


def parse_weights(text: str) -> tuple[float, ...]:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(text, type=Weights).weights
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"these are no weights: {error}. Make some with `overlay bench learn`") from None


@lru_cache(maxsize=2)
def network(weights: tuple[float, ...]) -> Network:
    return Network(weights or _shipped())


@cache
def _shipped() -> tuple[float, ...]:
    return parse_weights((files("overlay.policy.learned") / "weights.json").read_text(encoding="utf-8"))
