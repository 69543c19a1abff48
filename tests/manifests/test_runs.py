"""Manifests run in real containers, on drones at the lab's rootless Slurm site."""

import os
import platform
import re

import pytest
import yaml

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests import containers
from tests.client.rig import become_researcher
from tests.config.files import ROOT
from tests.conftest import LABS
from tests.manifests.samples import job, parameters, step, submit, workflow

pytestmark = pytest.mark.timeout(1200)
SHOW = """#!/bin/sh\nprintf '%s\\0' "$VALUE" "$@"\n"""
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
PLAIN = ["", "two  words", "it's", "é#;*", "--no"]
AWKWARD = [*PLAIN, 'a "b"', "$(HOME) $$(Name) $HOME `id`", "line\nqueue\n\n", "back\\slash\\"]


@pytest.fixture
def lab(request):
    with Lab(extra_condor_config="PERIODIC_EXPR_INTERVAL = 2") as lab:
        request.node.stash.setdefault(LABS, []).append(lab)
        yield lab


class Bench:
    def __init__(self, overlay, image):
        self.overlay, self.image = overlay, image
        self.clusters, self.folders = {}, {}

    def submit(self, *manifests, flags=()):
        text = yaml.safe_dump_all(manifests).replace("image: busybox", f"image: {self.image}")
        said = submit(text, "--dir", "my runs", *flags).stdout
        for cluster, folder in re.findall(r"as cluster (\d+).\n  Files:  (.+)/\n", said):
            name = os.path.basename(folder)  # noqa: PTH119
            self.clusters[name], self.folders[name] = cluster, self.overlay.lab.work_dir / folder

    def end(self, name):
        """Its exit status, or "removed"."""
        ask = ("condor_history", self.clusters[name], "-af", 'JobStatus == 3 ? "removed" : ExitCode')
        return wait_for(lambda: self.overlay.lab.run(*ask), f"{name} to end", 600).strip()

    def output(self, name, job="job"):
        assert self.end(name) == "0", [path.read_text() for path in self.folders[name].glob("output/*/*.err")]
        return (self.folders[name] / f"output/{job}/{job}.out").read_text()

    def events(self, name):
        return re.findall(r"(?m)^(\d{3}) \(", (self.folders[name] / "jobs.log").read_text())


@pytest.fixture
def bench(overlay, monkeypatch, request):
    overlay.config["drone"] |= containers.drone_keys() | {"idle_exit": "10m"}
    overlay.site["limits"] = {"cores": 4}
    with containers.Registry() as registry:
        image = registry.push("tools:1", {"/bin/show": SHOW}, Entrypoint=["/bin/show", "entry"], Cmd=["default"])
        overlay.start()
        become_researcher(overlay.lab, monkeypatch, request)
        yield Bench(overlay, image.removeprefix("docker://"))


def example(name):
    return yaml.safe_load((ROOT / "examples/manifests" / name).read_text())


def shown(output):
    return output.split("\0")[:-1]


def test_jobs_run_in_containers(bench):
    def showing(name, texts, **container):
        words = [text.replace("$", "$$") for text in texts]
        return job({"args": words, "env": [{"name": "VALUE", "value": " ".join(words)}]} | container, name=name)

    script = "ls /etc/in-the-image; pwd; echo $HOME"
    moved = {"command": ["sh", "-c", script], "workingDir": "/tmp/a b", "env": [{"name": "HOME", "value": "/tmp"}]}
    failing = {"command": ["false"]}
    bench.submit(
        example("job.yaml"),
        showing("plain", PLAIN, command=["show"]),
        showing("plain", PLAIN),
        showing("awkward", AWKWARD, command=["show"]),
        showing("awkward", AWKWARD),
        job(pod={"nodeSelector": {"kubernetes.io/arch": ARCH}}, name="bare"),
        job(moved, name="moved"),
        job({"command": ["sh", "-c", "echo kept >file; exit 3"]}, name="retried", backoffLimit=1),
        job(failing, name="failing", completions=5, backoffLimit=1),
        job(
            failing, name="indexes", completions=5, completionMode="Indexed", backoffLimitPerIndex=0, maxFailedIndexes=1
        ),
        job({"command": ["sleep", "1000"]}, name="late", activeDeadlineSeconds=1),
        job({"command": ["sleep", "1000"]}, name="all-late", completions=2, activeDeadlineSeconds=1),
    )
    for name, texts in ("plain", PLAIN), ("awkward", AWKWARD):
        assert shown(bench.output(name)) == [" ".join(texts), *texts]
        assert shown(bench.output(f"{name}-2")) == [" ".join(texts), "entry", *texts]
    assert shown(bench.output("bare")) == ["", "entry", "default"]
    assert bench.output("moved") == "/etc/in-the-image\n/tmp/a b\n/tmp\n"
    assert bench.overlay.read(bench.clusters["moved"], 'regexp("lab.hpc.node", LastRemoteHost)') == ["true"]

    assert [bench.output("squares", f"job_{n}") for n in range(5)] == ["1\n", "2\n", "5\n", "10\n", "17\n"]
    queued = most = 0
    for event in bench.events("squares"):
        queued += {"000": 1, "005": -1}.get(event, 0)
        most = max(most, queued)
    assert most <= 3

    assert bench.end("retried") == "3"
    assert bench.overlay.read(bench.clusters["retried"], "NumJobCompletions") == ["2"]
    assert (bench.folders["retried"] / "output/job/file").read_text() == "kept\n"
    # DAGMan may submit the next job while the last failure is being counted, and then removes it.
    for name in "failing", "indexes":
        assert bench.end(name) == "1"
        assert 2 <= bench.events(name).count("005") < 5
    assert [bench.end(name) for name in ("late", "all-late")] == ["removed"] * 2


