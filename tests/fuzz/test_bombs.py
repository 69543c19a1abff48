"""Each input that docs/limits.md bounds, past its real limit and through its real command."""

import gzip
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from tests.config.files import ROOT, save
from tests.fuzz.mutations import only

SITES = ROOT / "overlay/twin/bench/one-site.yaml"
LISTS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30))
YAML_BOMBS = {
    "lists": (LISTS, "more than 200,000 values"),
    "merges": (MERGES, "more than 200,000 values"),
    "itself": ("a: &a [*a]", "would never end"),
    "chain": ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)), "more than 40 deep"),
    "brackets": ("a: " + "[" * 900_000, "more than 40 deep"),
    "dashes": ("- " * 400_000, "more than 40 deep"),
    "size": ("# a comment\n" * 100_000, "than 1,000,000 bytes|more than 1 MiB"),
}
COMMANDS = {
    "configuration": "check -c {}",
    "tardis": "import tardis {}",
    "manifest": "submit --dry-run {}",
    "trace": f"simulate -c {SITES} --trace {{}}",
    "history": f"tune -c {SITES} --trace {{}}",
    "log": "model evaluate --trace {}",
    "workflow": "bench solvers --solver olb --processes 1 {}",
    "record": f"simulate -c {SITES} --replay {{}}",
    "signal": "forecast evaluate --column a --from 2024-03-01 --file {}",
}
# A configuration that names the file.
NAMED = {
    "kubeconfig": (ROOT / "site-configs/kubernetes.yaml").read_text(),
    "clouds.yaml": (ROOT / "site-configs/openstack.yaml").read_text(),
    "aws-credentials": (ROOT / "site-configs/ec2.yaml").read_text(),
    "weights.json": SITES.read_text().replace("policy:", "policy:\n  name: learned\n  weights: weights.json"),
}


def command(folder, kind, content):
    config = save(folder, NAMED.get(kind, ""))
    (path := folder / kind).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ["check", "-c", str(config)] if kind in NAMED else [word.format(path) for word in COMMANDS[kind].split()]


def refusal(folder, kind, content):
    words = command(folder, kind, content)
    with only():
        done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert (done.exit_code, done.stdout) == (2, "") and str(folder / kind) in done.stderr
    return done.stderr


