"""The files in site-configs/htcondor give each token what it needs, and no more."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from overlay.lab.condor import DRONE_RIGHTS, OVERLAY_RIGHTS
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests.conftest import SITE_CONFIGS

# In a process of its own, because the bindings keep their credentials and sessions for life.
ATTEMPTS = """
import json, sys, time
import classad2, htcondor2 as condor

collector = condor.Collector(sys.argv[1])
schedd = lambda: condor.Schedd(collector.locateAll(condor.DaemonType.Schedd)[0])

def advertise(kind, command):
    name = f"{kind}-{time.time_ns()}"
    ad = {"MyType": kind, "Name": name, "MyAddress": "<127.0.0.1:0>"}
    collector.advertise([classad2.ClassAd(ad)], command)
    # An update has no reply.
    deadline = time.monotonic() + 3
    while not (ads := collector.query(condor.AdType.Any, f'Name == "{name}"')) and time.monotonic() < deadline:
        time.sleep(0.1)
    return ads

attempts = {
    "read the pool": lambda: collector.query(condor.AdType.Any),
    "read claim ids": lambda: collector.query(condor.AdType.StartdPrivate) is not None,
    "read jobs": lambda: schedd().query(),
    "edit jobs": lambda: schedd().edit("true", "OverlayRuntime", "60"),
    "submit": lambda: schedd().submit(condor.Submit("executable = /bin/true")),
    "order a drain": lambda: advertise("OverlayOrder", "UPDATE_AD_GENERIC"),
    "be a master": lambda: advertise("DaemonMaster", "UPDATE_MASTER_AD"),
    "be a startd": lambda: advertise("Machine", "UPDATE_STARTD_AD"),
    "be a schedd": lambda: advertise("Scheduler", "UPDATE_SCHEDD_AD"),
    "be a negotiator": lambda: advertise("Negotiator", "UPDATE_NEGOTIATOR_AD"),
}
allowed = []
for name, attempt in attempts.items():
    try:
        allowed += [name] * bool(attempt())
    except condor.HTCondorException:
        pass
print(json.dumps(allowed))
"""

# Trusts nobody but through a match, and can be reached only through the broker.
DRONE = """#!/bin/sh
mkdir drone && cd drone && mkdir log spool execute tokens && cp {lab.drone_token} tokens/
cat >config <<'END'
RELEASE_DIR = {lab.condor_dir}
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {lab.work_dir}/drone
LOCK = $(LOG)
RUN = $(LOG)
DAEMON_LIST = MASTER, STARTD
COLLECTOR_HOST = {lab.collector}
CCB_ADDRESS = $(COLLECTOR_HOST)
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
SEC_USE_FAMILY_SESSION = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens
ALLOW_DAEMON = submit-side@matchsession
BASE_CGROUP =
RUNBENCHMARKS = false
END
CONDOR_CONFIG=$PWD/config exec condor_master -f
"""


def allowed(lab: Lab, token: Path, tmp_path: Path) -> set[str]:
    folder = tmp_path / token.name
    folder.mkdir()
    shutil.copy(token, folder)
    env = {
        "CONDOR_CONFIG": "/dev/null",
        "_CONDOR_SEC_TOKEN_DIRECTORY": str(folder),
        "_CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY": str(folder),
        "_CONDOR_SEC_CLIENT_AUTHENTICATION": "REQUIRED",
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
    }
    argv = [sys.executable, "-c", ATTEMPTS, lab.collector]
    return set(json.loads(subprocess.check_output(argv, env=env, cwd=lab.work_dir)))


def test_the_comments_sign_the_tokens_that_the_lab_uses():
    commands = re.findall(
        r"condor_token_create -identity (\w+)@(.*)", (SITE_CONFIGS / "central-manager.conf").read_text()
    )
    rights = {identity: tuple(re.findall(r"-authz (\w+)", rest)) for identity, rest in commands}
    assert rights == {"overlay": OVERLAY_RIGHTS, "drone": DRONE_RIGHTS}


def test_what_overlay_may_do(production_lab, tmp_path):
    lab = production_lab
    lab.submit("executable = /bin/true\nqueue")
    reading = {"read the pool", "read jobs"}
    assert allowed(lab, lab.token("overlay", "READ"), tmp_path) == reading
    # HTCondor has no right to edit that does not include the right to submit.
    writing = reading | {"edit jobs", "submit"}
    assert allowed(lab, lab.token("overlay", "READ", "WRITE"), tmp_path) == writing
    assert allowed(lab, lab.overlay_token, tmp_path) == writing | {"order a drain", "be a startd"}


@pytest.mark.parametrize("rights", [DRONE_RIGHTS, ()], ids=["limited", "unlimited"])
def test_what_a_drone_may_do(production_lab, tmp_path, rights):
    lab = production_lab
    lab.submit("executable = /bin/true\nqueue")
    assert allowed(lab, lab.token("drone", *rights), tmp_path) == {"read the pool", "be a master", "be a startd"}


@pytest.mark.parametrize("fixture", ["lab", "production_lab"])
def test_a_job_runs_on_a_drone_behind_the_broker(request, fixture):
    lab = request.getfixturevalue(fixture)
    cluster = lab.submit("executable = /bin/echo\narguments = hello\noutput = out\nshould_transfer_files = yes\nqueue")
    lab.run("sbatch", input=DRONE.format(lab=lab))
    wait_for(lambda: lab.run("condor_history", str(cluster), "-af", "ExitCode").strip() == "0", "the job to end")
    assert (lab.work_dir / "out").read_text() == "hello\n"
    assert "CCBID" in lab.run("condor_status", "-af", "MyAddress")
