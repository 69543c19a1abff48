import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def survivors(output):
    folder = re.search(r"sshd in (\S+)", output)[1]
    assert not Path(folder).exists()
    return [process.info for process in psutil.process_iter(["cmdline", "environ"]) if folder in str(process.info)]


def test_the_demo_and_the_example_run_from_a_wheel_outside_the_checkout(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", source], check=True
    )
    shutil.rmtree(source)
    # Without site, the editable install cannot stand in for a file that the wheel lacks.
    path = os.pathsep.join([str(tmp_path / "site"), *(entry for entry in sys.path if entry.endswith("site-packages"))])
    command = [sys.executable, "-S", "-m", "overlay", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "49 jobs ran" in done.stdout
    assert "hpc/wide: memory" in done.stdout
    assert survivors(done.stderr) == []
    example = [*command[:-1], "simulate", "--policy", "static", "--out", "run"]
    subprocess.run(example, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    assert "<svg" in (tmp_path / "run/report.html").read_text()


def test_ctrl_c_leaves_nothing_behind():
    command = [sys.executable, "-m", "overlay", "demo"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as demo:
        output = ""
        while not re.search(r"[1-9][0-9]* running", output):
            line = demo.stderr.readline()
            assert line, output
            output += line
        os.killpg(demo.pid, signal.SIGINT)
        output += demo.stderr.read()
    assert "Traceback" not in output
    assert survivors(output) == []
