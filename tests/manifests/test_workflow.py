"""Argo Workflows. Their graphs are read back by overlay's reader of DAG files."""

import pytest

from tests.dag import graphs
from tests.dag.conftest import open_path  # noqa: F401
from tests.manifests.samples import SAY, commands, files, parameters, refusal, step, workflow


def steps(*groups, name="main", **more):
    return {"name": name, "steps": [group if isinstance(group, list) else [group] for group in groups]} | more


def dag(*tasks, name="main", **more):
    return {"name": name, "dag": {"tasks": list(tasks)} | more}


def said(manifest, *flags):
    made = files(manifest, *flags)
    return {name[:-4]: commands(text)["arguments"][1:-1] for name, text in made.items() if name.endswith(".sub")}


@pytest.fixture
def parents(open_path):  # noqa: F811
    def read(manifest):
        made = files(manifest)
        return graphs.parents(graphs.read(open_path, made["workflow.dag"], made))

    return read


def test_steps_and_dags_nest(parents):
    inner = dag(
        step("d", depends="(b.Succeeded || b.Skipped) && (c && a.Succeeded)"),
        step("a"),
        step("b", dependencies=["a"], withSequence={"count": 0}),
        step("c", dependencies=["a"], withItems=[1, 2]),
        step("e"),
        name="inner",
    )
    main = steps(step("parent"), [step("x", "inner"), {"name": "y", "inline": SAY}], step("last"))
    assert parents(workflow(main, inner, SAY)) == {
        "parent_": set(),
        "x_a": {"parent_"},
        "x_e": {"parent_"},
        "y": {"parent_"},
        "x_c_0": {"x_a"},
        "x_c_1": {"x_a"},
        "x_d": {"x_a", "x_c_0", "x_c_1"},
        "last": {"x_d", "x_e", "y"},
    }


def test_wide_stages_meet_in_one_node():
    wide = {"withSequence": {"count": 100}}
    text = files(workflow(steps(step("a", **wide), step("b", **wide)), SAY))["workflow.dag"]
    edges = [line.removeprefix("PARENT").split("CHILD") for line in text.splitlines() if line.startswith("PARENT")]
    assert [(len(before.split()), len(after.split())) for before, after in edges] == [(100, 1), (1, 100)]


def test_a_target_leaves_out_what_it_does_not_need():
    main = dag(step("a"), step("b", depends="a"), step("c", depends="a"), target="{{workflow.parameters.goal}}")
    assert list(said(workflow(main, SAY, arguments=parameters(goal="b")))) == ["a", "b"]


def test_parameters():
    main = steps(
        [step("default"), step("input", text="{{ inputs.parameters.who }}"), step("name", text="{{workflow.name}}")],
        [step("global", text="{{workflow.parameters.n}}"), step("foreign", text="{{.Name}}")],
        inputs={"parameters": [{"name": "who", "default": "nobody"}]},
    )
    manifest = workflow(main, SAY, arguments=parameters(n=1))
    wanted = {"default": "hello", "input": "nobody", "name": "w", "global": "1", "foreign": "'{{.Name}}'"}
    assert said(manifest) == wanted
    given = said(manifest, "-p", "who=a=b", "-p", "n={{workflow.name}}")
    assert given == wanted | {"input": "a=b", "global": "'{{workflow.name}}'"}
    assert "-p m: <stdin> has no such parameter. Use one of: n, who." in refusal(manifest, "-p", "m=2")
    assert "NAME=VALUE" in refusal(manifest, "-p", "n")


@pytest.mark.parametrize(
    ("loop", "text", "wanted"),
    [
        ({"withItems": ["a", 1.5, True]}, "{{item}}", ["a", "1.5", "true"]),
        ({"withItems": [{"os": "debian", "v": 9}]}, "{{item.os}}:{{item.v}}", ["debian:9"]),
        ({"withItems": [{"b": "1", "a": [1, None]}]}, "{{item}}", ["""'{""a"":[1,null],""b"":""1""}'"""]),
        ({"withParam": '[{"n": 1.10}, {"n": false}]'}, "{{item.n}}", ["1.10", "false"]),
        ({"withSequence": {"count": "2", "start": 5}}, "{{item}}", ["5", "6"]),
        ({"withSequence": {"start": 11, "end": 9, "format": "r%02X"}}, "{{item}}", ["r0B", "r0A", "r09"]),
    ],
)
def test_loops(loop, text, wanted):
    assert list(said(workflow(steps(step("a", text=text, **loop)), SAY)).values()) == wanted


