"""Generated jobs, and a predictor that has been trained on their past."""

import math
from functools import cache
from random import Random
from typing import NamedTuple

from overlay.model.history import JobRun, Submission
from overlay.predict.predictor import Predictor, train
from overlay.predict.submission import describe

NOW = 1_700_000_000.0
OWNERS, PROGRAMS, PAST_RUNS = 40, 200, 8000
WIDTHS = (1, 1, 1, 1, 1, 1, 2, 4, 8, 8)


class Program(NamedTuple):
    name: str
    owner: str
    cores: int
    gpus: int
    typical_s: float
    declared_s: int | None

    def submission(self, memory_mb: int) -> Submission:
        """With that much for each core."""
        size = {"cores": self.cores, "memory_mb": memory_mb * self.cores, "gpus": self.gpus}
        return describe(owner=self.owner, executable=self.name, declared_s=self.declared_s, **size)


def programs() -> list[Program]:
    """They take from 3 minutes to 8 hours. Two in three declare a time, and one in 25 wants a GPU."""
    dice, made = Random("programs"), []
    for n in range(PROGRAMS):
        typical_s = 180 * 160 ** dice.random()
        declared_s = 3600 * math.ceil(typical_s * dice.uniform(1.5, 3) / 3600) if n % 3 else None
        name = "/opt/" + "".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=8))
        made.append(Program(name, f"user{n % OWNERS}", dice.choice(WIDTHS), int(n % 25 == 0), typical_s, declared_s))
    return made


def kinds(count: int, dice: Random) -> list[tuple[Program, int]]:
    """With the memory for a core. No two are alike, and one in ten wants more than the shapes have for a core."""
    known, made = programs(), dict[tuple[Program, int], None]()
    while len(made) < count:
        memory_mb = dice.randrange(500, 3000) if dice.random() < 0.9 else dice.randrange(4200, 8000)
        made[dice.choice(known), memory_mb] = None
    return list(made)


def submissions(count: int, dice: Random) -> list[Submission]:
    return [program.submission(memory_mb) for program, memory_mb in kinds(count, dice)]


def counts(jobs: int, classes: int) -> list[int]:
    """A few classes are large, and most are small."""
    dice, made = Random("waiting"), [1] * classes
    weights = [dice.lognormvariate(0, 1.2) for _ in made]
    for n in dice.choices(range(classes), weights, k=jobs - classes):
        made[n] += 1
    return made


def past(now: float) -> list[JobRun]:
    dice, known, runs = Random("past"), programs(), []
    for n in range(PAST_RUNS):
        program, at = dice.choice(known), now - dice.uniform(2, 16) * 86400
        took_s = min(program.typical_s * dice.lognormvariate(0, 0.4), program.declared_s or 86400)
        runs.append(
            JobRun(job=f"past#{n}.0#1", submission=program.submission(2000), started_at=at, ended_at=at + took_s)
        )
    return runs


@cache
def trained_predictor() -> Predictor:
    (predictor := Predictor()).replay(past(NOW))
    lesson = predictor.lesson(NOW, force=True)
    assert lesson
    predictor.adopt(train(lesson))
    return predictor
