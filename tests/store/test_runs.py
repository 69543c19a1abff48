import pytest
from msgspec.structs import replace

from overlay.model.history import JobRun, Submission
from overlay.store import runs as module
from overlay.store.model_file import ModelFile
from overlay.store.runs import OLDEST_S, Runs
from overlay.store.store import StoreError
from tests.builders import NOW


def a_run(n, ended_at=NOW, **rest):
    submission = Submission(owner="o'brien", numbers=(1.5,))
    return JobRun(job=f"s#{n}.0#1", submission=submission, started_at=ended_at - 60, ended_at=ended_at, **rest)


@pytest.fixture
def runs(store, monkeypatch):
    monkeypatch.setattr(module, "BATCH", 2)
    return Runs(store)


def test_a_run_is_news_once_and_again_only_if_it_finishes_after_all(runs):
    many, cut = [a_run(n) for n in range(10, 30)], a_run(1, finished=False, name="n", bytes_in=2**40, exit_code=0)
    assert runs.add([*many, *many, cut]) == [cut, *many]
    assert runs.add([*many, replace(cut, ended_at=NOW + 1)]) == []
    assert runs.add([whole := replace(cut, finished=True), cut]) == [whole]
    assert runs.all() == [whole, *many]
    assert runs.of_job("s", "1.0") == [whole]


def test_runs_are_pruned_by_count_and_age_and_do_not_return(runs, monkeypatch):
    monkeypatch.setattr(module, "MOST_RUNS", 3)
    old, recent = a_run(9, NOW - OLDEST_S - 1), [a_run(n, NOW + n) for n in range(5)]
    assert runs.add([old]) == [old]
    runs.add(recent[:1])
    assert runs.all() == recent[:1]
    assert runs.add(recent) == runs.all() == recent[2:]
    assert runs.add([old, *recent]) == []


def test_the_model_file_is_replaced_whole_or_not_at_all(tmp_path):
    file = ModelFile(tmp_path / "new/state.db")
    assert (file.read(), file.version()) == (None, None)
    file.write(b"one")
    before = file.version()
    file.write(b"two")
    assert (file.read(), file.version() == before) == (b"two", False)
    file.path.unlink()
    file.path.mkdir()
    with pytest.raises(ValueError, match="not a file"):
        file.read()
    with pytest.raises(StoreError, match="cannot write"):
        file.write(b"three")
    assert list(file.path.parent.iterdir()) == [file.path]
