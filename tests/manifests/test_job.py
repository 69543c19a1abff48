"""Kubernetes Jobs, and what holds for every manifest file."""

import json
import subprocess

import pytest
import yaml

from tests.manifests.samples import commands, files, job, refusal, submit

FROM_KUBECTL = """\
apiVersion: batch/v1
kind: Job
metadata:
  creationTimestamp: null
  name: pi
  labels: {app: pi}
spec:
  template:
    metadata:
      creationTimestamp: null
    spec:
      containers:
      - command:
        - perl
        - -wle
        - print "it's", 010
        - no
        image: perl:5.34
        imagePullPolicy: IfNotPresent
        name: pi
        resources: {}
      restartPolicy: Never
      volumes: []
status: {}
"""


def test_what_kubectl_prints_is_one_plain_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (name, text), *others = files(FROM_KUBECTL).items()
    assert (name, others) == ("job.sub", [])
    wanted = {
        "container_image": "docker://perl:5.34",
        "executable": "perl",
        "arguments": '''"-wle 'print ""it''s"", 010' no"''',
        "max_retries": "6",
    }
    assert wanted.items() <= commands(text).items()
    told = submit(FROM_KUBECTL, "--dry-run").stderr
    assert "no effect outside Kubernetes: metadata.labels, spec.template.spec.containers[0].imagePullPolicy." in told
    assert "condor_submit is not on the PATH" in submit(FROM_KUBECTL, status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_file_gives_the_same_however_it_was_saved():
    manifest = job({"command": ["echo", "größe 😀", "a\nb"]})
    plain = yaml.safe_dump(manifest, allow_unicode=True)
    for saved in (
        plain.replace("\n", "\r\n").encode("utf-8-sig"),
        plain.encode("utf-16"),
        f"---\n# nothing\n---\n{plain}...\n---\n",
        json.dumps(manifest, indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [manifest]}),
    ):
        assert files(saved) == files(manifest)


def test_anchors_and_merges_are_followed():
    text = FROM_KUBECTL.replace(
        "resources: {}", "resources: {requests: &r {cpu: 2, memory: 1Gi}, limits: {<<: *r, memory: 2Gi}}"
    )
    assert {"request_cpus": "2", "request_memory": "2048MB"}.items() <= commands(files(text)["job.sub"]).items()


@pytest.mark.parametrize(
    ("resources", "wanted"),
    [
        ({"requests": {"cpu": "2500m", "memory": "1G"}}, {"request_cpus": "3", "request_memory": "954MB"}),
        ({"requests": {"cpu": 0.1, "memory": "129e6"}}, {"request_cpus": "1", "request_memory": "124MB"}),
        (
            {"requests": {"cpu": 1}, "limits": {"cpu": 8, "memory": "1.5Gi"}},
            {"request_cpus": "1", "request_memory": "1536MB"},
        ),
        ({"limits": {"cpu": 4, "nvidia.com/gpu": 2}}, {"request_cpus": "4", "request_gpus": "2"}),
        (
            {"requests": {"ephemeral-storage": "2Gi", "memory": 2**27}},
            {"request_disk": "2097152KB", "request_memory": "128MB"},
        ),
    ],
)
def test_quantities(resources, wanted):
    assert wanted.items() <= commands(files(job({"resources": resources}))["job.sub"]).items()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("localhost:5000/a/b", "localhost:5000/a/b"),
        (f"localhost:5000/a:1.0@sha256:{'0' * 64}", f"localhost:5000/a@sha256:{'0' * 64}"),
        (f"python:3@sha256:{'0' * 64}", f"python@sha256:{'0' * 64}"),
    ],
)
def test_images(given, wanted):
    sub = commands(files(job({"image": given}))["job.sub"])
    assert sub["container_image"] == f"docker://{wanted}"
    assert "executable" not in sub


def test_completions_share_one_submit_file_and_know_their_index():
    field = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    container = {"command": ["echo", "part-$(I)"], "env": [{"name": "I", "valueFrom": field}]}
    made = files(job(container, completions=3, parallelism=2, completionMode="Indexed", activeDeadlineSeconds=60))
    sub = commands(made["job.sub"])
    assert (sub["arguments"], sub["environment"]) == (
        '"part-$(number)"',
        '"I=$(number) JOB_COMPLETION_INDEX=$(number)"',
    )
    assert 'JOB job_2 job.sub\nVARS job_2 number="2"\nRETRY job_2 6\n' in made["workflow.dag"]
    assert "PeriodicRemove = (time() - QDate > 60)" in made["workflow.dag"]
    assert "DAGMAN_MAX_JOBS_SUBMITTED = 2" in made["dagman.conf"]
    assert "DAGMAN_MAX_JOBS_SUBMITTED = 1" in files(job(completions=3))["dagman.conf"]


