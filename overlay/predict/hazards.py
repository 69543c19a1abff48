"""A job's chance to end in each step of its run, if it gets that far: by the rules, and as features for a model.

The twin asks for a few jobs at a time, so what counts here is the number of calls to numpy.
"""

from collections.abc import Sequence

import numpy as np

from overlay.predict import kin as k
from overlay.predict.kin import Floats

_GRID_S = np.array(k.GRID_S, np.float32)
_MIDDLES_S = np.array([*k.MIDDLES_S, np.inf, np.inf], np.float32)
_LOG_GRID = np.log([1, *k.GRID_S])
# Before any history: half of all jobs take under 15 minutes, one in twenty over a day, and most keep to their word.
_PRIOR_CHANCES = 1 / (1 + (np.array([0, *k.GRID_S]) / 900) ** 0.65)
_PRIOR = np.array([*(1 - _PRIOR_CHANCES[1:] / _PRIOR_CHANCES[:-1]), 0.7, 0.8], np.float32)
# By level: what one job counts for, and what all of them together may count for.
_EACH = np.array([0.4, 0.25, 0.15, 0.1, 0.1], np.float32)[:, None]
_MOST = np.array([5, 2, 1, 0.5, 0.3], np.float32)[:, None]
_RECENCY = (0.8 ** np.arange(k.RECENT)).astype(np.float32)
_RECENT_WEIGHTS = np.array([1.8, 0.6, 0.6, 0.6], np.float32)

# A job has its own steps, besides the grid: around its declared time, and around what its kin usually take.
_OWN_FROM = np.array([k.DECLARED] * 3 + [k.USUAL] * 3)
_OWN_FACTORS = np.array([k.NEARLY, 1, k.GRACE, 0.85, 0.98, 1.12])
_OWN_EXTRAS_S = np.array([0, 0.5, k.GRACE_S, 0, 0, 1])
STEPS = len(k.GRID_S) + len(_OWN_FROM)
_APART_S = 1e-3 * np.arange(STEPS + 1)

_OF_KIN = [(level, field) for level in range(k.KIND) for field in (k.RUNNING, k.SINCE_START, k.SINCE_END)]
_KIN_TIMES = [(k.SIBLINGS, k.TIMES), (k.SIBLINGS, k.TIMES + 1), (k.OWNER, k.TIMES), (k.SIBLINGS, k.AGES)]
_KIN_TIMES += [(k.SIBLINGS, k.AGES + 2), (k.OWNER, k.AGES)]
_PLAIN, _TIMES = (tuple(map(np.array, zip(*pairs, strict=True))) for pairs in (_OF_KIN, _KIN_TIMES))


