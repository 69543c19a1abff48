"""The trained models, and how they are stored."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np
from msgspec import Struct

from overlay.predict import kin
from overlay.predict.hazards import FEATURES
from overlay.predict.kin import Floats

if TYPE_CHECKING:
    from xgboost import Booster

# Raise the number whenever a feature changes its meaning.
HEADING = b"overlay models 1\n"
ENERGY_FEATURES = kin.OWN_WIDTH + 4


class Fitted(Struct, frozen=True, kw_only=True):
    trees: bytes  # XGBoost's UBJSON
    trained_at: float
    fitted_until: float  # it has seen nothing that became known later
    rows: int


class RuntimeModel(Fitted, frozen=True, kw_only=True):
    reach_s: float  # too few jobs had run for longer, so beyond this the rules stand

    def corrections(self, features: Floats, from_s: Floats) -> Floats:
        """To the rules' log-odds of an end in each of these steps."""
        found: Floats = _predict(self.trees, features) * (from_s < self.reach_s)
        return found


class EnergyModel(Fitted, frozen=True, kw_only=True):
    watts: dict[str, float]  # per core, for each shape that it knows

    def joules(self, own: Floats, expected_s: Floats, shape: str, speed: float) -> Floats:
        features, plain = energy_features(own, expected_s / speed, shape, self.watts)
        found: Floats = plain * np.exp(_predict(self.trees, features))
        return found


class Models(Struct, frozen=True, kw_only=True):
    runtime: RuntimeModel | None = None
    energy: EnergyModel | None = None
    bound_chance: float = 0.05  # where calibration had got to

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return HEADING + hashlib.sha256(body).digest() + body

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(HEADING):
            raise ValueError("the models are damaged, or were made by another version")
        checksum, body = data[len(HEADING) : len(HEADING) + 32], data[len(HEADING) + 32 :]
        # XGBoost may crash on damaged trees, so it never gets to see any.
        if hashlib.sha256(body).digest() != checksum:
            raise ValueError("the models are damaged: their checksum is wrong")
        try:
            models = msgspec.msgpack.decode(body, type=cls)
            for model, features in ((models.runtime, FEATURES), (models.energy, ENERGY_FEATURES)):
                if model and (not model.trees or _booster(model.trees).num_features() != features):
                    raise ValueError("they have other features")
        except (msgspec.DecodeError, ValueError) as error:
            raise ValueError(f"the models cannot be used: {str(error).partition(chr(10))[0]}") from None
        return models


def energy_features(own: Floats, time_s: Floats, shape: str, watts: Mapping[str, float]) -> tuple[Floats, Floats]:
    """Also watts x predicted time, which the model corrects."""
    plain = watts[shape] * np.maximum(own[:, kin.CORES], 1) * time_s
    of_shape = np.broadcast_to([sorted(watts).index(shape), watts[shape]], (len(own), 2))
    return np.column_stack([own, time_s, plain, of_shape]).astype(np.float32), plain


def fit(features: Floats, labels: Floats, margins: Floats, rounds: int, **settings: float | str) -> bytes:
    """Trees that add to the margins."""
    import xgboost

    data = xgboost.QuantileDMatrix(features, labels, base_margin=margins, max_bin=int(settings["max_bin"]), nthread=1)
    booster = xgboost.Booster({"nthread": 1, "verbosity": 0, **settings}, [data])
    for n in range(rounds):
        booster.update(data, n)
    return bytes(booster.save_raw("ubj"))


@lru_cache(6)
def _booster(trees: bytes) -> "Booster":
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(trees))
    booster.set_param({"nthread": 1})
    return booster


def _predict(trees: bytes, features: Floats) -> Floats:
    found: Floats = _booster(trees).inplace_predict(features, predict_type="margin", validate_features=False)
    return found
