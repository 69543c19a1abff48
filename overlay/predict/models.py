"""The trained models, and how they are stored."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from overlay.predict import kin
from overlay.predict.hazards import FEATURES
from overlay.predict.kin import Floats
from overlay.predict.trees import forest

# Raise the number whenever a feature changes its meaning.
HEADING = b"overlay models 4\n"
ENERGY_FEATURES = kin.OWN_WIDTH + 4


class Fitted(Struct, frozen=True, kw_only=True):
    trees: bytes  # XGBoost's JSON
    trained_at: float
    fitted_until: float  # it has seen nothing that became known later
    rows: int


class RuntimeModel(Fitted, frozen=True, kw_only=True):
    reach_s: float  # too few jobs had run for longer, so beyond this the rules stand

    def corrections(self, features: Floats) -> Floats:
        """To the rules' log-odds of an end in each of these steps."""
        return forest(self.trees, FEATURES).predict(features)


class EnergyModel(Fitted, frozen=True, kw_only=True):
    watts: dict[str, float]  # per core, for each shape that it knows

    def joules(self, own: Floats, expected_s: Floats, shape: str, speed: float) -> Floats:
        features, plain = energy_features(own, expected_s / speed, shape, self.watts)
        found: Floats = plain * np.exp(forest(self.trees, ENERGY_FEATURES).predict(features).clip(-30, 30))
        return found


class Models(Struct, frozen=True, kw_only=True):
    runtime: RuntimeModel | None = None
    energy: EnergyModel | None = None
    bound_chance: Annotated[float, Meta(gt=0, lt=1)] = 0.05  # where calibration had got to

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return HEADING + hashlib.sha256(body).digest() + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(HEADING):
            raise ValueError("the models are damaged, or were made by another version")
        checksum, body = data[len(HEADING) : len(HEADING) + 32], data[len(HEADING) + 32 :]
        if hashlib.sha256(body).digest() != checksum:
            raise ValueError("the models are damaged: their checksum is wrong")
        try:
            models = msgspec.msgpack.decode(body, type=cls)
            for model, features in ((models.runtime, FEATURES), (models.energy, ENERGY_FEATURES)):
                if model:
                    forest(model.trees, features)
        except (msgspec.DecodeError, ValueError) as error:
            raise ValueError(f"the models cannot be used: {error}") from None
        return models


def energy_features(own: Floats, time_s: Floats, shape: str, watts: Mapping[str, float]) -> tuple[Floats, Floats]:
    """Also watts x predicted time, which the model corrects."""
    plain = watts[shape] * np.maximum(own[:, kin.CORES], 1) * time_s
    of_shape = np.broadcast_to([sorted(watts).index(shape), watts[shape]], (len(own), 2))
    return np.column_stack([own, time_s, plain, of_shape]).astype(np.float32), plain
