import gzip
import re

import pytest

from overlay.model.errors import BadInput
from overlay.twin.traces.read import FORMATS
from tests.twin.traces.samples import BY_FORMAT, CONDOR_JSON, CONDOR_LONG, CSV, MIDNIGHT, SACCT, SWF, WFFORMAT_15


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_is_told_from_the_content_however_it_was_saved(read, format):
    sample = BY_FORMAT[format]
    trace = read(sample, format)
    assert (trace.format, trace.epoch) == (format, MIDNIGHT)
    assert read(gzip.compress(sample.encode())) == trace
    assert read(f"\ufeff\n{sample}\n\n".replace("\n", "\r\n")) == trace
    assert read(re.sub(r"\b(?:[A-Z][a-z]+){2,}\b|runtime", lambda name: name[0].upper(), sample)) == trace


@pytest.mark.parametrize(
    ("sample", "saved"),
    [
        (CSV, CSV.replace(",", ";").replace(".", ",").replace("\n", "\n;;;\n")),
        (CSV, "March, all jobs\n\n" + CSV.replace(",", "\t")),
        (CSV, re.sub(r"[^,\n]+", r' "\g<0>"', CSV)),
        (SACCT, SACCT.replace("|", ";")),
        (SWF, re.sub(r"(?<=\d) ", ";", SWF)),
    ],
)
def test_tables_from_spreadsheets(read, sample, saved):
    assert read(saved) == read(sample)


FAULTS = {
    "log: this is not a job log": "Dear all\n",
    'log:1: there is no column "cores". Did you mean "core"': CSV.replace("cores", "core"),
    'log:2: submit: "01/03/2024" does not begin with its year': CSV.replace("2024-03-01T00:10:00Z", "01/03/2024"),
    "log:4: runtime: .* decimals or thousands": CSV.replace("2000", '"2,000"'),
    'log:3: job "2" runs for -30 s': CSV.replace(",30,", ",-30,"),
    "log:3: cores: 1.5 is not a count": CSV.replace(",4,", ",1.5,"),
    'log:3: an earlier job also has the id "1"': CSV.replace("\n2,", "\n1,"),
    'log:4: the parent "7" of job "3"': CSV.replace("1 2", "1 7"),
    "log:2: the jobs .* wait for each other": CSV.replace("split,9,", "split,9,3"),
    "log:4: the row has 4 cells": CSV[: CSV.index(",7200")],
    "log:3: .* stray quotation mark": CSV.replace("align", '"align'),
    "over ten years apart": CSV.replace("2024", "2004", 1),
    "log:3: the row has 17 fields": SWF.replace(" 2048", ""),
    'log:3: run time: "1oo" is not a number': SWF.replace(" 100 ", " 1oo "),
    "log:1: no header with Submit .* sacct -a -X -P": SACCT.replace("Submit", "Eligible"),
    "log:1: no header with JobID, .* sacct -a -X -P": "JobID  JobName  State\n-----  -----  -----\n1  fit  FAILED\n",
    'log:2: timelimit: "1 day" is not a duration': SACCT.replace("1-00:00:00", "1 day"),
    "no job that ran and ended; job step: 1": "\n".join(SACCT.splitlines()[0:3:2]),
    "log: there is no job that ran": "[\n]\n",
    "log:2: the job has no QDate.* condor_history -json": CONDOR_JSON.replace("QDate", "Date"),
    "log:1: the job has no QDate": CONDOR_LONG.replace("QDate", "Date"),
    "second ClusterId": CONDOR_LONG.replace("\n\n", "\n"),
    "log:1: a JSON object should begin here": "Welcome to the cluster\n" + CONDOR_JSON,
    'log:8: JobID: "Total"': SACCT + "Total" + "|" * 13,
    "cut short": CONDOR_JSON[:-1],
    "log:4: this is not JSON": CONDOR_JSON.replace('"QDate"', "QDate"),
    "nested": '{"a":' * 100_000,
    'task "a" has no runtimeInSeconds': WFFORMAT_15.replace("runtimeInSeconds", "runtime"),
    "not WfFormat.*tasks": '{"workflow": {"tasks": 3}}',
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_line(read, message):
    with pytest.raises(BadInput, match=message):
        read(FAULTS[message])


def test_an_unknown_format_lists_the_known_ones(read):
    with pytest.raises(BadInput, match="swf, condor-json"):
        read(SWF, "pbs")