@pytest.mark.parametrize(
    ("when", "wanted"),
    [
        ("{{item}} == a", ["a"]),
        ("'{{item}}' != \"a\"", ["b", "1.0", "true"]),
        ("{{item}} == 1", ["1.0"]),
        ("'{{item}}' == 1", []),
        ("{{item}} == true", ["true"]),
        ("{{item}} == a || {{item}} == b && 2 < 10", ["a", "b"]),
        ("{{item}} == a || true && 'x || y' == x", ["a"]),
    ],
)
def test_conditions_that_are_known_at_submission(when, wanted):
    looped = step("a", text="{{item}}", withItems=["a", "b", 1.0, True], when=when)
    assert list(said(workflow(steps(looped, step("last")), SAY)).values()) == [*wanted, "hello"]


@pytest.mark.parametrize("when", ["a-b == a", "a < b", "(a == a)", "a =~ a", "a", "a == a &&", "1 + 1 == 2", "!true"])
def test_other_conditions_are_refused(when):
    assert f'when: "{when}" is not supported' in refusal(workflow(steps(step("a", when=when)), SAY))


def test_what_follows_a_skipped_task_waits_for_what_went_before(parents):
    main = dag(step("a"), step("b", depends="a", when="false"), step("c", depends="b"))
    assert parents(workflow(main, SAY)) == {"a": set(), "c": {"a"}}


def test_a_template_s_choice_of_machines_replaces_the_workflow_s():
    anywhere = SAY | {"name": "any", "nodeSelector": {"kubernetes.io/os": "linux"}}
    main = steps([step("a"), step("b", "any")])
    made = files(workflow(main, SAY, anywhere, nodeSelector={"kubernetes.io/arch": "arm64"}))
    assert [commands(made[name]).get("requirements") for name in ("a.sub", "b.sub")] == [
        'TARGET.Arch == "aarch64"',
        None,
    ]


def test_retries_limits_and_deadlines():
    retrying = {"retryStrategy": {"limit": "3", "backoff": {"duration": "1m30s", "factor": 2, "cap": "1h"}}}
    slow = SAY | {"name": "slow", "activeDeadlineSeconds": 30} | retrying
    main = steps([step("a"), step("b", "slow")], parallelism=1)
    made = files(workflow(main, SAY, slow, parallelism=5, retryStrategy={"limit": 1}))
    wanted = {"RETRY a 1", "RETRY b 3", "SCRIPT PRE b /bin/sh _backoff.sh $RETRY 90 2 3600"}
    assert wanted | {"CATEGORY a group0", "CATEGORY b group0", "MAXJOBS group0 1"} <= {
        *made["workflow.dag"].split("\n")
    }
    assert "DAGMAN_MAX_JOBS_SUBMITTED = 5" in made["dagman.conf"]
    assert [commands(made[name]).get("+MaxRuntime") for name in ("a.sub", "b.sub")] == [None, "30"]


def test_a_template_that_is_never_called_is_checked_too_and_nothing_follows_from_a_refusal():
    main = steps(step("a", onExit="say"), {"name": "b", "templateRef": {"name": "x"}}, step("c", "wait"))
    unused = SAY | {"name": "unused", "daemon": True}
    lines = refusal(workflow(main, SAY, unused, {"name": "wait", "suspend": {}}, onExit="say")).splitlines()
    assert [line.split(": ")[1].rpartition(".")[2] for line in lines] == [
        "onExit",
        "templateRef",
        "daemon",
        "suspend",
        "onExit",
    ]


def chain(length, width):
    calls = [steps([step(f"s{k}", f"t{n + 1}") for k in range(width)], name=f"t{n}") for n in range(length)]
    return workflow(*calls, {"name": f"t{length}", "steps": []})


