"""`status --watch` and completion, on a state that the test writes."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.model.drone import Drone
from overlay.model.resources import Resources
from overlay.model.sickness import SickNode
from overlay.store.store import Store

SITE = {"backend": "local", "shapes": {"s": {"cores": 1, "memory": "1GiB", "walltime": "1h"}}}


@pytest.fixture
def config(tmp_path):
    settings = {"name": "t", "state": f"sqlite:///{tmp_path}/state.db", "pool": {"collector": "127.0.0.1:1"}}
    (path := tmp_path / "overlay.yaml").write_text(yaml.safe_dump(settings | {"sites": {"hpc": SITE, "farm": SITE}}))
    node = SickNode(site="hpc", node="n7", symptom="is slow", cause="very", since=1e9, until=time.time() + 9999)
    with Store(tmp_path / "state.db", write=True) as store:
        store.save([], [], {"sick_nodes": msgspec.json.encode({node.key: node}).decode()})
    add_drones(path, [0])
    return path


def add_drones(config, serials):
    same = {"site": "hpc", "shape": "s", "size": Resources(1), "held_cores": 1, "walltime_s": 60, "requested_at": 1e9}
    with Store(config.parent / "state.db", write=True) as store:
        store.save([(Drone(name=f"t.hpc.s.{serial:010}", **same), None) for serial in serials], [], {})


def watch(config, *flags, **streams):
    command = [sys.executable, "-m", "overlay", "status", "-c", config, "--watch", "--every", "1s", *flags]
    return subprocess.Popen(command, text=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **streams)


def test_a_pipe_gets_each_change_and_a_broken_configuration_is_outlasted(config):
    with watch(config, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            first = json.loads(process.stdout.readline())
            assert (len(first["drones"]), first["sick_nodes"][0]["node"]) == (1, "n7")
            add_drones(config, [1])
            assert len(json.loads(process.stdout.readline())["drones"]) == 2
            config.rename(config.with_suffix(".away"))
            assert "overlay.yaml" in process.stderr.readline()
            config.with_suffix(".away").rename(config)
            assert len(json.loads(process.stdout.readline())["drones"]) == 2
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_a_terminal_is_redrawn_with_as_many_drones_as_fit(config):
    add_drones(config, range(100))
    ours, theirs = pty.openpty()
    with watch(config, stdout=theirs, env=os.environ | {"LINES": "30", "COLUMNS": "120"}) as process:
        try:
            os.close(theirs)
            seen = b""
            while seen.count(b"\x1b[2J") < 2:
                seen += os.read(ours, 65536)
        finally:
            process.kill()
            os.close(ours)
    screen = seen.split(b"\x1b[2J")[1].decode()
    assert "hpc/n7" in screen and "more drones" in screen and 15 < screen.count("\n") < 30


@pytest.mark.parametrize("words", [["--every", "5s"], ["--watch", "--every", "0"], ["--watch", "-c", "/nowhere"]])
def test_bad_input_ends_it_at_once(config, words):
    assert CliRunner().invoke(main, ["status", "-c", str(config), *words]).exit_code == 2


def test_bash_completes_commands_and_names(config):
    script = """eval "$(overlay completion bash)"
        try() { COMP_WORDS=(overlay "$@") COMP_CWORD=$# COMPREPLY=()
            _overlay_completion overlay; echo "${COMPREPLY[*]}"; }
        try sta; try drain -c "$1" ''; try clear -c /nowhere ''"""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script, "-", config], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["status", "farm hpc t.hpc.s.0000000000", ""], done.stderr


@pytest.mark.parametrize(("shell", "place"), [("zsh", "2"), ("fish", "hpc")])
def test_zsh_and_fish_are_answered(config, shell, place):
    assert f"_OVERLAY_COMPLETE={shell}_complete" in CliRunner().invoke(main, ["completion", shell.upper()]).output
    env = {"_OVERLAY_COMPLETE": f"{shell}_complete", "COMP_WORDS": "overlay explain hpc", "COMP_CWORD": place}
    assert (
        "hpc/n7" in CliRunner().invoke(main, [], env=env | {"OVERLAY_CONFIG": str(config)}, prog_name="overlay").output
    )


def test_a_node_is_explained(config):
    assert "is slow: very" in CliRunner().invoke(main, ["explain", "hpc/n7", "-c", str(config)]).output
    assert CliRunner().invoke(main, ["explain", "hpc/n8", "-c", str(config)]).exit_code == 1
    assert CliRunner().invoke(main, ["clear", "n7", "-c", str(config)]).exit_code == 2
