"""From the facts about a batch of jobs to their chances of running for longer than each time."""

from collections.abc import Sequence

import numpy as np

from overlay.model.estimate import OUTRUNS
from overlay.predict.hazards import Steps
from overlay.predict.kin import DECLARED, NEARLY, Floats
from overlay.predict.models import RuntimeModel

NEGLIGIBLE = 2e-5


class Curves:
    """Arrays are by job, then by knot."""

    def __init__(self, facts: Sequence[bytes], model: RuntimeModel | None) -> None:
        steps = Steps(facts)
        log_odds = steps.log_odds
        if model:
            asked = steps.real & (steps.edges_s[:, :-1] < model.reach_s)
            # Far beyond a declared time that holds there is nothing to correct.
            asked[:, 1:] &= (1 - steps.hazards[:, :-1]).cumprod(1) > NEGLIGIBLE
            log_odds[asked] += model.corrections(steps.features()[asked])
        self._declared_s = steps.own[:, DECLARED]
        self.times_s = steps.edges_s
        self.chances = chances = np.ones(self.times_s.shape)
        chances[:, 1:] = (1 / (1 + np.exp(log_odds) * steps.real)).cumprod(1, np.float64)
        chances[:, -1] = 0
        chances[chances < NEGLIGIBLE] = 0

    def marks_s(self, bound_chance: float) -> Floats:
        """By job, the expected time and the bound."""
        marks_s, declared_s = self.times_with(0.5, bound_chance), self._declared_s
        # Many jobs run right up to their declared time, so a bound just short of that would miss them all.
        np.maximum(marks_s[:, 1], declared_s, out=marks_s[:, 1], where=marks_s[:, 1] > NEARLY * declared_s)
        return marks_s

    def end_at_declared(self, expected_s: Floats) -> None:
        """Unless a job is expected to outrun its declared time, what lies beyond is mostly prior."""
        kept = (self._declared_s > 0) & (expected_s <= OUTRUNS * self._declared_s)
        self.chances[kept[:, None] & (self.times_s > self._declared_s[:, None])] = 0

    def times_with(self, *chances: float) -> Floats:
        """By job, the time that it outlasts with each of these chances."""
        wanted, jobs = np.array(chances), np.arange(len(self.chances))[:, None]
        after = (self.chances[:, None] > wanted[:, None]).sum(2)
        before = after - 1
        start_s, high = self.times_s[jobs, before], self.chances[jobs, before]
        share = (high - wanted) / (high - self.chances[jobs, after])
        times_s: Floats = start_s + (self.times_s[jobs, after] - start_s) * share
        return times_s

    def areas_s(self) -> Floats:
        times_s, chances = self.times_s, self.chances
        areas_s = np.zeros(times_s.shape)
        pieces = (times_s[:, 1:] - times_s[:, :-1]) * (chances[:, 1:] + chances[:, :-1]) / 2
        areas_s[:, -2::-1] = pieces[:, ::-1].cumsum(1)
        return areas_s