@pytest.mark.parametrize(
    ("spec", "tries", "verdicts"),
    [
        ({"completions": 9, "backoffLimit": 2}, [(1, 0), (0, 1), (-9, 0), (1, 0)], [1, 0, 1, 2]),
        ({"parallelism": 3, "backoffLimit": 1}, [(1, 0), (0, 0), (1, 0), (1, 1)], [1, 0, 0, 0]),
        (
            {"completions": 9, "completionMode": "Indexed", "backoffLimitPerIndex": 1, "maxFailedIndexes": 1},
            [(1, 0), (1, 0), (1, 1), (1, 0), (1, 1)],
            [1, 1, 1, 1, 2],
        ),
    ],
)
def test_failures_are_counted_over_all_jobs(spec, tries, verdicts, tmp_path):
    """A try is its exit status and the count of earlier ones. A verdict of 2 ends the run."""
    (tmp_path / "post").write_text(files(job(**spec))["_failures.sh"])
    done = [subprocess.run(["sh", "post", str(status), "7", str(retry)], cwd=tmp_path) for status, retry in tries]
    assert [each.returncode for each in done] == verdicts


def test_all_that_is_not_supported_is_named_at_once_with_its_line():
    text = FROM_KUBECTL.replace("volumes: []", "volumes: [{name: v}]\n      hostNetwork: true\n      restartpolicy: x")
    text = text.replace("resources: {}", "resources: {limits: {hugepages-2Mi: 1Gi, cpu:2, memory: 1GB}}")
    lines = refusal(f"{text}---\napiVersion: v1\nkind: Service\n").splitlines()
    wanted = [
        (21, "limits.hugepages-2Mi: this field is not supported"),
        (21, "limits.cpu:2: this field is not supported. Put a space after the colon"),
        (21, 'limits.memory: "1GB" is not a quantity'),
        (23, "spec.template.spec.volumes: this field is not supported"),
        (24, "spec.template.spec.hostNetwork: this field is not supported"),
        (25, 'Did you mean "restartPolicy"?'),
        (29, '"Service" is not supported'),
    ]
    assert len(lines) == len(wanted)
    for line, (number, words) in zip(lines, wanted, strict=True):
        assert line.startswith(f"<stdin>:{number}: ") and words in line


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
DOUBLING = [{"name": "V0", "value": "x"}] + [{"name": f"V{n + 1}", "value": f"$(V{n})" * 2} for n in range(60)]
MISTAKES = {
    '"Always" is not supported': job(pod={"restartPolicy": "Always"}),
    "spec.suspend": job(suspend=True),
    "a second container": job(pod={"containers": [{"image": "a"}, {"image": "b"}]}),
    '"image" is missing': job(pod={"containers": [{"name": "a"}]}),
    "is not an image": job({"image": "a\nexecutable = b"}),
    "cannot be a name": job(name="../up"),
    "expected a list": job({"command": "echo hello"}),
    "an item is empty": job({"args": ["a", None]}),
    "secretKeyRef": job({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s"}}}]}),
    "Use letters, digits and _": job({"env": [{"name": "A;B"}]}),
    "securityContext.runAsUser": job({"securityContext": {"runAsUser": 0}}),
    "nodeSelector.gpu": job(pod={"nodeSelector": {"gpu": ""}}),
    "Use amd64 or arm64": job(pod={"nodeSelector": {"kubernetes.io/arch": "x86"}}),
    "capabilities.add": job({"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}}}),
    "m means thousandths": job({"resources": {"limits": {"memory": "512m"}}}),
    "above its limit": job({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}),
    "GPUs come whole": job({"resources": {"limits": {"nvidia.com/gpu": 0.5}}}),
    "Give a whole number from 1": job(parallelism=0),
    "completionMode: Indexed": job(backoffLimitPerIndex=1),
    "NUL": job({"args": ["\0number\0"]}),
    "batch/v1": job() | {"apiVersion": "batch/v2"},
    "this key is repeated": FROM_KUBECTL + "kind: Job\n",
    "the tag !include": "kind: !include other.yaml",
    "not valid YAML": "kind: [",
    "not text": b"\xff\x00\x01",
    "no manifest": "executable = /bin/true\nqueue",
    "0 manifests": "# nothing\n",
    "more than 10,000 jobs": job(completions=10**9),
    "larger than": "#" * 2_000_000,
    "nested more than": "[" * 100_000,
    "refer to itself": "a: &a [*a]",
    "once aliases are expanded": BOMB,
    "expands to more than": job({"env": DOUBLING}),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_and_limits(words):
    assert words in refusal(MISTAKES[words])
