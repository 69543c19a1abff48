"""The manual's commands and submit files, as they are written, against a real pool with a daemon and a drone."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.waiting import wait_for
from tests.client.rig import become_researcher
from tests.docs.commands import CONDOR, commands_in, lines_of, program_of
from tests.docs.pages import BLOCKS, ROOT
from tests.sites.ec2_rig import free_port

RUN = ("overlay", "curl", "jq", "echo", "api", *CONDOR)
# Minutes of work, or with tests of their own: those in tests/cli, tests/twin and tests/daemon/test_sick_nodes.py.
NOT_RUN = re.compile(r"overlay (bench|compare|tune|demo|init|probe|run|import|migrate|simulate --out)\b|hpc/node1")
TRACE = "job,submit,runtime,cores\n1,2022-01-01T00:00:10Z,100,2\n2,2022-01-01T00:00:20Z,100,1\n"
HOURS = "".join(f"2022-{day}T{hour:02}:00,{300 + hour}\n" for day in ("06-30", "07-01") for hour in range(24))
SAMPLES = {
    **dict.fromkeys(("last-month.json", "jobs.json"), TRACE),  # a trace is known by its content
    **dict.fromkeys(("analyse.sh", "run.sh", "fit.sh", "analysis.sif", "my.token"), "#!/bin/sh\n"),
    "intensity.csv": f"utc,DE\n{HOURS}",
    "images.txt": "0001.fits\n",
    "jobs.sub": "executable = analyse.sh\nqueue 2\n",
    "work.dag": "JOB one jobs.sub\n",
}


def folder_with_samples(overlay, name):
    (folder := overlay.lab.work_dir / name).mkdir(0o777)
    folder.chmod(0o777)
    for file, text in SAMPLES.items():
        (folder / file).write_text(text)
        (folder / file).chmod(0o777)
    for file in overlay.save(), *ROOT.glob("site-configs/htcondor/*.cpf"):
        shutil.copy(file, folder)
    shutil.copytree(ROOT / "examples/manifests", folder / "examples/manifests")
    return folder


def runnable_lines():
    """Each once, after the variables and functions that its block has defined."""
    found = {}
    for block in (block for block in BLOCKS if block.tag in ("sh", "console")):
        before = []
        for line in lines_of(block):
            if re.match(r"\w+(\(\)|=\S*$|=\$\()", line):
                before.append(line)
            elif _is_runnable(line):
                found.setdefault("\n".join([*before, line.replace(".venv/bin/", "")]), block.place)
    return found


def _is_runnable(line):
    """Not if it reads a job log that the manual only cites, or names another machine."""
    is_local = all(host in ("127.0.0.1:8642", "localhost") for host in re.findall(r"://([^/\s]+)", line))
    needs_more = re.search(r"reference\.yaml|\.gz\b|sudo |\$EDITOR", line) or NOT_RUN.search(line)
    return is_local and not needs_more and all(program_of(words) in RUN for words in commands_in(line))


def run(script):
    if re.fullmatch(r"overlay [^|&;<>$\n]*", script):  # in this process, which saves a second
        done = CliRunner().invoke(main, shlex.split(script)[1:], catch_exceptions=False)
        return done.exit_code, done.output
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_real_condor_submit_takes_each_submit_file(overlay):
    folder = folder_with_samples(overlay, "files")

    def jobs_of(text):
        text = text if "queue" in text else f"executable = run.sh\n{text}queue\n"
        command = ["env", "-C", folder, "condor_submit", "-dry-run", "-", "-"]
        return overlay.lab.run(*command, input=text, check=False).count("ProcId=")

    files = [block for block in BLOCKS if block.tag == "condor"]
    assert len(files) > 4 and [block.place for block in files if not jobs_of(block.text)] == []
    assert not jobs_of("+MaxRuntime = 2 hours\n")


def test_the_commands_run(overlay, monkeypatch, request):
    lab, port, recorded = overlay.lab, free_port(), overlay.lab.dir / "recorded.jsonl"
    monkeypatch.setenv("HOME", str(lab.dir))
    del overlay.config["state"]
    overlay.config |= {"name": "physics", "web": {"listen": port}}
    overlay.site["limits"] = {"cores": 4}
    overlay.start("--record", recorded)
    cluster = overlay.submit_gated("request_cpus = 4", count=2)
    overlay.wait_for_starts(1)
    (drone,) = wait_for(lambda: overlay.drones("serving"), "the drone to serve")
    become_researcher(lab, monkeypatch, request)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("OVERLAY_CONFIG", str(overlay.path))
    monkeypatch.setenv("no_proxy", "*")
    ours = {
        r"physics\.hpc\.node\.\w+": drone["name"],
        r"\b12\.\d\b": f"{cluster}.1",
        ":8642": f":{port}",
        "/etc/overlay/overlay.yaml": str(overlay.path),
        "recorded.jsonl": str(recorded),
        r"\bcurl ": "curl --fail-with-body ",
    }
    lines, faults = runnable_lines(), {}
    for number, (script, place) in enumerate((lines | {"overlay explain 999.0": "a wrong one"}).items()):
        for theirs, real in ours.items():
            script = re.sub(theirs, real, script)
        monkeypatch.chdir(folder_with_samples(overlay, str(number)))
        status, output = run(script)
        if status:
            faults[place] = script, output
    assert list(faults) == ["a wrong one"], faults
    assert len(lines) > 20
