from importlib.resources import files

from overlay.policy.registry import open_policy
from overlay.twin.bench.federations import FEDERATIONS
from overlay.twin.bench.tune import LADDERS, best_of, read_searches, search
from overlay.twin.tuned import LOGS


def test_the_search_starts_from_the_defaults_crosses_a_plateau_and_repeats_no_trial():
    def bill(options):
        return 10 + min(2, abs(options["x"] - 6)) + abs(options["y"] - 1)

    trials = search({"x": tuple(range(8)), "y": tuple(range(8))}, {"x": 1, "y": 4}, bill)
    assert trials[0].options == {"x": 1, "y": 4}
    assert best_of(trials).options == {"x": 6, "y": 1}
    assert len({str(trial.options) for trial in trials}) == len(trials)


def test_the_record_covers_every_scenario_and_rival_with_options_that_exist():
    searches = read_searches(files("overlay.twin") / "tuned.json")
    by_load = {f"{name} at {load}" for name in FEDERATIONS for load in (0.3, 0.8)}
    assert set(searches) == {*FEDERATIONS, LOGS, *by_load}
    for scenario, policies in searches.items():
        assert set(policies) == ({"static"} if scenario in by_load else set(LADDERS))
        for name, trials in policies.items():
            assert set(best_of(trials).options) <= {"theta", *open_policy(name).options}
