"""The jobs that a submit file would make, as condor_submit itself reads it. Nothing is submitted."""

import codecs
import getpass
import re
from collections.abc import Sequence
from pathlib import Path

from classad2 import quote

from overlay.client.inputs import MOST_JOBS
from overlay.model.errors import BadInput
from overlay.model.wording import one_line
from overlay.pool import tools
from overlay.pool.papers import Paper, papers

MOST_BYTES = 32 * 2**20
MOST_WARNINGS = 5
# A factory's jobs would be made only by the schedd.
AT_ONCE = ("-append", "max_idle=", "-append", "materialize_max_idle=", "-append", "max_materialize=")
FLAGS = ("-dry-run", "-", "-maxjobs", str(MOST_JOBS), *AT_ONCE)
BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def dry_run(file: Path, settings: Sequence[str]) -> tuple[list[Paper], list[str]]:
    """With condor_submit's warnings. `settings` are like NAME=VALUE."""
    _check(file)
    if odd := [setting for setting in settings if not re.match(r"\+?[A-Za-z_][\w.]*=", setting)]:
        raise BadInput(f"{odd[0]!r} is not like NAME=VALUE. Give one submit file, and then its variables.")
    try:
        done = tools.run("condor_submit", *FLAGS, *settings, "-file", file)
    except tools.Refused as error:
        if "-maxjobs" in error.said:
            raise BadInput(f"{file}: it makes more than {MOST_JOBS:,} jobs. Estimate a part of them.") from None
        raise BadInput(f"{file}: condor_submit would refuse it: {error.said}") from None
    jobs: list[Paper] = []
    cluster: Paper = {}
    for paper in papers(done.stdout):
        # A cluster's first job is printed whole, and the others where they differ from it.
        cluster = paper if "clusterid" in paper else cluster
        if "procid" in paper:
            jobs.append(cluster | paper)
    if not jobs:
        raise BadInput(f"{file}: it makes no job. Check its `queue` line, and that the items there exist.")
    owner = f"Owner={quote(getpass.getuser())}"
    warnings = [one_line(line) for line in done.stderr.splitlines() if line.upper().startswith("WARNING")]
    return [job | {"owner": owner, "jobstatus": "JobStatus=1"} for job in jobs], warnings[:MOST_WARNINGS]


def _check(file: Path) -> None:
    try:
        with file.open("rb") as opened:
            data = opened.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}. Give the path of a submit file.") from None
    if len(data) > MOST_BYTES:
        raise BadInput(f"{file}: it holds more than {MOST_BYTES >> 20} MiB. Check that it is the right file.")
    if data.startswith(BOMS) or b"\0" in data:
        raise BadInput(f"{file}:1: condor_submit misreads this encoding. Save it as plain UTF-8, without a BOM.")
    if re.search(rb"(?im)^\s*(JOB|SUBDAG\s+EXTERNAL)\s+[^\s=]+\s+[^\s=]", data) and file.suffix.lower() == ".dag":
        raise BadInput(f"{file}: it is a DAG. Estimate its nodes' submit files, with their VARS as NAME=VALUE.")
