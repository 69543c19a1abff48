"""Jobs on paper, as HTCondor's tools print them, judged by the same code that judges a schedd's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from classad2 import ClassAd, ExprTree, ParserType, parseOne

from overlay.pool import ads, expressions
from overlay.pool.matching import Matcher
from overlay.pool.messages import Interest
from overlay.pool.queue import Queue
from overlay.pool.watcher import Watcher

Paper = dict[str, str]  # by an attribute's name in lower case: its line
_LINE = re.compile(r"([A-Za-z_][\w.]*) ?=")


def papers(text: str) -> Iterator[Paper]:
    """Any line that sets no attribute ends an ad."""
    paper: Paper = {}
    for line in (*text.split("\n"), ""):
        if found := _LINE.match(line):
            paper[found[1].lower()] = line
        elif paper:
            yield paper
            paper = {}


def as_ad(paper: Paper, projection: Iterable[str]) -> ClassAd:
    """As a schedd would send it: with all that these attributes refer to."""
    names = [name for name in dict.fromkeys(map(str.lower, projection)) if name in paper]
    for name in names:
        names += [other for other in _names(paper[name]) if other in paper and other not in names]
    return parseOne("\n".join(paper[name] for name in names), ParserType.Old) if names else ClassAd()


def judged(listed: Sequence[Paper], interest: Interest, schedd: str) -> tuple[Watcher, Queue]:
    """As if a watcher had found these jobs in a pool that has no slots."""
    watcher, queue = Watcher(""), _PaperQueue(schedd, listed)
    watcher.matcher, watcher.queues = Matcher(interest), {schedd: queue}
    queue.refresh(set(), interest.instance, with_inputs=bool(interest.federation))
    watcher.homes.follow([queue], interest.federation, "", once=True)
    watcher.members = {job.id: (job, queue, ids) for job, ids in watcher.classes(queue, {})}
    watcher.find_gangs()
    return watcher, queue


@lru_cache(2**10)
def _names(line: str) -> frozenset[str]:
    found = expressions.names(line.partition("=")[2].lower())
    return frozenset(name.removeprefix("my.").partition(".")[0] for name in found)


class _PaperQueue(Queue):
    def __init__(self, name: str, listed: Sequence[Paper]) -> None:
        super().__init__(name, ClassAd())
        self._papers = listed

    @property
    def schedd(self) -> Any:
        return self

    def query(self, constraint: str, projection: Sequence[str], limit: int = -1) -> list[ClassAd]:
        """With no regard to a limit."""
        test, names = ExprTree(constraint), [*projection, *_names(f"={constraint}")]
        found = (as_ad(paper, names) for paper in self._papers)
        return [ad for ad in found if ads.plain(test.eval(ad)) is True]
