"""XGBoost's trees: fitted by it, kept in its JSON, and walked with numpy.

XGBoost's own prediction costs 0.3 ms a call, however few the rows, and its loader may crash on a damaged file.
"""

from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Struct

from overlay.predict.kin import Floats

DEEPEST = 12
ROWS_AT_ONCE = 400  # so that all stays in the processor's cache


def fit(features: Floats, labels: Floats, margins: Floats, rounds: int, **settings: float | str) -> bytes:
    """Trees that add to the margins. No feature may be missing."""
    import xgboost

    # Finding the bins in every row would take as long as the fitting.
    bins, sample = int(settings["max_bin"]), features[:: len(features) // 4000 + 1]
    cuts = xgboost.QuantileDMatrix(sample, max_bin=bins, nthread=1)
    data = xgboost.QuantileDMatrix(features, labels, base_margin=margins, max_bin=bins, nthread=1, ref=cuts)
    booster = xgboost.Booster({"nthread": 1, "verbosity": 0, **settings}, [data])
    for n in range(rounds):
        booster.update(data, n)
    return bytes(booster.save_raw("json"))


class _Tree(Struct):
    left_children: list[int]  # -1 for a leaf
    right_children: list[int]
    split_indices: list[int]
    split_conditions: list[float]  # or a leaf's value


class Forest:
    def __init__(self, saved: bytes, features: int) -> None:
        try:
            found = msgspec.json.decode(saved)["learner"]["gradient_booster"]["model"]["trees"]
            trees = msgspec.convert(found, list[_Tree])
            left, right, feature, value = np.hstack([msgspec.structs.astuple(tree) for tree in trees])
        except (msgspec.DecodeError, KeyError, TypeError, ValueError, OverflowError):
            raise ValueError("these are not XGBoost's trees") from None
        sizes = [len(tree.left_children) for tree in trees]
        self._roots = np.cumsum([0, *sizes[:-1]])
        leaves = left < 0
        # A leaf leads to itself, so that every tree can be walked for as many steps as the deepest.
        self._left = np.where(leaves, np.arange(len(left)), left + self._roots.repeat(sizes)).astype(np.intp)
        self._feature = np.where(leaves, 0, feature).astype(np.intp)
        self._value = value.astype(np.float32)
        self._threshold = np.where(leaves, np.float32(np.inf), self._value)
        sound = (right == left + 1) & (right < np.repeat(sizes, sizes)) & (feature >= 0) & (feature < features)
        if not (all(sizes) and (leaves | sound).all() and np.isfinite(self._value).all()):
            raise ValueError("the trees do not fit the features")
        nodes, self._depth = self._roots, 0
        while len(nodes := self._left[nodes[~leaves[nodes]]]):
            nodes, self._depth = np.union1d(nodes, nodes + 1), self._depth + 1
            if self._depth > DEEPEST:
                raise ValueError("the trees are too deep")

    def predict(self, features: Floats) -> Floats:
        """The sum of each row's leaves."""
        if len(features) > ROWS_AT_ONCE:
            starts = range(0, len(features), ROWS_AT_ONCE)
            return np.concatenate([self.predict(features[n : n + ROWS_AT_ONCE]) for n in starts])
        cells, rows = features.ravel(), np.arange(0, features.size, features.shape[1])[:, None]
        nodes = self._roots[None]
        for _ in range(max(self._depth, 1)):
            goes_right = cells.take(rows + self._feature.take(nodes)) >= self._threshold.take(nodes)
            nodes = self._left.take(nodes) + goes_right
        sums: Floats = self._value.take(nodes).sum(1)
        return sums


forest = lru_cache(6)(Forest)
