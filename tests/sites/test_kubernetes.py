"""The kubernetes back end against a real API server."""

import asyncio
import base64
import json
import os
import time

import pytest

from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import Full, Refused, Unsure
from tests.sites.contract import SECRET, Contract
from tests.sites.guests import Pod
from tests.sites.kubernetes_rig import Cluster, KubernetesRig, kubeconfig, now


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def rig(tmp_path, cluster):
    with KubernetesRig(tmp_path, cluster) as rig:
        yield rig


class TestKubernetes(Contract):
    async def test_the_token_is_only_in_a_secret_that_goes_with_the_pod_even_without_a_daemon(self, trial, rig):
        options = {"node-selector": "pool=batch, disk=ssd", "tolerations": "spot", "pull-secret": "pull"}
        await trial.open(options=options, claims={"cvmfs": "/cvmfs"})
        name = await trial.launch("lab.hpc.-Odd_" + "N" * 26 + ".0123456789")
        assert name in await trial.survey()
        pod, secret = (rig.call("GET", f"{kind}/{trial.ids[name]}") for kind in ("pods", "secrets"))
        assert SECRET in base64.b64decode(secret["data"]["drone.sh"]).decode() and SECRET not in json.dumps(pod)
        spec = pod["spec"]
        assert (spec["activeDeadlineSeconds"], spec["restartPolicy"]) == (3600, "Never")
        assert (spec["nodeSelector"], len(spec["volumes"])) == ({"pool": "batch", "disk": "ssd"}, 3)
        assert spec["containers"][0]["resources"]["limits"] == {"cpu": "1", "memory": "512Mi"}
        rig.vanish(trial.ids[name])
        await asyncio.to_thread(wait_for, lambda: not rig.call("GET", "secrets")["items"], "the Secret to go", 120)

    async def test_no_secret_stays_after_a_refusal_or_a_lost_reply(self, trial, rig):
        with rig.full(), pytest.raises(Full):
            await trial.launch()
        assert rig.call("GET", "secrets")["items"] == []
        with rig.lost_reply(), pytest.raises(Unsure):
            await trial.launch(name := trial.name())
        rig.vanish((await trial.survey())[name].remote_id)
        await trial.backend.collect_logs([name])
        assert rig.call("GET", "secrets")["items"] == []

    async def test_each_end_is_told_apart_and_the_pod_goes_with_its_log(self, trial, rig):
        preempted = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
        for status, outcome in (
            ({"phase": "Succeeded"}, Outcome.DONE),
            ({}, Outcome.FAILED),
            ({"reason": "DeadlineExceeded"}, Outcome.WALLTIME),
            ({"reason": "Evicted"}, Outcome.PREEMPTED),
            ({"conditions": preempted}, Outcome.PREEMPTED),
            ({"reason": "OutOfcpu"}, Outcome.FULL),
        ):
            name = await trial.running()
            rig.set_status(trial.ids[name], **{"phase": "Failed"} | status)
            rig.logs[trial.ids[name]] = "last words"
            assert ((row := (await trial.survey())[name]).phase, row.outcome) == (Phase.ENDED, outcome)
            assert await trial.backend.collect_logs([name]) == ({} if outcome is Outcome.FULL else {name: "last words"})
        assert rig.call("GET", "pods")["items"] == []

    async def test_a_pod_that_starts_just_as_it_is_cancelled_is_spared(self, trial, rig):
        name = await trial.launch()
        with rig.fault("before_delete", lambda: rig.start(trial.ids[name])):
            await trial.cancel(name, only_pending=True)
        assert (await trial.survey())[name].phase is Phase.RUNNING

    async def test_an_image_that_cannot_be_pulled_is_hopeless_and_a_lack_of_nodes_is_not(self, trial, rig):
        waiting, stuck = await trial.launch(), await trial.launch()
        unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
        rig.set_status(trial.ids[waiting], conditions=[unplaced])
        container = {"name": "drone", "image": "x", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        rig.set_status(trial.ids[stuck], startTime=now(), containerStatuses=[container])
        rows = await trial.survey()
        assert (rows[waiting].hopeless, rows[waiting].detail) == (False, "Pending (Unschedulable: no cpu)")
        assert (rows[stuck].hopeless, rows[stuck].detail) == (True, "Pending (ImagePullBackOff)")

    async def test_over_tls_a_new_token_counts_at_once_and_a_rehearsal_finds_a_missing_right(self, trial, rig, cluster):
        name = await trial.running()
        (token := rig.folder / "token").write_text("expired\n")
        os.utime(token, (0, 0))
        (rig.folder / "kubeconfig").write_text(kubeconfig(cluster.url, {"tokenFile": "token"}, cluster.authority))
        with pytest.raises(Refused, match="credentials are refused"):
            await trial.survey()
        token.write_text(f"{rig.token}\r\n")
        assert name in await trial.survey()
        token.write_text(rig.call("POST", "serviceaccounts/default/token", {"spec": {}})["status"]["token"])
        with pytest.raises(Refused, match='cannot create resource "secrets"'):
            await trial.backend.rehearse(trial.design)
        token.write_text(rig.token)


def test_pods_that_are_evicted_before_any_job_end_normally_and_the_next_runs_the_job(overlay, rig):
    overlay.config["sites"] = {"hpc": rig.site_config()}
    seen = set()

    def next_pod():
        pods = wait_for(lambda: {p["metadata"]["name"] for p in rig.call("GET", "pods")["items"]} - seen, "a pod")
        seen.update(pods)
        wait_for(lambda: overlay.drones("pending"), "the daemon to see it")
        rig.start(name := pods.pop())
        wait_for(lambda: overlay.drones("booting"), "the daemon to see it start")
        return name

    cluster = overlay.submit_gated()
    overlay.start()
    rig.call(
        "POST",
        f"pods/{(name := next_pod())}/eviction",
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}},
    )
    overlay.says("its site has pre-empted it")
    rig.settle(name)
    rig.vanish(next_pod())  # so quickly that no survey shows it going
    mounted_at = int(time.time()) - 60  # its image has taken that long to pull
    with Pod(overlay.lab, rig, name := next_pod(), mounted_at) as pod:
        overlay.wait_for_starts(1)
        assert set(overlay.lab.run("condor_status", "-af", "OverlayEndsAt").split()) == {str(mounted_at + 3600 - 30)}
        overlay.open_gate()
        overlay.finished(cluster)
        assert pod.wait() == 0
    rig.set_status(name, phase="Succeeded")
    wait_for(lambda: not rig.call("GET", "pods")["items"] and not rig.call("GET", "secrets")["items"], "all to go")
    assert (overlay.log.count("ended, preempted"), overlay.log.count("ended, done")) == (2, 1)
    assert "paused" not in overlay.log
