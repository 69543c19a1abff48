"""This process as a researcher on the lab's submit host."""

import os

import pytest

TOOLS = ("condor_submit", "condor_q", "condor_rm", "condor_release", "condor_status", "condor_history")


def become_researcher(lab, monkeypatch, request):
    """HTCondor takes no jobs from root, so root's tools run as the lab's account, which must reach root's files."""
    tools = lab.bin_dir
    if os.geteuid() == 0:
        (tools := lab.dir / "researcher").mkdir()
        account = lab.work_dir.stat()
        as_account = f"setpriv --reuid {account.st_uid} --regid {account.st_gid} --clear-groups"
        for name in (*TOOLS, "condor_submit_dag"):
            path = f"PATH={lab.env['PATH']}"  # condor_submit_dag runs the others
            (tools / name).write_text(f'#!/bin/sh\n{path} exec {as_account} {lab.bin_dir / name} "$@"\n')
            (tools / name).chmod(0o755)
        before = os.umask(0)
        request.addfinalizer(lambda: os.umask(before))
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("CONDOR_CONFIG", lab.env["CONDOR_CONFIG"])
    monkeypatch.setenv("LOGNAME", lab.user)
    monkeypatch.delenv("OVERLAY_CONFIG", raising=False)
    monkeypatch.chdir(lab.work_dir)


@pytest.fixture
def researcher(lab, monkeypatch, request):
    become_researcher(lab, monkeypatch, request)