def zipped(head, unit, mebibytes):
    """Members of a gzip file are read as one text."""
    return gzip.compress(head) + gzip.compress(unit * (2**20 // len(unit))) * mebibytes


@pytest.mark.parametrize("bomb", YAML_BOMBS)
@pytest.mark.parametrize("kind", ["configuration", "tardis", "manifest", "kubeconfig", "clouds.yaml"])
def test_yaml(tmp_path, kind, bomb):
    content, causes = YAML_BOMBS[bomb]
    said = refusal(tmp_path, kind, content)
    assert any(cause in said for cause in causes.split("|"))


@pytest.mark.parametrize("value", ["!!bool a", "!!timestamp a", "!!int ''", "!!float 1" + ":1" * 200])
def test_a_kubeconfig_with_a_tag_that_does_not_suit_its_value(tmp_path, value):
    assert "not valid YAML" in refusal(tmp_path, "kubeconfig", f"a: {value}")


@pytest.mark.parametrize(
    ("kind", "head", "unit", "cause"),
    [
        ("trace", b"", b"\0", "not UTF-8 text"),
        ("history", b"", b"\n", "more than 10,000,000 lines"),
        ("log", b"", b"a", "longer than 1,048,576 characters"),
        ("workflow", b"{", b"[],", "more than 20,000,000 values"),
        ("record", b"[", b"[", "more than 20,000,000 values"),
        ("signal", b"", b"\n", "more than 10,000,000 lines"),
        ("signal", b"", b"a" * 99 + b"\n", "more than 256 MiB. Export a shorter period"),
        *((kind, b"", b" ", "more than 1 MiB. Check that it is the right file") for kind in NAMED),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_gzip_of_four_gibibytes(tmp_path, kind, head, unit, cause):
    assert cause in refusal(tmp_path, kind, zipped(head, unit, 4096))


def test_a_gzip_file_is_refused_in_less_memory_than_its_limit(tmp_path):
    words = command(tmp_path, "log", zipped(b"", b"a" * 99 + b"\n", 4096))
    limited = ["sh", "-c", f'ulimit -d {250 * 1024} && OPENBLAS_NUM_THREADS=1 exec "$@"', "sh"]
    done = subprocess.run([*limited, sys.executable, "-m", "overlay", *words], capture_output=True, text=True)
    assert done.returncode == 2 and "more than 256 MiB" in done.stderr


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("trace", "levels deep"), ("workflow", "levels deep"), ("record", "recursion"), ("weights.json", "no weights")],
)
def test_deep_json(tmp_path, kind, cause):
    config = tmp_path / "overlay.yaml"
    done = CliRunner().invoke(main, command(tmp_path, kind, '{"a":' * 100_000), catch_exceptions=False)
    assert done.exit_code == 2 and cause in done.stderr
    assert str(config if kind in NAMED else tmp_path / kind) in done.stderr


def test_wide_tables(tmp_path):
    assert "more than 10,000 columns" in refusal(tmp_path, "trace", "job,submit,runtime,cores" + ",a" * 10_000)
    assert "more than 10,000 columns" in refusal(tmp_path, "signal", "utc" + ",a" * 10_000)


def workflow(count, parents, files=()):
    tasks = [{"id": f"{n}", "parents": [f"{m}" for m in parents(n)]} for n in range(count)]
    graph = {"tasks": [task | {"inputFiles": files, "outputFiles": files} for task in tasks]}
    runs = [{"id": task["id"], "runtimeInSeconds": 1} for task in tasks]
    return json.dumps({"workflow": {"specification": graph, "execution": {"tasks": runs}}})


def test_large_workflows(tmp_path):
    assert "2,001 tasks" in refusal(tmp_path, "workflow", workflow(2001, lambda _: ()))
    assert "79,800 dependencies" in refusal(tmp_path, "workflow", workflow(400, range, ["has no size"]))
    chain = workflow(2000, lambda n: range(n)[-1:], list("abc"))
    assert "10,000,000 pairs of a reader and a writer" in refusal(tmp_path, "workflow", chain)


AD = {"ClusterId": 1, "ProcId": 0, "QDate": 1709251200, "JobStatus": 4, "CommittedTime": 5}
TWICE = {"specification": {"tasks": [{"id": "a"}]}, "execution": {"tasks": [{"id": "a"}, {"id": "a", "cores": 2}]}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(AD | {"RequestGPUs": "9e14 * 9e14"}), "asks for 1e+15 or more"),
        (json.dumps(AD | {"Owner": "\ud83d"}), "half a character"),
        (json.dumps(AD | {"OverlayMode": "reduced", "OverlayReducedRuntime": f"0.{'0' * 400}1"}), "unknown share"),
        ("JobID|Submit|Elapsed|NCPUS|NNodes\n1|1709251200|00:05|1|-2K", "NNodes: -2048 is not a count"),
        (json.dumps({"workflow": TWICE}), "two records of its run"),
    ],
    ids=range(5),
)
def test_absurd_values_in_a_job_log(tmp_path, content, cause):
    assert cause in refusal(tmp_path, "log", content)


def test_text_that_looks_right_and_is_not(tmp_path):
    assert "half a character" in refusal(tmp_path, "clouds.yaml", 'clouds: {a: "\\ud83d"}')
    assert "no-break space" in refusal(tmp_path, "manifest", "apiVersion:\xa0batch/v1\nkind: Job")


def test_a_whole_character_in_two_escapes_is_read(tmp_path):
    words = command(tmp_path, "log", json.dumps(AD | {"Owner": "\U0001f600", "Args": "\\ud83d"}))
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
