"""Real drones on the lab's Slurm, with no daemon."""

import hashlib
import io
import re
import shutil
import tarfile
from pathlib import Path

import psutil
import pytest

from overlay.lab.waiting import wait_for
from overlay.setup import load_setup
from overlay.sites.script import drone_script

NAME = "lab.hpc.node.0123456789"


class Drone:
    def __init__(self, overlay, *sbatch, name=NAME, **settings):
        self.lab = lab = overlay.lab
        self.scratch = lab.work_dir / "scratch"
        lab.run("mkdir", "-p", self.scratch)
        drone = overlay.config["drone"] | {"scratch_dir": str(self.scratch)} | settings
        overlay.config["drone"] = {key: value for key, value in drone.items() if value is not None}
        design = load_setup(overlay.save()).designs["/".join(name.split(".")[1:3])]
        script = drone_script(name, design, idle_exit_s=design.shape.idle_exit_s, default_runtime_s=10)
        self.job = lab.run("sbatch", "--parsable", "-c4", "--output=drone-%j.log", *sbatch, input=script).strip()

    def slot(self, *attributes):
        asked = ("condor_status", "-constraint", "PartitionableSlot", "-af:t", *attributes)
        return wait_for(lambda: self.lab.run(*asked).rstrip("\n"), "the drone to join").split("\t")

    def end(self):
        """Its state and log, once it has gone and left nothing behind."""
        wait_for(lambda: not self.lab.run("squeue", "-h", "-j", self.job), "the drone to end", 150)
        assert list(self.scratch.iterdir()) == []
        state = self.lab.run("squeue", "-h", "-t", "all", "-j", self.job, "-o", "%T").strip()
        return state, self.log

    @property
    def log(self):
        file = self.lab.work_dir / f"drone-{self.job}.log"
        return file.read_text() if file.exists() else ""


