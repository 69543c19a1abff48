from unittest.mock import Mock

from overlay.daemon import watch
from overlay.model.lifecycle import Listed, Phase
from tests.builders import a_drone


def test_a_listing_that_misses_a_drone_does_not_restart_its_count_and_a_requeue_does(monkeypatch):
    seen, drone, counts = watch.Watch(), a_drone(), []
    for now, phase in enumerate([Phase.RUNNING, None, Phase.RUNNING, Phase.PENDING, Phase.RUNNING]):
        monkeypatch.setattr(watch, "time", Mock(monotonic=Mock(return_value=now)))
        seen.note({drone.name: Listed("1", phase)} if phase else {}, [] if phase else [drone])
        counts.append(seen.running_s(drone.name))
    assert counts == [0, 1, 2, 0, 0]
