"""What is known of the pool: by an admin from the configuration and the state, by anyone from the pool itself."""

import asyncio
import getpass
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from classad2 import quote

from overlay.daemon import queries
from overlay.daemon.fleet import Fleet
from overlay.daemon.notices import board_of
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import read_models, replayed
from overlay.model.errors import BadInput, Failure
from overlay.model.estimate import Estimate
from overlay.model.history import JobRun, Submission
from overlay.model.wording import span
from overlay.policy.decide import predicts
from overlay.pool import ads, history, tools
from overlay.pool.board import MISSING, Board, chosen, read_boards
from overlay.predict.predictor import Predictor
from overlay.setup import Setup
from overlay.store.model_file import ModelFile
from overlay.store.runs import Runs
from overlay.store.store import Store

log = logging.getLogger(__name__)

MOST_RUNS, MOST_SCANNED = 1000, 20_000


class Source(NamedTuple):
    board: Board
    estimates: Callable[[Sequence[Submission]], Sequence[Estimate | None]]
    notes: list[str]


def of_admin(setup: Setup) -> Source:
    snapshot = asyncio.run(queries.snapshot(setup))
    with Store(setup.state, write=False) as store:
        board, runs = board_of(snapshot, Observer(Fleet(store)).interest(setup), {}), Runs(store).all()
    predictor = replayed(setup, read_models(ModelFile(setup.state_file), expected=False)[0], runs)
    return Source(board, lambda wanted: _estimates(board, predictor, runs, wanted), [])


def of_researcher(instance: str | None) -> Source:
    now, boards = time.time(), read_boards()
    if (board := boards.get(instance) if instance else chosen(boards.values(), now)) is None:
        if boards:
            raise BadInput(f"No instance of overlay is called {instance!r} here. Choose from {', '.join(boards)}.")
        raise Failure(f"{MISSING}. Ask your admin. An admin can name the configuration with -c.")
    notes = []
    if board.is_stale(now):
        notes.append(f"The daemon was last heard {span(now - board.made_at)} ago, and may not be running.")
    if others := sorted(boards.keys() - {board.interest.instance}):
        notes.append(f"This is for the instance {board.interest.instance}. For {', '.join(others)}, use --instance.")

    def estimates(wanted: Sequence[Submission]) -> Sequence[Estimate | None]:
        predictor = Predictor({key: shape.speed for key, (_, shape) in board.shapes.items()})
        predictor.replay(runs := _own_runs(board, now))
        return _estimates(board, predictor, runs, wanted)

    return Source(board, estimates, notes)


def _estimates(
    board: Board, predictor: Predictor, runs: Sequence[JobRun], wanted: Sequence[Submission]
) -> list[Estimate | None]:
    """Only for a program that its owner has run before: other programs say too little to put a price on."""

    def family(submission: Submission) -> tuple[str, str, str]:
        return submission.owner, submission.executable, submission.words

    known = {family(run.submission) for run in runs if run.finished} if predicts(board.policy) else set()
    found = predictor.estimates(wanted, time.time())
    return [estimate if family(each) in known else None for each, estimate in zip(wanted, found, strict=True)]


def _own_runs(board: Board, now: float) -> list[JobRun]:
    runs: list[JobRun] = []
    ours = f"Owner == {quote(getpass.getuser())} && JobStatus == {history.COMPLETED} && {history.RAN}"
    limits = "-match", str(MOST_RUNS), "-scanlimit", str(MOST_SCANNED)
    try:
        found = tools.listed(
            "condor_history", "-constraint", ours, "-attributes", ",".join(history.PROJECTION), *limits
        )
    except Failure as error:
        log.warning("Your earlier jobs are not taken into account. %s", error)
        return []
    for ad in found:
        with suppress(*ads.UNREADABLE):
            runs += history.runs_in(ad, "", board.interest.instance, now)
    return runs
