import pytest
from classad2 import ClassAd

from overlay.model.mode import Mode
from overlay.pool.history import runs_in
from overlay.pool.modes import mode_of
from overlay.predict.predictor import Predictor

HALF = "OverlayReducedRuntime = 0.5; OverlayReducedQuality = 0.8"


@pytest.mark.parametrize(
    ("attributes", "mode"),
    [
        ("OverlayMinQuality = undefined", None),
        (HALF, Mode(0.5, 0.8)),
        ('overlayreducedruntime = 1/4.0; OverlayReducedQuality = " .8"; OverlayMinQuality = 1', Mode(0.25, 0.8, 1)),
    ],
)
def test_a_mode_as_people_write_it(attributes, mode):
    assert mode_of(ClassAd(f"[{attributes}]")) == mode


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ("OverlayReducedRuntime = 0.5", "OverlayReducedQuality is missing"),
        ("OverlayMinQuality = 0.5", "OverlayReducedRuntime is missing"),
        ("OverlayReducedRuntime = 600; OverlayReducedQuality = 0.8", "OverlayReducedRuntime is 600. Give a share"),
        ("OverlayReducedRuntime = 1/2; OverlayReducedQuality = 0.8", "OverlayReducedRuntime is 0. Give a share"),
        (f"{HALF}; OverlayMinQuality = 90", "OverlayMinQuality is 90. Give a share"),
        *(
            (f"{HALF}; OverlayMinQuality = {odd}", "OverlayMinQuality is not a number")
            for odd in ('"90%"', '"nan"', "high", "true", "{1}", "1/0", "OverlayMinQuality")
        ),
    ],
)
def test_a_bad_value_is_named(attributes, cause):
    assert cause in mode_of(ClassAd(f"[{attributes}]"))


def test_reduced_runs_do_not_teach_that_the_full_job_is_short():
    def ended(n, time_s, mode):
        start = 1_800_000_000 + 2000 * n
        times = f"JobCurrentStartDate = {start}; CompletionDate = {start + time_s}"
        ad = ClassAd(f'[ClusterId = {n}; JobStatus = 4; Cmd = "fit"; {times}; {HALF}; OverlayMode = "{mode}"]')
        return next(runs_in(ad, "schedd", "lab", 2e9))

    def expected_s(mode):
        full = [ended(n, 1000, "full") for n in range(10)]
        (predictor := Predictor()).replay([*full, *(ended(n, 20, mode) for n in range(10, 50))])
        return predictor.estimates([full[0].submission], 1_800_100_000)[0].expected_s

    assert expected_s("full") < 100 < 800 < expected_s("reduced")
