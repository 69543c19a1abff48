import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.twin.solvers.workflow import read_workflow

RUNS = [{"id": id, "runtimeInSeconds": seconds} for id, seconds in (("a", 100), ("b", 0), ("c", 50))]
TASKS = [
    {"id": "c", "parents": ["b"], "inputFiles": ["big", "small", "reference"]},
    {"id": "a", "children": ["b"], "outputFiles": ["big"]},
    {"id": "b", "inputFiles": ["big"], "outputFiles": ["small"]},
]
FILES = [{"id": "big", "sizeInBytes": 5000}, {"id": "small", "sizeInBytes": 7}]


def written(path, tasks=TASKS, files=FILES, runs=RUNS):
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    path.write_text(json.dumps({"workflow": workflow}))
    return path


def solvers(*words, status=0):
    result = CliRunner().invoke(main, ["bench", "solvers", "--processes", "1", *map(str, words)])
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def no_ortools(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools", None)


def sizes(path):
    return {task.id: {key: its.size for key, its in task.after.items()} for task in read_workflow(path).tasks}


def test_files_pass_from_the_ancestor_that_wrote_them_in_both_versions(tmp_path):
    def files(link, *names):
        return [{"link": link, "name": file["id"], **file} for file in FILES if file["id"] in names]

    old = [
        {"name": "a", "runtimeInSeconds": 1, "files": files("output", "big")},
        {
            "name": "b",
            "runtimeInSeconds": 1,
            "parents": ["a"],
            "files": files("input", "big") + files("output", "small"),
        },
        {"name": "c", "runtimeInSeconds": 1, "parents": ["b"], "files": files("input", "big", "small")},
    ]
    (tmp_path / "old.json").write_text(json.dumps({"workflow": {"tasks": old}}))
    expected = {"a": {}, "b": {"a": 5000}, "c": {"a": 5000, "b": 7}}
    assert sizes(written(tmp_path / "new.json")) == sizes(tmp_path / "old.json") == expected


def test_a_file_that_may_be_misspelt_is_pointed_out(tmp_path):
    said = solvers(written(tmp_path / "run.json"), "--solver", "olb").stdout
    assert said.count('tasks read 1 file that nothing lists or writes, such as "reference"') == 1
    assert not read_workflow(written(tmp_path / "run.json", files=[*FILES, {"id": "reference"}])).notes


def test_the_example_is_solved_by_all_that_is_installed(no_ortools):
    report = json.loads(solvers("--json", "--evaluations", 100, "--time-limit", "5m").stdout)
    without, timed = report["cases"]
    assert (without["is_optimum"], timed["is_optimum"]) == (True, True)
    assert without["bound_s"] < timed["bound_s"]
    gaps = {result["solver"]: result["gap"] for result in timed["results"]}
    assert list(gaps) == ["milp", "heft", "olb", "genetic", "annealing", "swarm", "ant-colony"]
    assert gaps["milp"] == 0 < gaps["heft"] < gaps["olb"]
    assert report["notes"] == [
        f"cp-sat needs the extra \"cpsat\". Install it with `{sys.executable} -m pip install 'overlay[cpsat]'`"
    ]


def test_the_table_has_each_workflow_and_their_mean(tmp_path):
    paths = written(tmp_path / "one.json"), written(tmp_path / "two.json")
    printed = solvers(*paths, "--solver", "HEFT", "--no-transfers", "--federation", "tiers", "--cores", 64).stdout
    assert printed.count("3 tasks. Cores: 32 at edge, 64 at farm, 64 at cloud. The optimum is 115.4 s.") == 2
    assert printed.splitlines()[-1].split()[:6] == ["heft", "no", "2/2", "2", "0.00", "0.00"]


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        ({}, "--solver anealing", 'Did you mean "annealing"?'),
        ({}, "--solver cp-sat", "-m pip install 'overlay[cpsat]'"),
        ({}, "--federation tier", 'Did you mean "tiers"?'),
        ({}, "--federation tiers -c overlay.yaml", "not both"),
        ({}, "--time-limit 0", "longer than 0"),
        ({}, "nowhere.json", "nowhere.json: No such file"),
        ({"files": FILES[:1]}, "", 'the file "small" passes between tasks, and has no sizeInBytes'),
        ({"files": [FILES[0], {"id": "small", "sizeInBytes": -1}]}, "", 'file "small": sizeInBytes: -1 is not a count'),
        ({"files": {"big": 1}}, "", "its files are not as in WfFormat"),
        ({"tasks": [*TASKS[1:], TASKS[0] | {"children": ["a"]}]}, "", "wait for each other"),
        ({"runs": [run | {"coreCount": 4} for run in RUNS]}, "--cores 2", "needs 4 cores and 128 MiB. Raise --cores"),
        ({"runs": [run | {"memoryInBytes": 2**40} for run in RUNS]}, "", 'no site takes task "a"'),
        ({"tasks": [{"id": str(n), "runtimeInSeconds": 1} for n in range(2001)]}, "", "the solvers take 2,000"),
    ],
)
def test_bad_input_is_named(tmp_path, no_ortools, content, words, cause):
    assert cause in solvers(written(tmp_path / "run.json", **content), *words.split(), status=2).stderr


def test_the_default_path_imports_no_solver_and_no_other_policy():
    code = (
        "import sys, overlay.cli.main, overlay.daemon.loop, overlay.twin.engine;"
        "overlay.policy.registry.open_policy('overlay'); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    others = [f"overlay.policy.{name}" for name in ("exact", "heft", "learned", "rivals", "gangs.muster", "modes")]
    assert "overlay.policy.overlay" in modules
    assert [name for name in modules if name.startswith(("overlay.twin.solvers", "pymoo", "ortools", *others))] == []
