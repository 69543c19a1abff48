"""Two daemons on one lab and one PostgreSQL, each with a folder and a log of its own."""

from contextlib import contextmanager

from tests.harness import Overlay
from tests.store.postgres import settings


class Member(Overlay):
    def __init__(self, lab, name, database, **postgres):
        super().__init__(lab)
        self.config |= settings(database, name, **postgres)
        self.config["drone"]["idle_exit"] = "10m"
        self.path, self.log_file = lab.dir / f"{name}.yaml", lab.log_dir / f"{name}.log"

    @property
    def terms(self):
        return self.log.count("is watching")


@contextmanager
def pair(lab, database, **postgres):
    both = [Member(lab, name, database, **postgres) for name in ("one", "two")]
    try:
        yield both
    finally:
        for member in both:
            member.kill()
