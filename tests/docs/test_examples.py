"""Each block of the manual has a tag, and is checked as what the tag says. test_tour.py runs what needs a pool."""

import json
import re
import subprocess
import tomllib
from importlib.metadata import entry_points
from inspect import signature
from unittest.mock import Mock, create_autospec, patch

import pytest
import yaml

from overlay import client
from overlay.model.errors import BadInput
from overlay.signals.series import read_series
from overlay.twin.traces.read import read_trace
from tests import programs
from tests.docs import commands, settings
from tests.docs.pages import BLOCKS, PAGES, ROOT, blocks_in, spans_in
from tests.policy.plugged import installed


def check_yaml(block, folder):
    if block.text.startswith("pipeline:"):
        check_pipeline(block.text)
    elif "scrape_configs:" in block.text:
        (folder / "alerts.yml").symlink_to(ROOT / "monitoring/alerts.yml")
        promtool("config", folder, block.text)
    elif block.place.startswith("plug-ins.md"):
        with the_manuals_plug_in(folder / "site"):
            settings.check_configuration(block.text, folder)
    else:
        settings.check_configuration(block.text, folder)


def the_manuals_plug_in(folder):
    first = {block.tag: block.text for block in reversed(BLOCKS) if block.place.startswith("plug-ins.md")}
    points = tomllib.loads(first["toml"])["project"]["entry-points"]["overlay.policies"]
    return installed(folder, "my_package", first["python"], points)


def check_pipeline(text):
    """Each step's keys, against the signature of the class behind its tag."""

    tags = entry_points(group="cobald.config.yaml_constructors")
    for step in yaml.compose(text).value[0][1].value:
        signature(tags[step.tag[1:]].load().__init__).bind_partial(**{key.value: None for key, _ in step.value})


def promtool(what, folder, text):
    (file := folder / "prometheus.yml").write_text(text)
    done = subprocess.run([programs.promtool(), "check", what, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def check_promql(block, folder):
    rules = [{"record": f"rule{number}", "expr": line} for number, line in enumerate(block.text.splitlines())]
    promtool("rules", folder, yaml.safe_dump({"groups": [{"name": "manual", "rules": rules}]}))
    # tests/web/test_monitoring.py holds this page to what is served.
    listed = spans_in((ROOT / "docs/monitoring.md").read_text())
    assert [name for name in re.findall(r"\boverlay_(\w+)", block.text) if name not in listed] == []


def check_python(block, _):
    """It is run. The client's calls reach only their signatures; tests/client runs the example notebook on a pool."""
    run = create_autospec(client.Run, instance=True)
    run.failures.return_value = [Mock(spec=[*dir(client.Result), *client.Result.__annotations__])]
    with patch.object(client, "map", create_autospec(client.map, return_value=run)):
        exec(compile(block.text, block.place, "exec"), {"c": Mock()})  # `c` is JupyterHub's


def check_attributes(block, _):
    for name in re.findall(r"\+(Overlay\w+)", block.text):
        assert re.search(rf"\b{name}\b", commands.source()), f"nothing reads {name}"


def check_csv(block, folder):
    (file := folder / "table.csv").write_text(block.text)
    header, *rows = block.text.splitlines()
    if header.startswith("utc,"):
        assert len(read_series(file, header.split(",")[1]).times) == len(rows)
    else:
        assert len(read_trace(file).jobs) == len(rows)


def check_toml(block, _):
    for group in tomllib.loads(block.text)["project"]["entry-points"]:
        assert f'"{group}"' in commands.source(), f"nothing reads the entry points {group}"


def check_text(block, _):
    """Output, a drawing, or the settings of a program that the tests do not have."""
    assert not re.search(r"(?m)^(\$ |(\.venv/bin/|make |overlay )[a-z]|\+\w+ +=|queue\b)", block.text), "it is code"


CHECKS = {
    "sh": lambda block, _: commands.check_shell(block),
    "console": lambda block, _: commands.check_shell(block),
    "yaml": check_yaml,
    "python": check_python,
    "condor": check_attributes,
    "promql": check_promql,
    "csv": check_csv,
    "json": lambda block, _: json.loads(block.text),
    "toml": check_toml,
    "text": check_text,
}


def check(block, folder):
    assert block.tag in CHECKS, f"give the block one of the tags {', '.join(CHECKS)}"
    CHECKS[block.tag](block, folder)


def check_span(text, folder):
    commands.check_span(text)
    settings.check_span(text, folder)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_a_block_is_right(block, tmp_path):
    check(block, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_keys_in_sentences_are_right(page, tmp_path):
    faults = {}
    for text in dict.fromkeys(spans_in(page.read_text())):
        try:
            check_span(text, tmp_path)
        except (AssertionError, BadInput) as error:
            faults[text] = str(error)
    assert faults == {}


@pytest.mark.parametrize(
    ("tag", "text", "complaint"),
    [
        ("", "overlay status", "one of the tags"),
        ("text", "overlay status", "it is code"),
        ("sh", "overlay stats", "no command stats"),
        ("sh", "cd && X=$(overlay token --owners ada)", "no --owners"),
        ("console", "$ overlay simulate --max-delay 24", "has no unit"),
        ("sh", "overlay probe", "Missing argument"),
        ("sh", "overlay status 'open", "unexpected EOF"),
        ("sh", "overlai status", "is unknown"),
        ("sh", "make tset", "No rule"),
        ("sh", ".venv/bin/python benchmarks/burst.py --job 3", "no --job"),
        ("sh", ".venv/bin/python benchmarks/locality.py", "needs `python -m`"),
        ("sh", "python benchmarks/burst.py", "only .venv/bin/python"),
        ("sh", "OVERLAY_NONE=1 overlay status", "nothing reads"),
        ("sh", "cp systemd/other.service /etc", "the clone has no"),
        ("sh", "pip install '.[ec2,ec3]'", "no extra ec3"),
        ("sh", "pip install overlay", "not ours"),
        ("yaml", "drone: {idle_exits: 5m}", "unknown key"),
        ("yaml", "shapes: {node: {walltime: 90}}", "no unit"),
        ("yaml", "pipeline:\n- !OverlaySite {file: x}", "unexpected keyword"),
        ("yaml", "scrape_configs: [{name: x}]", "name not found"),
        ("python", "from overlay import client\nclient.map('a', 'b', run_time='1m')", "unexpected keyword"),
        ("condor", "+OverlayMostDelay = 1", "nothing reads"),
        ("promql", "sum(overlay_jobs", "unclosed"),
        ("promql", "overlay_job", "job"),
        ("csv", "job,submit\n1,2", "runtime"),
    ],
)
def test_a_wrong_block_is_caught(tag, text, complaint, tmp_path):
    (block,) = blocks_in(f"```{tag}\n{text}\n```")
    with pytest.raises((AssertionError, BadInput, TypeError), match=complaint):
        check(block, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "overlay report [--per K]",
        "overlay run --log-format xml",
        "drone.idle_exits",
        "web: {port: 1}",
        "tests/no.py",
    ],
)
def test_a_wrong_span_is_caught(text, tmp_path):
    with pytest.raises((AssertionError, BadInput)):
        check_span(text, tmp_path)