def tarball(overlay):
    """HTCondor's own layout. The programs are links, which keeps it small."""
    with tarfile.open(path := overlay.lab.work_dir / "condor.tar.gz", "w:gz") as archive:
        for folder in ("bin", "sbin", "libexec"):
            link = tarfile.TarInfo(f"condor-23/{folder}")
            link.type, link.linkname = tarfile.SYMTYPE, str(overlay.lab.condor_dir / folder)
            archive.addfile(link, io.BytesIO())
    return {"url": path.as_uri(), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def test_a_drone_says_who_it_is_keeps_its_token_and_leaves_when_idle(overlay):
    text = 'a "b" \\ $(LOG) $ENV(HOME) `id` #'
    overlay.shape["attributes"] = {"Log": text, "Tier": 2, "HasMatlab": True, "Microarch": "wishful"}
    lab = overlay.lab
    cluster = lab.submit("executable = /usr/bin/env\noutput = env.txt\nqueue")
    overlay.submit_gated()  # keeps the drone while it is looked at
    drone = Drone(overlay, setup=["set -x", "echo set up by the site"])
    names = ("OverlayDrone", "TardisDroneUuid", "OverlaySite", "OverlayShape", "TotalSlotCpus", "TotalSlotMemory")
    assert drone.slot(*names, "Log", "Tier", "HasMatlab") == [NAME, NAME, "hpc", "node", "4", "8192", text, "2", "true"]
    address, microarch = drone.slot("MyAddress", "Microarch")
    assert "CCBID" in address
    assert microarch != "wishful"
    assert drone.slot("ClassAdLifetime") == ["180"]
    signature = lab.drone_token.read_text().strip().rpartition(".")[2]
    (token_file,) = drone.scratch.glob("*/tokens/*")
    assert token_file.stat().st_mode & 0o077 == 0
    for process in psutil.process_iter(["cmdline", "environ"]):
        assert signature not in str(process.info)
    logs = "".join(path.read_text() for path in drone.scratch.glob("*/log/*Log"))
    overlay.open_gate()
    overlay.finished(cluster)
    state, log = drone.end()
    assert state == "COMPLETED"
    assert "set up by the site" in log
    assert "leaving: idle" in log
    assert signature not in log + logs + (lab.work_dir / "env.txt").read_text()


@pytest.mark.parametrize("where", ["PATH", "tarball"])
def test_htcondor_is_found(overlay, where):
    cluster = overlay.submit()
    Drone(overlay, condor_dir=None, condor_tarball=tarball(overlay) if where == "tarball" else None)
    overlay.finished(cluster)


def test_each_way_of_failing_to_start_is_named(overlay, tmp_path):
    lab, plain = overlay.lab, dict(overlay.config["drone"])
    shutil.copy(lab.token("drone", "READ"), weak := tmp_path / "weak.token")
    (forged := tmp_path / "forged.token").write_text(lab.drone_token.read_text().strip()[:-8] + "AAAAAAAA")
    causes = {
        "/nowhere/sbin/condor_master is missing": {"condor_dir": "/nowhere"},
        "HTCondor is not on the worker's PATH": {"condor_dir": None, "setup": [f"PATH={path_without_condor(lab)}"]},
        "has the checksum": {"condor_dir": None, "condor_tarball": tarball(overlay) | {"sha256": "0" * 64}},
        "cannot download": {"condor_dir": None, "condor_tarball": {"url": "file:///nowhere", "sha256": "0" * 64}},
        "set-up line 2 ended with status 127": {"setup": ["true", "module load condor"]},
        "set-up took longer": {"setup": ["sleep 300"], "boot_timeout": "2s"},
        "cannot make a scratch folder in /nowhere": {"scratch_dir": "/nowhere"},
        "HTCondor stopped before it joined": {"condor_config": plain["condor_config"] | {"START": "(("}},
        "could not join the pool": {
            "condor_config": plain["condor_config"] | {"COLLECTOR_HOST": f"127.0.0.1:{lab.ssh['port']}"},
            "boot_timeout": "20s",
        },
        "the collector refuses the drone": {"token_file": str(weak)},
        "Check drone.token_file": {"token_file": str(forged)},
    }
    drones = {}
    for cause, settings in causes.items():
        overlay.config["drone"] = plain
        drones[cause] = Drone(overlay, **settings)
    wait_for(lambda: not lab.run("squeue", "-h"), "all of them to give up", 150)
    for cause, drone in drones.items():
        state, log = drone.end()
        assert state == "FAILED"
        assert re.search(f"drone: failed: .*{cause}", log), log


def path_without_condor(lab):
    (folder := lab.work_dir / "plain-bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("condor"):
            (folder / program.name).symlink_to(program)
    return folder


@pytest.mark.parametrize(
    "setting", ["unset SLURM_JOB_ID", "unset SLURM_JOB_END_TIME"], ids=["from the environment", "from squeue"]
)
def test_the_end_comes_from_the_walltime_that_was_granted(overlay, monkeypatch, setting):
    run = overlay.lab.run
    monkeypatch.setattr(
        overlay.lab, "run", lambda *a, input="": run(*a, input=input.replace("\n", f"\n{setting}\n", 1))
    )
    drone = Drone(overlay, "--time=5")
    (ends_at,) = drone.slot("OverlayEndsAt")
    granted = run("env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", drone.job, "-o", "%e")
    assert int(ends_at) == int(granted) - 30


def test_a_cancelled_drone_leaves_no_ad_and_its_jobs_go_back_to_the_queue(overlay):
    lab = overlay.lab
    overlay.submit_gated(count=4)
    drone = Drone(overlay)
    overlay.wait_for_starts(4)
    # Slurm signals all processes. The worst order has one job die before its starter hears of it.
    (log,) = drone.scratch.glob("*/log/MasterLog")
    master = psutil.Process(int(re.search(r"PID = ([0-9]+)", log.read_text())[1]))
    family = {process.name(): process for process in master.children(recursive=True)}
    (job,) = (starter := family["condor_starter"]).children()
    family["condor_procd"].terminate()
    family["condor_procd"].wait(30)
    job.terminate()
    starter.wait(30)
    lab.run("scancel", drone.job, check=False)
    drone.end()
    assert lab.run("condor_status", "-af", "Name").split() == []
    wait_for(lambda: "2" not in lab.run("condor_q", "-af", "JobStatus"), "the jobs to stop")
    assert lab.run("condor_q", "-af", "JobStatus").split() == ["1"] * 4


def test_the_launcher_withdraws_the_ads_of_a_startd_that_crashed_even_if_a_signal_hits_it_then(overlay):
    lab = overlay.lab
    # This `env` runs under `timeout`, and signals it at the first withdrawal, as a site does that cancels just then.
    (env := lab.work_dir / "env").write_text(f"""#!/bin/sh
[ "$1" != condor_advertise ] || ! mkdir {lab.work_dir}/signalled || {{ kill "$PPID" && exec sleep 60; }}
exec /usr/bin/env "$@"
""")
    env.chmod(0o755)
    drone = Drone(overlay, idle_exit="5m", setup=[f"PATH={lab.work_dir}:$PATH"])
    drone.slot("Name")
    (log,) = drone.scratch.glob("*/log/StartLog")
    psutil.Process(int(re.search(r"PID = ([0-9]+)", log.read_text())[1])).kill()
    lab.run("scancel", "--batch", "--signal=TERM", drone.job, check=False)
    drone.end()
    assert (lab.work_dir / "signalled").exists()
    assert lab.run("condor_status", "-af", "Name").split() == []


def test_start_takes_only_jobs_of_its_groups_that_fit_its_time_and_routes(overlay):
    overlay.site["groups"] = ["atlas"]
    group = "accounting_group = atlas\n"
    refused = ["", group + "+MaxRuntime = 3600", group + "+OverlayRuntime = 3600", group + '+OverlaySites = "a,b"']
    taken = [
        group + '+OverlaySites = "a,hpc"',
        group + '+OverlayRuntime = 9999\n+OverlaySites = "a"\n+OverlayRouteExpires = 1',
    ]
    waiting = [str(overlay.submit(lines)) for lines in refused]
    clusters = [overlay.submit(lines) for lines in taken]
    drone = Drone(overlay)
    for cluster in clusters:
        overlay.finished(cluster)
    drone.end()
    assert (
        sorted(overlay.lab.run("condor_q", "-constraint", "NumJobStarts == 0", "-af", "ClusterId").split()) == waiting
    )


def test_narrow_jobs_do_not_take_turns_in_the_slot_of_a_wide_one(overlay):
    wide = overlay.submit("request_cpus = 4\npriority = 9")
    overlay.submit_gated(count=4)
    Drone(overlay)
    overlay.finished(wide)
    overlay.wait_for_starts(4)
    assert overlay.lab.run("condor_q", "-af", "CpusProvisioned").split() == ["1"] * 4
