"""Configurations and policies against each other, on a user's own trace."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from overlay.model.errors import BadInput
from overlay.model.snapshot import PolicySettings
from overlay.model.wording import counted, span
from overlay.policy.decide import WITHOUT_DELAYS
from overlay.policy.registry import POLICIES
from overlay.setup import load_setup
from overlay.twin.bench.samples import Result, Slo, measure
from overlay.twin.bench.standings import Standings, standings
from overlay.twin.engine import simulate
from overlay.twin.figures import Figures, figures
from overlay.twin.report.summary import Summary, summarise
from overlay.twin.traces.trace import Trace
from overlay.twin.tuned import settings_for
from overlay.twin.world import World, load_world

MOST_BLOCKS = 2000


class Contender(NamedTuple):
    label: str
    world: World
    policy: PolicySettings


class Comparison(Struct, frozen=True, kw_only=True):
    overall: Standings
    figures: dict[str, Figures]
    left_out: dict[str, int]  # rows of the trace, by reason
    notes: list[str]


def contenders(paths: Sequence[Path], policies: Sequence[str], *, delays: bool = False) -> list[Contender]:
    names_differ = len({path.stem for path in paths}) == len(paths)
    found = []
    for path in paths:
        world, label = load_world(load_setup(path, credentials=False)), path.stem if names_differ else str(path)
        every = POLICIES if delays or world.setup.config.jobs.max_delays_s else WITHOUT_DELAYS
        for name in policies or (
            dict.fromkeys([*every, world.setup.policy.name]) if len(paths) == 1 else [world.setup.policy.name]
        ):
            policy = settings_for(name, world.setup.policy)
            found.append(Contender(name if len(paths) == 1 else f"{label}: {name}", world, policy))
    return found


class Contest(Struct, frozen=True, kw_only=True):
    contenders: list[Contender]
    trace: Trace
    slo_s: float
    window_cycles: int
    block_s: float
    max_delay_s: float
    carbon_price: float | None

    def tasks(self) -> list[Callable[[], tuple[Result, Summary]]]:
        first_s = self.trace.jobs[0].submit_s
        # What is left over joins the last block, as does the time after the last submission.
        if (blocks := round((self.trace.jobs[-1].submit_s - first_s) / self.block_s)) > MOST_BLOCKS:
            raise BadInput(f"The trace has {blocks} blocks, and {MOST_BLOCKS} is the most. Give a longer --block")
        cuts_s = [first_s + number * self.block_s for number in range(1, blocks)]
        return [partial(self._run, contender, cuts_s) for contender in self.contenders]

    def conclude(self, outcomes: Sequence[tuple[Result, Summary]]) -> Comparison:
        overall = standings({summary.label: [result] for result, summary in outcomes}, parts_of_one_run=True)
        slo, setups = self._slo(), [contender.world.setup for contender in self.contenders]
        prices = [(setup.billed_wait_price, setup.config.policy.prices) for setup in setups]
        if len({(wait, own.energy, self.carbon_price is None and own.carbon) for wait, own in prices}) > 1:
            overall.warnings.insert(0, "THE BILLS ARE NOT COMPARABLE: the configurations' policy.prices differ.")
        notes = [
            f"Each contender ran once. The samples are stretches of that run: {counted(overall.samples, 'block')} of"
            f" about {span(self.block_s)}, the same for all. Intervals are 95%.",
            "A backlog carries over from one block to the next, so blocks are not quite independent, and the intervals"
            " and p-values are on the small side. Keep --block well above the usual job's length.",
            f"A job meets the SLO if it finishes, having waited at most {span(slo.limit_s)}."
            f" The steady state leaves out jobs submitted in the first {span(slo.window_s)}.",
            *dict.fromkeys(note for _, summary in outcomes for note in summary.notes),
        ]
        own = {summary.label: summary.figures for _, summary in outcomes}
        return Comparison(overall=overall, figures=own, left_out=self.trace.left_out, notes=notes)

    def _slo(self) -> Slo:
        cycle_s = max(contender.world.setup.config.cycle_s for contender in self.contenders)
        return Slo(self.max_delay_s + self.slo_s, self.window_cycles * cycle_s)

    def _run(self, contender: Contender, cuts_s: Sequence[float]) -> tuple[Result, Summary]:
        policy = contender.policy
        if self.carbon_price is not None:
            policy = replace(policy, carbon_price=self.carbon_price)
        run = simulate(contender.world, self.trace, policy, max_delay_s=self.max_delay_s)
        result = measure(run, self._slo(), cuts_s, max_delay_s=self.max_delay_s, carbon_price=self.carbon_price)
        whole = figures(run, max_delay_s=self.max_delay_s, carbon_price=self.carbon_price)
        return result, summarise(run, whole, contender.label)
