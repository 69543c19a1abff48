"""The ec2 back end against moto and a proxy for its faults."""

import gzip
import secrets

import pytest
from msgspec.structs import replace

from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import Full, Refused
from tests.sites.contract import SCRIPT, Contract
from tests.sites.ec2_rig import Ec2Rig


@pytest.fixture
def rig(tmp_path, moto_url):
    with Ec2Rig(tmp_path, moto_url) as rig:
        yield rig


class TestEc2(Contract):
    async def test_an_instance_on_demand_or_spot_deletes_itself_and_gets_its_script_compressed(self, trial, rig):
        on_demand = rig.launches[trial.ids[await trial.launch()]]
        await trial.open(options={"spot": True, "max-price": "0.25", "zone": "us-east-1b"})
        spot = rig.launches[remote_id := trial.ids[await trial.launch()]]
        market = {key.rpartition(".")[2]: value for key, value in spot.items() if "Market" in key}
        assert market.items() >= {"MarketType": "spot", "SpotInstanceType": "one-time", "MaxPrice": "0.25"}.items()
        assert spot["Placement.AvailabilityZone"] == "us-east-1b"
        assert not any("Market" in key or "Iam" in key for key in on_demand)
        for ask in (on_demand, spot):
            assert (ask["InstanceInitiatedShutdownBehavior"], ask["MetadataOptions.HttpTokens"]) == (
                "terminate",
                "required",
            )
        assert SCRIPT in gzip.decompress(rig.user_data(remote_id)).decode()

    async def test_each_reason_for_an_end_is_told_apart(self, trial, rig):
        name = await trial.running()
        for reason, outcome in {
            "Client.InstanceInitiatedShutdown": Outcome.DONE,
            "Server.SpotInstanceTermination": Outcome.PREEMPTED,
            "Client.UserInitiatedShutdown": Outcome.CANCELLED,
            "Server.InternalError": Outcome.FAILED,
            "Server.InsufficientInstanceCapacity": Outcome.FULL,
        }.items():
            rig.states[trial.ids[name]] = "terminated", reason
            assert ((row := (await trial.survey())[name]).phase, row.outcome) == (Phase.ENDED, outcome)

    async def test_a_stopped_instance_counts_until_it_is_deleted_and_keeps_its_reason(self, trial, rig):
        name = await trial.running()
        rig.states[trial.ids[name]] = "stopped", "Client.InstanceInitiatedShutdown"
        rig.consoles[trial.ids[name]] = "boot\n[ 9.1] cloud-init[7]: drone: exit 0\r\n" + "Stopping...\n" * 1000
        assert ((row := (await trial.survey())[name]).phase, row.remains) == (Phase.LEAVING, True)
        await trial.cancel(name, only_pending=False)
        assert (await trial.gone(name)).outcome is Outcome.DONE
        assert await trial.backend.collect_logs([name]) == {name: "drone: exit 0"}

    async def test_a_protected_instance_goes_on_counting_and_closes_no_site(self, trial, rig, caplog):
        protected, other = await trial.running(), await trial.running()
        with rig.fault("protected", trial.ids[protected]):
            await trial.cancel(protected, other, only_pending=False)
            await trial.cancel(protected, only_pending=False)
        assert caplog.text.count(f"cannot delete {trial.ids[protected]}: EC2: OperationNotPermitted") == 1
        rows = await trial.survey()
        assert (rows[protected].phase, rows[other].phase) == (Phase.RUNNING, Phase.ENDED)

    async def test_quotas_are_told_from_mistakes(self, trial, rig):
        for code in ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "TagLimitExceeded", "InvalidAMIID.NotFound"):
            with rig.fault("full", code), pytest.raises(Refused, match=code) as caught:
                await trial.launch()
            assert isinstance(caught.value, Full) == code.startswith(("Vcpu", "Max"))

    async def test_a_rehearsal_finds_a_shape_or_user_data_that_is_too_large(self, trial):
        design = trial.design
        with pytest.raises(Refused, match=r"t3.micro has 2 cores and 1024 MiB"):
            await trial.backend.rehearse(
                replace(design, shape=replace(design.shape, size=replace(design.shape.size, cores=8)))
            )
        await trial.backend.rehearse(replace(design, setup=(f": {secrets.token_hex(2000)}",)))
        with pytest.raises(Refused, match=r"allows 16,384. Move drone.setup"):
            await trial.backend.rehearse(replace(design, setup=(f": {secrets.token_hex(16000)}",)))

    async def test_a_new_key_counts_at_once(self, trial, rig):
        name = await trial.running()
        rig.issue_key("AKIASECOND")
        assert name in await trial.survey()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Refused, match=r"AuthFailure.*Renew"):
            patch.setattr(rig, "key", "AKIATHIRD")
            await trial.survey()
