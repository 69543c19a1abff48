import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from overlay.lab.waiting import wait_for
from overlay.model.errors import BadInput
from overlay.twin.traces import condor, sacct
from overlay.twin.traces.trace import TraceJob
from tests.twin.traces import samples
from tests.twin.traces.samples import MIDNIGHT


def test_swf(read):
    trace = read(samples.SWF)
    first = TraceJob(id="1", submit_s=90, runtime_s=100, cores=4, memory_mb=8, declared_s=600, waited_s=5)
    assert trace.jobs == [
        TraceJob(id="2", submit_s=30, runtime_s=0, cores=2),
        replace(first, owner="7", group="3", executable="12"),
    ]
    assert (trace.left_out, trace.notes) == ({"never started": 1, "no cores recorded": 1}, [])


def test_swf_without_a_start_says_so(read):
    trace = read(samples.SWF.split("\n", 2)[2])
    assert (trace.epoch, trace.jobs[0].submit_s) == (0, 30)
    assert "UnixStartTime" in trace.notes[0]


def test_csv(read):
    last = TraceJob(id="3", submit_s=600, runtime_s=2000, cores=2, declared_s=7200, owner="ada", executable="merge")
    jobs = read(samples.CSV).jobs
    assert jobs[2] == replace(last, workflow="9", parents=("1", "2"))
    assert (jobs[0].runtime_s, jobs[1].declared_s) == (1250.5, None)


def test_csv_needs_four_columns_and_tells_its_assumptions(read):
    trace = read("cores,job,runtime,submit,declard\n2,a,5,2024-03-01 00:01,9\n")
    assert trace.jobs == [TraceJob(id="a", submit_s=60, runtime_s=5, cores=2)]
    assert trace.notes == ['These columns are not used: "declard".', "Times that name no zone are taken as UTC."]


@pytest.mark.parametrize("content", [samples.SACCT, samples.SACCT.replace("\n", "|\n")], ids=["-P", "-p"])
def test_sacct(read, content):
    trace = read(content.replace("|fit", '|"fit|all'))
    first = TraceJob(id="10", submit_s=3600, runtime_s=86405, cores=8, memory_mb=4096, declared_s=86400, waited_s=60)
    second = TraceJob(id="11_1", submit_s=7200, runtime_s=30, cores=2, memory_mb=1024, gpus=2, waited_s=0)
    assert trace.jobs == [
        replace(first, owner="ada", group="physics", executable='"fit|all', killed=True),
        replace(second, owner="bo", group="bio", executable="a"),
    ]
    assert trace.left_out == {"job step": 1, "never started": 2, "still running": 1}
    assert "UTC" in trace.notes[0]


def test_sacct_with_raw_columns(read):
    trace = read(f"TimelimitRaw|ElapsedRaw|AllocCPUS|ReqMem|Submit|JobIDRaw\n10|75|2K|2Mc|{MIDNIGHT + 1}|4\n")
    assert trace.jobs == [TraceJob(id="4", submit_s=1, runtime_s=75, cores=2048, memory_mb=4096, declared_s=600)]


def test_what_models_learn_from_is_read(read):
    row = "{} 0 0 {} 2 40 -1 2 100 -1 {} 1 1 -1 -1 -1 -1 -1\n".format
    jobs = read(row(1, 50, 5) + row(2, 50, 0) + row(3, 101, 0) + row(4, 101, 1)).jobs
    assert [(job.killed, job.cpu_s) for job in jobs] == [(True, 80), (False, 80), (True, 80), (False, 80)]

    heading = "JobID|Submit|ElapsedRaw|NCPUS|State|Partition|ConsumedEnergyRaw\n"
    states = ("COMPLETED|big|5000", "CANCELLED by 7|big|", f"FAILED|big|{2**64 - 2}")
    jobs = read(heading + "".join(f"{n}|{MIDNIGHT}|9|1|{rest}\n" for n, rest in enumerate(states))).jobs
    assert [(j.killed, j.machine, j.joules) for j in jobs] == [
        (False, "big", 5000),
        (True, "big", None),
        (False, "big", None),
    ]

    table = "job,submit,runtime,cores,arguments,waited,killed,cpu_s,joules,machine\n"
    table += f"a,{MIDNIGHT},9,1,-n 4,2,TRUE,8,70,big\n"
    plain = TraceJob(id="a", submit_s=0, runtime_s=9, cores=1, arguments="-n 4", waited_s=2)
    assert read(table).jobs == [replace(plain, killed=True, cpu_s=8, joules=70, machine="big")]
    with pytest.raises(BadInput, match=r"2: killed: .*maybe.* Write 1 or 0"):
        read(table.replace("TRUE", "maybe"))


def test_joined_exports_count_each_job_once(read):
    trace = read(samples.SACCT + samples.SACCT + samples.SACCT.replace("2024-03", "2024-04") * 2)
    assert len({job.id for job in trace.jobs}) == len(trace.jobs) == 4
    assert trace.left_out["listed twice"] == 4


@pytest.mark.parametrize("content", [samples.CONDOR_JSON, samples.CONDOR_LONG], ids=["json", "long"])
def test_condor(read, content):
    trace = read(content)
    removed = TraceJob(id="6.0", submit_s=60, runtime_s=25, cores=1, owner="ada", waited_s=10)
    rerun = replace(removed, id="5.0", runtime_s=100, cores=4, memory_mb=2048, gpus=1, declared_s=800)
    assert trace.jobs == [replace(rerun, group="physics", executable="/bin/fit"), replace(removed, killed=True)]
    assert trace.left_out == {"scheduler universe, such as DAGMan itself": 1, "still running": 1, "never started": 1}


def test_real_condor_history(lab, read):
    cluster = lab.submit(
        "universe = local\nexecutable = /bin/sleep\narguments = 2\n+MaxRuntime = 2 * 300\n"
        "accounting_group = physics\nqueue"
    )
    lab.run("condor_rm", str(lab.submit("executable = /bin/true\nqueue")))
    wait_for(lambda: len(lab.run("condor_history", "-af", "ClusterId").split()) == 2, "both jobs in the history")
    commands = [shlex.split(condor.COMMAND), *(["condor_history", flag] for flag in ("-json", "-jsonl", "-long"))]
    trace, *others = (read(lab.run(*command)) for command in commands)
    assert all(replace(other, format=trace.format) == trace for other in others)
    (job,) = trace.jobs
    assert (job.id, job.cores, job.memory_mb, job.declared_s) == (f"{cluster}.0", 1, 0, 600)
    assert (job.owner, job.group, job.executable, job.arguments) == (lab.user, "physics", "/bin/sleep", "2")
    assert 1 <= job.runtime_s < 60
    assert trace.left_out == {"never started": 1}


@pytest.mark.parametrize("content", [samples.WFFORMAT_14, samples.WFFORMAT_15], ids=["1.4", "1.5"])
def test_wfformat(read, content):
    first = TraceJob(id="a", submit_s=60, runtime_s=2.5, cores=1, executable="split", workflow="genes")
    second = replace(first, id="b", runtime_s=40, cores=2, memory_mb=3, executable="align", parents=("a",))
    assert read(content).jobs == [first, second]


def test_wfformat_does_not_guess_at_a_date(read):
    trace = read(samples.WFFORMAT_14.replace("20240301T000100+0000", "03-01-24T00:01:00Z"))
    assert trace.epoch == 0
    assert "03-01-24" in trace.notes[0]


def test_the_manual_gives_the_commands_that_the_messages_give():
    manual = (Path(__file__).parents[3] / "docs/traces.md").read_text()
    assert condor.COMMAND in manual
    assert sacct.COMMAND in manual
