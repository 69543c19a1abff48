from pathlib import Path

import numpy
import pytest

from overlay import client
from overlay.client import run as runs
from overlay.lab.waiting import wait_for
from tests.client.test_estimate import ask

NAMES = [
    *("a/same.txt", "b/same.txt", "two  words ", 'it\'s "quoted"', "one,two", "$(Process) $ENV(HOME) $(comma)"),
    *("`touch x`;$HOME", "-n", "back\\slash\\", "Größe #1=[*]", "{index} $$ $", ")"),
]


def write(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return name


def test_names_stay_text_and_results_failures_and_cost_come_back(overlay, researcher, capsys):
    overlay.site |= {"carbon": 400, "pue": 1.5}
    overlay.shape["watts"] = {"idle": 10, "busy": 10}
    inputs = [write(f"in/{name}", f"content {n}") for n, name in enumerate(NAMES)]
    write("my tool.sh", '#!/bin/sh\nprintf "%s|" "$@"; cat "$1" "all, of us" >copy\n')
    send = [write("all, of us", " and shared")]
    named = client.map(
        [Path("my tool.sh"), "{input}", "", "$x {y}"], inputs, send=send, folder="my $(run)", runtime="1m"
    )

    script = "echo trouble >&2; case $1 in ok) sleep 5; echo >ok.out;; fails) exit 3;; killed) kill -9 $$;; esac"
    ends = [write(name, "") for name in ("ok", "fails", "killed", "forgets", "vanishes")]
    mixed = client.map(["sh", "-c", script, "sh"], ends, outputs=["{stem}.out"], cores=2, memory="100MB")
    Path("vanishes").unlink()
    retried = client.map(["sh", "-c", f"[ -e {Path.cwd()}/once ] || ! touch {Path.cwd()}/once"], "ok", retries=1)
    assert mixed.counts() == {"waiting": 5}
    overlay.start()

    results = client.attach("my $(run)").wait(300)
    assert [(r.state, r.stderr) for r in results] == [("done", "")] * len(NAMES)
    shown = ["./-n" if name == "-n" else Path(name).name for name in NAMES]
    assert [result.stdout for result in results] == [f"{name}||$x {{y}}|" for name in shown]
    copies = [[Path(output).read_text() for output in result.outputs] for result in results]
    assert copies == [[f"content {n} and shared"] for n in range(len(NAMES))]
    assert {result.site for result in results} == {"hpc"}
    assert f"{len(NAMES)}/{len(NAMES)}" in capsys.readouterr().err
    assert named.cluster + 1 == mixed.cluster
    again = "estimate", str(named.folder / "jobs.sub"), "--json"
    wait_for(lambda: {kind["basis"] for kind in ask(*again)["kinds"]} == {"predicted"}, "its history to count")

    ok, fails, killed, forgets, vanishes = mixed.wait(300, progress=False)
    assert (ok.ok, [Path(output).name for output in ok.outputs]) == (True, ["ok.out"])
    assert (fails.state, fails.exit_code, fails.stderr) == ("failed", 3, "trouble\n")
    assert (killed.state, killed.exit_code, killed.reason) == ("failed", -9, "killed by signal 9")
    assert (forgets.state, vanishes.state) == ("held", "held")
    assert "forgets.out" in forgets.reason and "vanishes" in vanishes.reason
    assert mixed.failures() == [fails, killed, forgets, vanishes]

    assert [(r.state, r.exit_code) for r in retried.wait(300, progress=False)] == [("done", 0)]
    assert overlay.read(retried.cluster, "NumJobStarts") == ["2"]

    write("vanishes", "")
    mixed.release()
    again = mixed.wait(300, progress=False)
    assert "vanishes.out" in again[4].reason
    mixed.cancel()
    wait_for(lambda: mixed.counts() == {"done": 1, "failed": 2, "cancelled": 2}, "the held jobs to go")
    mixed.cancel()

    cost, hours = mixed.cost(), 2 * sum(result.seconds for result in mixed.results()) / 3600
    assert hours > 0
    expected = (hours, 0.01 * hours, 0.015 * hours, 0.006 * hours, 0, 0)
    assert tuple(vars(cost).values()) == pytest.approx(expected)
    overlay.lab.stop("collector")
    assert client.attach(mixed.folder).cost() == cost


def test_nothing_waits_for_ever_and_a_refusal_leaves_nothing(overlay, researcher, monkeypatch):
    write("x", "")
    with pytest.raises(client.BadInput, match="condor_submit refused the jobs"):
        client.map("cat", "x", submit={"requirements": "1 +"}, folder="bad")
    assert not Path("bad").exists()
    overlay.start()
    run = client.map("cat", "x", cores=64, folder="wide")

    def says_why():
        with pytest.raises(TimeoutError, match="1 waiting") as raised:
            run.wait(0.1, progress=False)
        return "fits no shape. hpc/node: cores: it asks for 64, and the shape has 4" in str(raised.value)

    wait_for(says_why, "the reason")
    assert str(run.cost()).startswith("0 core-hours")
    with pytest.raises(client.BadInput, match=r"wide exists\. Take that run up"):
        client.map("cat", "x", folder="wide")

    # As if the schedd had lost its queue.
    log = (events := Path("wide/events.log")).read_text()
    run.cancel()
    wait_for(lambda: run.counts() == {"cancelled": 1} and not overlay.lab.run("condor_q", "-af", "ProcId"), "its end")
    events.write_text(log)
    monkeypatch.setattr(runs, "LOST_AFTER_S", 0)
    assert [result.state for result in client.attach("wide").wait(60, progress=False)] == ["lost"]

    overlay.lab.stop("schedd")
    with pytest.raises(client.Failure, match="condor_submit: "):
        client.map("cat", "x", folder="down")
    assert not Path("down").exists()


def test_a_host_without_htcondor_is_told_so_and_keeps_no_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    urls = numpy.array(["https://127.0.0.1/a.fits"])  # as from a catalogue's column
    with pytest.raises(client.Failure, match="Cannot run condor_submit"):
        client.map("cat", urls, outputs=Path("out"), folder=tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "name", "more", "message"),
    [
        ("cat", "line\nbreak", {}, r"line\\nbreak', which holds a line break"),
        ("cat", "caf\udce9", {}, "not UTF-8"),
        ("cat", "$$(Memory)", {}, r"\$\$\(Memory\)', which holds \$\$\("),
        ("cat", "$(dollar)", {}, r"which holds \$\(dollar"),
        ("cat", "a,b", {"outputs": ["{stem}.out"]}, "'a,b.out', which holds ','"),
        ("sh -c 'cat {input}'", "a;b", {}, "'a;b' would be read as code"),
        ("cat {input} > out", "a", {}, "No shell reads the command"),
        ("cat 'a", "a", {}, "cannot be split"),
        ("", "a", {}, "must begin with a program"),
        ("./missing", "a", {}, "Cannot read './missing'"),
        ("cat", "in/b", {"send": "b"}, "would have the same name"),
        ("cat", "a", {"outputs": ["x/o", "y/o"]}, "under one name"),
        ("cat", "a", {"output_to": "root://h//r"}, "needs the names in outputs"),
        ("cat", "a", {"outputs": "*.png"}, "names no one file"),
        ("cat", "a", {"send": [7]}, "send: 7 is no name"),
        ("cat", "a", {"container": "python:3.12"}, "begins with docker://"),
        ("cat", "a", {"submit": {"max_idle": "10"}}, "'max_idle' is no command that can be set"),
        (Path("./missing"), "a", {}, "Cannot read './missing'"),
        ("cat", "a", {"memory": "lots"}, "memory: "),
        ("cat", "a", {"runtime": "5"}, "runtime: "),
        ("cat", "a", {"cores": 0}, "cores: "),
        ("cat", "a", {"max_delay": "31d"}, "max_delay: "),
        ("cat", "a", {"submit": {"Log": "x"}}, "'Log' is no command that can be set"),
        ("cat", "a", {"submit": {"rank": "1\nqueue"}}, "must be one line"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(tmp_path, monkeypatch, command, name, more, message):
    monkeypatch.chdir(tmp_path)
    write("b", "")
    with pytest.raises(client.BadInput, match=message):
        client.map(command, [write(name, "")], folder="run", **more)
    assert not Path("run").exists()


def test_inputs_that_are_not_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for inputs, message in [
        ("*.fits", "No file matches"),
        ([], "empty"),
        (range(3), "0 is no name"),
        (["gone"], "Cannot read 'gone'"),
        (iter(lambda: "x", None), "more than 20,000"),
        ("https://127.0.0.1/*.fits", "only root:// takes a pattern"),
    ]:
        with pytest.raises(client.BadInput, match=message):
            client.map("cat", inputs)
    with pytest.raises(client.BadInput, match=r"token: .*gone"):
        client.map("cat", "root://127.0.0.1:1//*.fits", token="gone")
    with pytest.raises(client.BadInput, match="holds no run"):
        client.attach(".")