class Steps:
    """For a batch of jobs. Arrays are by job, then by step."""

    def __init__(self, facts: Sequence[bytes]) -> None:
        self.own, self.kin = own, kin = k.unpack(facts)
        jobs = len(facts)
        anchors_s = own[:, _OWN_FROM]
        own_s = np.where(anchors_s > 0, np.minimum(anchors_s * _OWN_FACTORS + _OWN_EXTRAS_S, k.LONGEST_S), k.LONGEST_S)
        edges_s = np.zeros((jobs, STEPS + 1))
        edges_s[:, 1 : len(_GRID_S) + 1] = _GRID_S
        edges_s[:, len(_GRID_S) + 1 :] = own_s
        edges_s.sort()
        self.edges_s = edges_s + _APART_S
        edges = edges_s.astype(np.float32)
        self._high_s = high_s = edges[:, 1:]
        logs = np.log(np.maximum(edges, 1))
        self._widths = widths = logs[:, 1:] - logs[:, :-1]

        # Jobs that still run have survived the bins that they passed. Without them every curve would be too short.
        older = kin[:, :, k.AGES : k.SINCE_START, None] > _MIDDLES_S
        others = (kin[:, :, k.RUNNING, None] - 1) / 3
        reached = kin[:, :, k.REACHED : k.TIMES] + older[:, :, 0] + others * older[:, :, 1:].sum(2, np.float32)
        ended = kin[:, :, : k.BINS]
        weights = _EACH / (1 + reached * (_EACH / _MOST))
        prior_weight = 5 / (10 + reached[:, k.EVERYBODY])
        evidence = (weights * reached).sum(1) + prior_weight
        binned = np.empty((jobs, k.BINS, 2 + 2 * k.KIND), np.float32)
        binned[:, :, 0] = mixed = ((weights * ended).sum(1) + prior_weight * _PRIOR) / evidence
        binned[:, :, 1] = evidence
        binned[:, :, 2 : 2 + k.KIND] = ((ended + 0.5 * mixed[:, None]) / (reached + 0.5))[:, : k.KIND].swapaxes(1, 2)
        binned[:, :, 2 + k.KIND :] = reached[:, : k.KIND].swapaxes(1, 2)

        bins = _GRID_S.searchsorted(high_s)
        walls_s = own_s[:, :3].astype(np.float32)
        zones = (high_s[:, None] > walls_s[:, :, None]).sum(1)  # 1 is just before the declared time, and 2 just after
        at_wall = (zones == 1) | (zones == 2)
        bins = np.where(at_wall, zones + (k.BEFORE_DECLARED - 1), bins)
        self._binned = binned = binned[(by_job := np.arange(jobs)[:, None]), bins]
        limits = np.empty((jobs, len(_LOG_GRID) + 3), np.float32)
        limits[:, :-3], limits[:, -3:] = _LOG_GRID, np.log(np.maximum(walls_s, 1))
        low, high = limits[by_job, bins + at_wall], limits[by_job, bins + at_wall + 1]
        # A bin's ends are spread evenly over it, so a step's chance grows with the share of the bin that has passed.
        ending, passed = binned[:, :, 0], np.maximum(logs[:, :-1] - low, 0)
        self._settled = settled = np.minimum(ending * widths / np.maximum(high - low - ending * passed, 1e-6), 1)

        # The last few runs say where within a bin a job ends, and notice a change soonest.
        recent_s = np.empty((jobs, k.KIND + 1, 1, k.RECENT), np.float32)
        recent_s[:, : k.KIND, 0] = kin[:, : k.KIND, k.TIMES : k.SHARES]
        recent_s[:, k.KIND, 0] = kin[:, k.OWNER, k.SHARES : k.RUNNING] * own[:, k.DECLARED, None]
        beyond = (recent_s > edges[:, None, :, None]).astype(np.float32) @ _RECENCY
        killed_beyond = (recent_s < -high_s[:, None, :, None]).astype(np.float32) @ _RECENCY
        self._recent_ended = recent_ended = beyond[:, :, :-1] - beyond[:, :, 1:]
        self._recent_reached = recent_reached = beyond[:, :, :-1] + killed_beyond
        self._outlasting = (kin[:, k.SIBLINGS, k.AGES : k.SINCE_START, None] > high_s[:, None]).sum(1, np.float32)
        # An owner's first few runs are at every level, and would count several times over.
        trust = np.where(kin[:, k.OWNER, k.SHARES - 1, None] == 0, np.float32(0.25), np.float32(1))
        hazards = (binned[:, :, 1] * settled + trust * (_RECENT_WEIGHTS @ recent_ended)) / (
            binned[:, :, 1] + 0.5 * self._outlasting + trust * (_RECENT_WEIGHTS @ recent_reached)
        )
        self.hazards = hazards = np.minimum(np.maximum(hazards, 1e-5), 1 - 1e-4)
        self.log_odds: Floats = np.log(hazards / (1 - hazards))  # by the rules
        self.real = widths > 1e-4  # the others lie between edges that coincide

    def features(self) -> Floats:
        own, kin, high_s = self.own, self.kin, self._high_s
        of_job = np.concatenate([own, kin[:, _PLAIN[0], _PLAIN[1]]], axis=1)
        times_s = np.concatenate([own[:, : k.CORES], kin[:, _TIMES[0], _TIMES[1]]], axis=1)
        table = np.empty((len(own), STEPS, FEATURES), np.float32)
        table[:, :, 0] = self.log_odds
        table[:, :, 1] = high_s
        table[:, :, 2] = self._widths
        table[:, :, 3] = self._settled
        table[:, :, 4] = self._outlasting
        table[:, :, 5:13] = self._binned
        recent = (self._recent_ended + 0.1 * self._settled[:, None]) / (self._recent_reached + 0.1)
        table[:, :, 13:17] = recent.swapaxes(1, 2)
        table[:, :, 17:21] = self._recent_reached.swapaxes(1, 2)
        table[:, :, 21:29] = times_s[:, None] / high_s[:, :, None]
        table[:, :, 29:] = of_job[:, None]
        return table


FEATURES = 29 + k.OWN_WIDTH + len(_OF_KIN)
