"""The rivals' settings, as `overlay bench tune` found them."""

from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from overlay.config.reader import suggest
from overlay.model.errors import BadInput
from overlay.model.snapshot import PolicySettings
from overlay.policy.registry import is_policy, policy_names

LOGS = "logs"  # the scenario of real job logs, which also serves for a user's own


class Trial(Struct, frozen=True):
    options: dict[str, float]  # `theta` among them
    bill: float


def with_options(base: PolicySettings, name: str, options: dict[str, float]) -> PolicySettings:
    own = {key: value for key, value in options.items() if key != "theta"}
    return replace(base, name=name, theta=options.get("theta", base.theta), options=own)


def settings_for(name: str, configured: PolicySettings, scenario: str = LOGS) -> PolicySettings:
    """The configured policy runs as it is configured, and any other with the best settings that were found for it."""
    if not is_policy(name):
        raise BadInput(f'Unknown policy "{name}". {suggest(name, policy_names())}')
    if name == configured.name:
        return configured
    # A search at one load, "FEDERATION at LOAD", goes before the federation's own.
    trials = _searches().get(scenario, {}).get(name) or _searches().get(scenario.partition(" at ")[0], {}).get(name)
    return with_options(configured, name, min(trials, key=lambda trial: trial.bill).options if trials else {})


@cache
def _searches() -> dict[str, dict[str, list[Trial]]]:
    """Every trial, by scenario and policy."""
    return msgspec.json.decode(
        (files("overlay.twin") / "tuned.json").read_bytes(), type=dict[str, dict[str, list[Trial]]]
    )
