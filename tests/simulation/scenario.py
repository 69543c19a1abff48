"""What a seed stands for: a configuration, jobs, and the kinds of fault that it meets."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.simulation.clock import EPOCH

STORM_S = 900  # then faults stop
FAULTS = (
    *("lost request", "lost reply", "late request", "late reply", "outage", "refusal", "false refusal"),
    *("stale listing", "partial listing", "requeue", "pre-emption", "failed boot", "hung drone", "extra cores"),
    *("stray", "sick node", "collector restart", "silent schedd"),
    *("crash", "stop", "freeze", "reload", "full disk", "slow thread", "clock step"),
)
BUSY_WATTS = 10


@dataclass
class Batch:
    """Jobs that are submitted together."""

    at: float
    cores: int
    declared_s: int
    times_s: list[float]


@dataclass
class Scenario:
    config: dict
    batches: list[Batch]
    faults: dict[str, float]  # each with its strength, from 0 to 1
    has_history: bool  # its schedd keeps one. Learning from it is slow, and few faults need that

    def save(self, path):
        path.write_text(json.dumps(self.config))
        return path


def draw(seed):
    """Each seed meets only some kinds of fault: all at once would let little else happen."""
    dice = random.Random(f"scenario {seed}")
    share = dice.choice((0.15, 0.3, 0.6))
    faults = {fault: dice.uniform(0.2, 1) for fault in FAULTS if dice.random() < share}
    # The last site has no budget, so that the jobs can always be finished.
    count = dice.choice((1, 2, 2, 2))
    sites = {f"s{n}": _site(dice, with_budget=n < count - 1) for n in range(count)}
    config = {
        "name": "sim",
        "state": "sqlite:///state.db",
        "cycle": dice.choice(("30s", "60s", "60s")),
        "pool": {"collector": "pool.invalid", "timeout": "120s", "publish": dice.random() < 0.2},
        "policy": {"name": dice.choice(("overlay", "overlay", "overlay", "threshold"))},
        "drone": {"idle_exit": "60s", "boot": "40s", "boot_timeout": "100s"},
        "sites": sites,
    }
    batches = [_batch(dice, first=n == 0) for n in range(dice.randint(2, 3))]
    if dice.random() < 0.1:
        site = sites[f"s{count - 1}"]
        shapes = {"a": site["shapes"]["a"] | {"cores": 4, "walltime": "20m"}}
        config["sites"], batches = {"s0": site | {"limits": {"drones": 1}, "shapes": shapes}}, _around_a_wide_job(dice)
    return Scenario(config, batches, faults, has_history=dice.random() < 0.25)


def _site(dice, with_budget):
    cores, minutes = dice.choice((4, 4, 8)), dice.choice((10, 15))
    price = 0.01 if with_budget else 0.02
    shape = {"cores": cores, "memory": "32GiB", "walltime": f"{minutes}m", "price": price}
    shape["watts"] = {"idle": 2, "busy": BUSY_WATTS}
    site = {"backend": dice.choice(("batch", "batch", "batch", "vm", "vm", "pod")), "shapes": {"a": shape}}
    site["timeout"] = dice.choice(("20s", "60s"))
    if dice.random() < 0.3:
        site["shapes"]["b"] = shape | {"cores": 2}
    most = dice.randint(2, 4)
    site |= dice.choice(
        (
            {"limits": {"cores": most * cores}},
            {"limits": {"drones": most}},
            {"limits": {"drones": most + 1, "pending": dice.randint(1, 2)}},
            {"power": f"{most * cores * BUSY_WATTS * 1.5}W", "pue": 1.5},
        )
    )
    if with_budget:
        core_hours = round(dice.uniform(1, 3.5) * cores * minutes / 60, 3)
        paced = {"core_hours": 3 * core_hours, "from": _date(-1800), "until": _date(3 * 3600)}
        monthly = {"core_hours": core_hours, "per": "month"}
        site["budget"] = dice.choice((monthly, {"amount": round(core_hours * price, 5), "per": "month"}, paced))
    return site


def _batch(dice, first):
    cores, usual_s = dice.choice((1, 1, 2, 4)), dice.uniform(30, 200)
    times_s = [usual_s * (2 if dice.random() < 0.15 else dice.uniform(0.8, 1.1)) for _ in range(dice.randint(2, 12))]
    at = 0 if first else dice.uniform(0, 0.6 * STORM_S)
    return Batch(at, cores, int(max(times_s)) + 20, times_s[: 24 // cores])


def _around_a_wide_job(dice):
    """A long job holds it up, so that its drone has a gap. Short ones could fill that, and some of them overrun."""
    times_s = [dice.uniform(20, 50) * (8 if dice.random() < 0.3 else 1) for _ in range(8)]
    return [Batch(0, 1, 400, [dice.uniform(300, 380)]), Batch(200, 4, 100, [80]), Batch(280, 1, 60, times_s)]


def _date(after_s):
    return datetime.fromtimestamp(EPOCH + after_s, UTC).isoformat()