def taking(*artifacts):
    return workflow(SAY | {"inputs": SAY["inputs"] | {"artifacts": [{"name": "f", "raw": {}} | a for a in artifacts]}})


MAKE = SAY | {"outputs": {"artifacts": [{"name": "f", "path": "/tmp/f"}]}}
FILE, GO_ON = "{{steps.a.outputs.artifacts.f}}", {"continueOn": {"failed": True}}
PASSED = {"arguments": {"artifacts": [{"name": "f", "from": FILE}]}}
RESULT = "{{tasks.a.outputs.result}}"
MISTAKES = {
    "tasks wait for each other": workflow(dag(step("a", depends="b"), step("b", depends="a")), SAY),
    'no task of this DAG is called "z"': workflow(dag(step("a", dependencies=["z"])), SAY),
    'no template is called "z"': workflow(steps(step("a", "z"))),
    "is also on line": workflow(steps(step("a"), step("a")), SAY),
    "cannot be a name": workflow(steps(step("a\nJOB b")), SAY),
    "has no value. Give it one, or use -p x=": workflow(SAY, arguments={"parameters": [{"name": "x"}]}),
    "is not among these": workflow(SAY, arguments={"parameters": [{"name": "x", "value": "c", "enum": ["a"]}]}),
    "{{inputs.parameters.x}} is unknown": workflow(steps(step("a", text="{{inputs.parameters.x}}")), SAY),
    f"{RESULT} is unknown": workflow(dag(step("a"), step("b", text=RESULT)), SAY),
    "that is no loop": workflow(dag(step("a", withItems=[1]), step("b", text=RESULT, depends="a")), SAY),
    "needed at submission": workflow(dag(step("a"), step("b", withParam=RESULT, depends="a")), SAY),
    "when: this is needed at submission": workflow(dag(step("a"), step("b", when=RESULT, depends="a")), SAY),
    "Use a path below /tmp": taking({"path": "/tmp/../data"}),
    "overlaps": taking({"path": "/tmp/a"}, {"name": "g", "path": "/tmp/a/b"}),
    '"755" is no mode': taking({"path": "/tmp/a", "mode": 755}),
    "s3: this field is not supported": taking({"path": "/tmp/a", "s3": {"key": "k"}}),
    '"f" is not given': taking({"path": "/tmp/a", "raw": None}),
    f"value: {FILE} is unknown": workflow(steps(step("a"), step("b", text=FILE)), MAKE),
    f'from: "{FILE}" is unknown': workflow(steps(step("a", **GO_ON), step("b", **PASSED)), MAKE),
    "failed: this is supported only on": workflow(steps(step("a", "b", **GO_ON)), steps(step("a"), name="b"), SAY),
    'beside "depends"': workflow(dag(step("a", **GO_ON), step("b", depends="a.Succeeded")), SAY),
    "expressions": workflow(steps(step("a", text="{{= 1 + 1 }}")), SAY),
    "never succeeds": workflow(dag(step("a", withParam="[]"), step("b", depends="a.Succeeded")), SAY),
    "not a JSON list": workflow(steps(step("a", withParam="[" * 5000)), SAY),
    "only on a container or script": workflow(steps(step("a"), retryStrategy={"limit": 1}), SAY),
    "a caller's parallelism": workflow(steps(step("a", "b"), parallelism=1), steps(step("a"), name="b"), SAY),
    "nothing would run": workflow(steps()),
    "recursion": workflow(steps(step("a", "main"))),
    "nested more than 30": chain(100, 1),
    "expands to more than": chain(25, 4),
    "more than 10,000 items": workflow(steps(step("a", withSequence={"count": 2**31 - 1})), SAY),
    "more than 10,000 jobs": workflow(steps([step(name, withSequence={"count": 6000}) for name in "ab"]), SAY),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_and_limits(words):
    assert words in refusal(MISTAKES[words])


@pytest.mark.parametrize("depends", ["a || b", "a.Failed", "!a", "a && b || b", "(a && b) || a", "a &&", "(a", "a b"])
def test_a_condition_other_than_success_is_refused(depends):
    assert f'"{depends}" is not supported' in refusal(
        workflow(dag(step("a"), step("b"), step("c", depends=depends)), SAY)
    )
