import pytest

from overlay.model.runtime import default_runtime, needed_runtime

PLAIN = {"declared_s": None, "default_s": 1800, "ran_s": 0, "restarts": 0, "routed_s": 0, "longest_s": 86250}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, (1800, "assumed")),
        ({"declared_s": 100}, (100, "declared")),
        ({"ran_s": 3500, "restarts": 1}, (7200, "restarted")),
        ({"ran_s": 60, "restarts": 1}, (1800, "assumed")),
        ({"declared_s": 7200, "ran_s": 7000, "restarts": 1}, (7200, "declared")),
        ({"declared_s": 600, "ran_s": 3500, "restarts": 1}, (7200, "restarted")),
        ({"ran_s": 60, "restarts": 2, "routed_s": 7200}, (7200, "restarted")),
        ({"ran_s": 86300, "restarts": 1}, (85650, "restarted")),
        ({"ran_s": 86300, "restarts": 2, "routed_s": 86250}, (172500, "restarted")),
        ({"routed_s": 86250, "longest_s": 3450}, (3105, "restarted")),
        ({"declared_s": 10**6, "ran_s": 90000, "restarts": 3}, (10**6, "declared")),
    ],
)
def test_what_a_job_needs(facts, expected):
    assert needed_runtime(**PLAIN | facts) == expected


def test_the_built_in_default_fits_the_longest_shape_and_a_configured_one_is_taken_as_it_is():
    assert [default_runtime(None, longest_s) for longest_s in (86250, 3450, 35)] == [1800, 900, 15]
    assert default_runtime(7200, 3450) == 7200
