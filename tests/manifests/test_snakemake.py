"""Snakemake's own HTCondor executor runs the example through drones, as the manual says."""

import shutil
import subprocess

import pytest

from overlay.lab.waiting import wait_for
from tests import programs
from tests.config.files import ROOT

EXAMPLE = ROOT / "examples/snakemake"


@pytest.mark.timeout(1200)
def test_snakemake_runs_its_rules_on_drones(overlay):
    lab, root = overlay.lab, programs.snakemake()
    shutil.copytree(EXAMPLE, source := lab.dir / "example")
    wrapper = source / "wrapper.sh"
    wrapper.write_text(wrapper.read_text().replace("/cvmfs/software.example.org/snakemake", str(root)))
    subprocess.run(["chmod", "-R", "a+rX", source], check=True)
    lab.run("cp", "-r", f"{source}/.", ".")
    overlay.shape["cores"], overlay.site["limits"] = 2, {"cores": 2}
    overlay.config["drone"]["idle_exit"] = "5m"
    overlay.start()

    # The executor's bindings cannot log in to the lab's older schedd through the file system.
    lab.run("mkdir", "-m", "700", "tokens")
    as_researcher = ("env", f"_CONDOR_SEC_TOKEN_DIRECTORY={lab.work_dir}/tokens", "timeout", "600")
    lab.run(*as_researcher, "condor_token_fetch", "-lifetime", "604800", "-token", "snakemake")
    lab.run(*as_researcher, root / "bin/snakemake", "--profile", "profile", "--seconds-between-status-checks", "1")

    assert (lab.work_dir / "results/ranking.txt").read_text() == "13 drones\n4 sites\n"
    wanted = ("RequestCpus", "MaxRuntime", "ExitCode", 'regexp("lab.hpc.node", LastRemoteHost)')
    wait_for(lambda: len(lab.run("condor_history", "-af", "ExitCode").split()) >= 3, "the jobs' history")
    jobs = [line.split() for line in lab.run("condor_history", "-af", *wanted).splitlines()]
    assert sorted(jobs) == [["1", "600", "0", "true"]] * 2 + [["2", "600", "0", "true"]]
