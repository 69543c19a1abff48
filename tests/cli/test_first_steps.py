"""`init`, `probe` and `run`, as a new admin takes them."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.waiting import wait_for
from overlay.setup import load_setup

STAGES = ["connect", "submit", "pending", "started", "joined", "drained", "ended"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def init(path, *flags, answers=None, status=0):
    done = CliRunner().invoke(main, ["init", "-c", str(path), *map(str, flags)], answers, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def start_probe(overlay, *flags):
    command = [sys.executable, "-m", "overlay", "probe", "hpc", "--json", "-c", overlay.path, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def findings(process, status):
    found = json.loads(process.communicate(timeout=200)[0])
    assert process.returncode == status, found
    return found


def test_init_then_probe_then_run_and_a_probe_beside_the_daemon(overlay):
    lab, ssh = overlay.lab, overlay.lab.ssh
    answers = ["my pool", "lab", lab.collector, lab.overlay_token, lab.drone_token, "", "", ssh["host"], ssh["user"]]
    answers += [ssh["key_file"], "closed", "", "", "16", lab.condor_dir]
    flags = ["--port", ssh["port"], "--known-hosts", ssh["known_hosts"], "--condor-config=NETWORK_INTERFACE=127.0.0.1"]
    said = init(overlay.path, *flags, answers="".join(f"{answer}\n" for answer in answers))
    assert "batch: 1 node of 64 cores and 256000 MiB, up to 1d" in said
    assert said.count("Try again") == 2
    written = overlay.path.read_text()
    assert "stays as it is" in init(overlay.path, status=2)
    assert overlay.path.read_text() == written
    overlay.command("check", "--connect")
    lines = overlay.command("probe", "hpc").splitlines()
    assert [line.split()[:2] for line in lines[:-1]] == [["ok", stage] for stage in STAGES]

    # Only the pace differs from what was written.
    overlay.config = yaml.safe_load(written) | {"cycle": "1s"}
    overlay.start()
    cluster = overlay.submit_gated("request_cpus = 8", count=3)
    overlay.wait_for_starts(2)
    found = findings(start_probe(overlay), 0)
    assert "leaving: drained" in found["log"]
    assert len(overlay.starts()) == 2, "the probe's drone takes no job"
    overlay.open_gate()
    assert all("@lab.hpc.batch." in slot for slot in overlay.finished(cluster, 3))
    assert "probe-" not in overlay.log
    assert "WARNING" not in overlay.log
    assert not list((lab.work_dir / ".overlay").glob("probe-*"))


def test_a_probe_names_the_stage_that_failed_and_leaves_nothing_behind(overlay):
    def last(found):
        assert (found["ok"], found["left_behind"], overlay.slurm_jobs("PD,R")) == (False, None, [])
        assert [stage["ok"] for stage in found["stages"]][::-1][1:] == [True] * (len(found["stages"]) - 1)
        return found["stages"][-1]["stage"], found["stages"][-1]["detail"]

    overlay.site["shapes"] |= {
        "broken": overlay.shape | {"drone": {"condor_dir": "/nowhere"}},
        "refused": overlay.shape | {"options": {"partition": "nonesuch"}},
        "stuck": overlay.shape | {"options": {"partition": "closed"}},
    }
    overlay.save()
    assert 'Did you mean "hpc"' in overlay.command("probe", "hcp", status=2)
    said = overlay.command("probe", "hpc", "--shape=broken", status=1)
    assert "FAILED  joined" in said
    assert "/nowhere/sbin/condor_master is missing" in said
    assert "FAILED  submit" in overlay.command("probe", "hpc", "--shape=refused", status=1)
    assert "PartitionDown" in overlay.command("probe", "hpc", "--shape=stuck", "--wait=3s", status=1)
    process = start_probe(overlay, "--shape=stuck")
    wait_for(lambda: overlay.slurm_jobs("PD"), "its drone")
    process.send_signal(signal.SIGINT)
    assert last(findings(process, 1))[1] == "interrupted"
    overlay.lab.stop("sshd")
    assert "FAILED  connect" in overlay.command("probe", "hpc", status=1)


def test_a_probe_works_for_another_back_end(overlay):
    shape = {"cores": 1, "memory": "1GiB", "walltime": "1h"}
    overlay.config["sites"] = {"here": {"backend": "local", "limits": {"cores": 1}, "shapes": {"one": shape}}}
    assert [stage["stage"] for stage in overlay.json("probe", "here")["stages"] if stage["ok"]] == STAGES


def commands(folder, **scripts):
    """Stand-ins for a site with what the lab lacks."""
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    return ["--yes", "--collector=cm.example.org", f"--command-dir={folder}"]


def printing(*lines):
    return "cat <<'END'\n" + "\n".join(lines) + "\nEND"


def test_init_follows_a_centres_partitions_and_the_accounts_limits(tmp_path):
    flags = commands(
        tmp_path,
        sinfo=printing(
            "kind|cpu*|up|7-00:00:00|2|32|64000|(null)",
            "kind|cpu*|up|7-00:00:00|100|128|256000|(null)",
            "kind|gpu.a100|up|30:00|4|64|512000|gpu:a100:4(S:0-1)",
            "kind|whole|up|infinite|8|48|1|(null)",
            "kind|wide|up|infinite|8|48|96000|(null)",
            "kind|old|down|infinite|8|48|96000|(null)",
        ),
        scontrol=printing(
            "PartitionName=cpu MaxMemPerCPU=1500 QoS=shared",
            "PartitionName=whole OverSubscribe=EXCLUSIVE",
            "PartitionName=wide MinNodes=4",
        ),
        sacctmgr='case $4 in qos) echo "shared||4|12:00:00|" ;; *) echo "a: \\$(b)|10|||cpu=200,mem=1T|" ;; esac',
    )
    init(path := tmp_path / "a.yaml", *flags, "--partitions=cpu, gpu.a100,whole")
    site = load_setup(path).config.sites["hpc"]
    assert (site.limits.cores, site.limits.drones, site.options) == (200, 4, {"account": "a: $(b)"})
    assert {name: (s.cores, s.memory_mb, s.gpus, s.walltime_s, s.options) for name, s in site.shapes.items()} == {
        "cpu": (50, 75000, 0, 12 * 3600, {"partition": "cpu"}),
        "gpu-a100": (16, 128000, 1, 1800, {"partition": "gpu.a100"}),
        "whole": (48, 98304, 0, 2 * 86400, {"partition": "whole", "mem": "0"}),
    }
    # What it leaves as comments is valid too.
    init(other := tmp_path / "b.yaml", *flags)
    text = other.read_text()
    for key in ("budget", "downtimes", "whole: {", "gpu-a100", "condor_dir"):
        text = text.replace(f"# {key}", key)
    other.write_text(text)
    assert len(load_setup(other).designs) == 3

    for wrong, cure in {
        "--partitions=wide": "not open to this account",
        "--cores=many": "--cores",
        "--backend=lsf": "site-configs",
        "--user=me": "Give --host too",
        "--pool-token=/nowhere": "no file that can be read",
        "--condor-config=A": "Write it like",
    }.items():
        assert cure in init(tmp_path / "c.yaml", *flags, wrong, status=2)
    assert "--collector has no default" in init(tmp_path / "c.yaml", "--yes", status=2)
    assert "--command-dir" in init(tmp_path / "c.yaml", *flags, "--backend=pbs", status=1)
    assert not os.path.lexists(tmp_path / "c.yaml")


def test_init_reads_the_queues_of_pbs(tmp_path):
    on = {"enabled": "True", "started": "True"}
    most = {"resources_max": {"ncpus": 4, "walltime": "36:00:00"}, "max_queued": "[u:PBS_GENERIC=20]"}
    queues = {"Queue": {"workq": on | most, "shut": on | {"enabled": "False"}}}
    nodes = {"nodes": {name: {"resources_available": {"ncpus": 16, "mem": "33554432kb"}} for name in "ab"}}
    flags = commands(tmp_path, qstat=printing(json.dumps(queues)), pbsnodes=printing(json.dumps(nodes)))
    path = tmp_path / "a.yaml"
    assert "shut" not in init(path, *flags, "--backend=PBS")
    site = load_setup(path).config.sites["hpc"]
    shape = site.shapes["workq"]
    assert (site.limits.drones, shape.cores, shape.memory_mb, shape.walltime_s) == (20, 4, 8192, 36 * 3600)
    assert shape.options == {"queue": "workq"}


def test_init_says_how_to_try_a_rejected_login_again(overlay, tmp_path):
    ssh, keys = overlay.lab.ssh, overlay.lab.dir / "ssh/authorized_keys"
    flags = ["--yes", "--collector=cm.example.org", *(f"--{key.replace('_', '-')}={ssh[key]}" for key in ssh)]
    right, record = keys.read_text(), tmp_path / ".local/state/overlay/ssh-logins"
    keys.write_text("")
    assert f"once {record} is removed" in init(tmp_path / "new.yaml", *flags, status=1)
    keys.write_text(right)
    shutil.rmtree(record)
    assert "Wrote" in init(tmp_path / "new.yaml", *flags)