def with_artifacts(text):
    """A folder goes up through a template, and then beside a raw text into a step that shows both."""
    fill = 'mkdir -p "$0/in"; printf %s "$1" >"$0/in/.file"'
    path = "{{outputs.artifacts.made.path}}"
    make = {"image": "busybox", "command": ["sh", "-c", fill, path, text.replace("$", "$$")]}
    up = {"artifacts": [{"name": "up", "from": "{{steps.make.outputs.artifacts.made}}"}]}
    passed = [{"name": "folder", "from": "{{steps.child.outputs.artifacts.up}}"}]
    inputs = [
        {"name": "folder", "path": "/tmp/new/it's here/"},
        {"name": "tool", "path": "/tmp/tool", "mode": "0755", "raw": {"data": '#!/bin/sh\ncat "$1/in/.file"'}},
        {"name": "absent", "path": "/tmp/absent", "optional": True},
    ]
    use = {"image": "busybox", "command": ["/tmp/tool", "{{inputs.artifacts.folder.path}}"]}
    failing = {"name": "fail", "retryStrategy": {"limit": 1}, "container": {"image": "busybox", "command": ["false"]}}
    first = [
        step("child", "inner"),
        step("fails", "fail", continueOn={"failed": True}),
        step("no", "fail", when="a == b"),
    ]
    return workflow(
        {"name": "main", "steps": [first, [step("use", "use", arguments={"artifacts": passed})]]},
        {"name": "inner", "steps": [[step("make", "make")]], "outputs": up},
        {"name": "make", "container": make, "outputs": {"artifacts": [{"name": "made", "path": "/tmp/-a $b"}]}},
        {"name": "use", "container": use, "inputs": {"artifacts": inputs}},
        failing,
        name="files",
    )


def test_workflows_run_in_containers(bench):
    text = "|".join(AWKWARD) + "\n\n"
    saved = [
        {"name": "file", "valueFrom": {"path": "/tmp/saved"}},
        {"name": "absent", "valueFrom": {"path": "/tmp/absent", "default": "it's not there"}},
    ]
    make = {
        "name": "make",
        "retryStrategy": {"limit": 1, "backoff": {"duration": "1s", "factor": 2}},
        "outputs": {"parameters": saved},
        "script": {
            "image": "busybox",
            "command": ["sh", "-e"],
            "env": [{"name": "VALUE", "value": "{{workflow.parameters.text}}"}],
            "source": '[ {{retries}} = 1 ]\nprintf %s "$VALUE" | tee /tmp/saved\n',
        },
    }
    passed_up = [{"name": key, "valueFrom": {"parameter": f"{{{{steps.make.outputs.{name}}}}}"}} for key, name in
                 {"result": "result", "file": "parameters.file", "absent": "parameters.absent"}.items()]  # fmt: skip
    inner = {"name": "inner", "steps": [[step("make", "make")]], "outputs": {"parameters": passed_up}}
    keys = ("result", "file", "absent")
    use = {
        "name": "use",
        "inputs": {"parameters": [{"name": key} for key in keys]},
        "container": {"image": "busybox", "args": [f"<{{{{inputs.parameters.{key}}}}}>" for key in keys]},
    }
    arguments = parameters(**{key: f"{{{{steps.child.outputs.parameters.{key}}}}}" for key in keys})
    main = {"name": "main", "steps": [[step("child", "inner")], [step("parent", "use", arguments=arguments)]]}
    bench.submit(workflow(main, inner, make, use, name="passing"), flags=("-p", f"text={text.replace('$', '$$')}"))
    bench.submit(example("workflow.yaml") | {"metadata": {"name": "letters"}}, flags=("-p", "word=drone"))
    slow = {"name": "slow", "activeDeadlineSeconds": 1, "container": {"image": "busybox", "command": ["sleep", "1000"]}}
    stopping = {"name": "main", "steps": [[step("first", "slow")], [step("never", "slow")]]}
    bench.submit(workflow(stopping, slow, name="stopping"), with_artifacts(text))

    value = f"<{text[:-1]}>"
    assert shown(bench.output("passing", "parent_")) == ["", "entry", value, value, "<it's not there>"]
    outputs = [bench.output("letters", name) for name in ("scale_0", "scale_1", "finish")]
    assert outputs == ["2 times 5 letters\n", "3 times 5 letters\n", "done\n"]
    assert bench.end("stopping") == "1"
    assert bench.events("stopping").count("000") == 1
    assert bench.output("files", "use") == text
    assert bench.events("files").count("000") == 4
