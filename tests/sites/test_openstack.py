"""The openstack back end against a small server of our own."""

import pytest

from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import Refused, SiteError
from tests.sites.contract import Contract
from tests.sites.openstack_rig import IMAGE, NETWORK, OpenStackRig


@pytest.fixture
def rig(tmp_path):
    with OpenStackRig(tmp_path) as rig:
        yield rig


class TestOpenStack(Contract):
    async def test_names_become_ids_and_a_volume_goes_with_its_server(self, trial, rig):
        await trial.open(options={"volume-gb": 50, "security-groups": "default, out only"})
        server = rig.launches[trial.ids[await trial.launch()]]
        assert (server["flavorRef"], server["networks"]) == ("1", [{"uuid": NETWORK}])
        assert server["security_groups"] == [{"name": "default"}, {"name": "out only"}]
        [volume] = server["block_device_mapping_v2"]
        assert (volume["uuid"], volume["volume_size"], volume["delete_on_termination"]) == (IMAGE, 50, True)
        for option, value, said in (("flavor", "smal", 'mean "small"'), ("image", "x", 'no images are called "x"')):
            await trial.open(options={option: value})
            with pytest.raises(Refused, match=said):
                await trial.backend.rehearse(trial.design)

    async def test_a_server_for_which_no_host_is_found_is_a_full_site_and_is_deleted(self, trial, rig):
        name = await trial.launch()
        rig.servers[trial.ids[name]] |= {"status": "ERROR", "fault": {"message": "No valid host was found. "}}
        assert ((row := (await trial.survey())[name]).phase, row.outcome) == (Phase.ENDED, Outcome.FULL)
        await trial.backend.collect_logs([name])
        assert rig.servers == {}

    async def test_a_server_that_is_shut_off_counts_until_it_is_really_deleted(self, trial, rig):
        name = await trial.running()
        rig.servers[trial.ids[name]]["status"] = "SHUTOFF"
        await trial.survey()
        with rig.fault("locked"):
            await trial.cancel(name, only_pending=False)
        assert ((row := (await trial.survey())[name]).phase, row.remains) == (Phase.LEAVING, True)
        await trial.cancel(name, only_pending=False)
        assert ((row := (await trial.survey())[name]).phase, row.outcome) == (Phase.ENDED, Outcome.DONE)

    async def test_a_cell_that_is_down_is_an_outage(self, trial, rig):
        await trial.running()
        with rig.fault("cell_down"), pytest.raises(SiteError, match="HTTP 500"):
            await trial.survey()

    async def test_an_expired_token_is_renewed_and_a_refused_credential_is_tried_again_when_it_changes(
        self, trial, rig
    ):
        name = await trial.running()
        rig.tokens.clear()
        assert (name in await trial.survey(), rig.logins) == (True, 2)
        rig.tokens.clear()
        rig.secret = "second"
        for _ in range(3):
            with pytest.raises(Refused, match=r"refuses the application credential.*clouds.yaml"):
                await trial.survey()
        assert rig.logins == 3
        rig.issue_secret("second")
        assert name in await trial.survey()
