"""Confidence intervals, and whether a ranking is more than chance."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct
from scipy import stats

from overlay.model.wording import counted

ALPHA = 0.05


class Estimate(Struct, frozen=True):
    mean: float
    margin: float | None  # half of the 95% interval; one sample has none


class Pair(Struct, frozen=True):
    better: str
    worse: str
    wins: int  # the samples in which `better` was
    losses: int
    p: float  # Wilcoxon's signed-rank test, with Holm's correction for the number of pairs


class Ranking(Struct, frozen=True, kw_only=True):
    order: list[str]  # by mean, the best first
    verdict: str
    significant: bool = False
    kruskal_p: float | None = None
    pairs: list[Pair] = []


def estimate(values: Sequence[float]) -> Estimate | None:
    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    return Estimate(float(np.mean(values)), float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1) * stats.sem(values)))


def rank(costs: Mapping[str, Sequence[float]]) -> Ranking:
    """Each contender has a cost for each of the same samples, and less is better."""
    order = sorted(costs, key=lambda name: sum(costs[name]))
    table = np.array([costs[name] for name in order], dtype=np.float64)
    if len(order) < 2:
        return Ranking(order=order, verdict="There is one contender, and so no ranking.")
    if not table.size:
        return Ranking(order=order, verdict="There are no samples, and so no ranking.")
    # Kruskal-Wallis knows nothing of pairing, so take out what the contenders share. Rounding keeps ties tied.
    aligned = (table - table.mean(axis=0)).round(9)
    if not aligned.any():
        return Ranking(order=order, verdict="All contenders tie in every sample, so there is no ranking.")
    if (samples := table.shape[1]) < 2:
        return Ranking(order=order, verdict=f"{order[0]} comes first, but one sample cannot show that it is no chance.")
    kruskal_p = float(stats.kruskal(*aligned).pvalue)
    gaps = {(order[a], order[b]): (table[b] - table[a]).round(9) for a, b in combinations(range(len(order)), 2)}
    corrected = holm([_wilcoxon(gap[gap != 0].tolist()) for gap in gaps.values()])
    pairs = [
        Pair(*names, int((gap > 0).sum()), int((gap < 0).sum()), p)
        for (names, gap), p in zip(gaps.items(), corrected, strict=True)
    ]
    # Aligned values are not independent, which makes Kruskal-Wallis too eager. So a paired test must agree.
    significant = kruskal_p < ALPHA and min(corrected) < ALPHA
    if significant:
        verdict = f"The ranking is significant (Kruskal-Wallis p = {kruskal_p:.2g}). {_lead(order[0], pairs)}"
    else:
        verdict = (
            f"The ranking is not significant (Kruskal-Wallis p = {kruskal_p:.2g};"
            f" the clearest pair has p = {min(corrected):.2g}, and both must be under {ALPHA})."
        )
        if len(pairs) * 2.0 ** (1 - samples) >= ALPHA:
            verdict += f" With only {counted(samples, 'sample')}, no pair could be."
    return Ranking(order=order, verdict=verdict, significant=significant, kruskal_p=kruskal_p, pairs=pairs)


def holm(ps: Sequence[float]) -> list[float]:
    rising = np.argsort(ps)
    corrected = np.empty(len(ps))
    corrected[rising] = np.maximum.accumulate(np.array(ps)[rising] * np.arange(len(ps), 0, -1)).clip(max=1)
    return [float(p) for p in corrected]


def _wilcoxon(gaps: Sequence[float]) -> float:
    # The exact distribution errs on the safe side with ties, where SciPy would try every permutation, slowly.
    return float(stats.wilcoxon(gaps, method="exact" if len(gaps) <= 50 else "auto").pvalue) if gaps else 1.0


def _lead(first: str, pairs: Sequence[Pair]) -> str:
    # A few large gaps can give the better mean to a contender that loses most samples.
    level = [pair.worse for pair in pairs if pair.better == first and (pair.p >= ALPHA or pair.wins <= pair.losses)]
    if not level:
        return f"{first} comes first, and beats every other."
    return f"{first} comes first on average, but is not shown to beat {', '.join(level)}."
