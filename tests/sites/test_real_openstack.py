"""The contract against a real Keystone and Nova. It boots servers and changes a quota, so it runs only when asked for:

    OVERLAY_TEST_KEYSTONE=http://127.0.0.1:5000/v3 OVERLAY_TEST_PASSWORD=... pytest -m real_openstack

The cloud must be a disposable one: the user and project "admin", an image "pilot", and a flavor "small".
"""

import json
import os
import secrets
from contextlib import contextmanager
from typing import ClassVar
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import Refused
from overlay.sites.openstack_api import VERSION
from tests.sites.cloud_rig import CloudRig
from tests.sites.contract import Contract
from tests.sites.openstack_rig import clouds_yaml

pytestmark = pytest.mark.real_openstack


def send(method, url, headers, body):
    try:
        reply = build_opener(ProxyHandler({})).open(Request(url, body or None, headers, method=method), timeout=120)
    except HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.headers, reply.read()


class RealRig(CloudRig):
    """Keystone and Nova are reached through the proxy, which changes a reply only for a fault."""

    backend = "openstack"
    cannot: ClassVar = {"pending": "Nova has no queue"}

    def __init__(self, folder):
        super().__init__(folder)
        self.instance, self._token = f"t{secrets.token_hex(4)}", ""
        self.keystone = os.environ["OVERLAY_TEST_KEYSTONE"]
        admin = {"name": "admin", "domain": {"id": "default"}}
        user = admin | {"password": os.environ["OVERLAY_TEST_PASSWORD"]}
        auth = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": admin}}
        headers, login = self._call("POST", f"{self.keystone}/auth/tokens", {"auth": auth})
        self._token, login = headers["X-Subject-Token"], login["token"]
        self.project = login["project"]["id"]
        self._nova = next(service for service in login["catalog"] if service["type"] == "compute")["endpoints"][0][
            "url"
        ]
        self._credentials = f"{self.keystone}/users/{login['user']['id']}/application_credentials"
        self.issue_credential()

    def issue_credential(self):
        made = self._call("POST", self._credentials, {"application_credential": {"name": secrets.token_hex(8)}})[1]
        self._credential = made = made["application_credential"]
        (self.folder / "clouds.yaml").write_text(clouds_yaml(self.url, made["id"], made["secret"]))

    def revoke_credential(self):
        self._call("DELETE", f"{self._credentials}/{self._credential['id']}")

    def _call(self, method, url, body=None):
        headers = (
            VERSION | {"Content-Type": "application/json"} | ({"X-Auth-Token": self._token} if self._token else {})
        )
        status, headers, data = send(method, url, headers, body and json.dumps(body).encode())
        assert status < 300, data
        return headers, json.loads(data or "null")

    def nova(self, method, path, body=None):
        return self._call(method, self._nova + path, body)[1]

    def section(self, text=None):
        section = {"clouds_file": str(self.folder / "clouds.yaml")} | ({"tags": {"note": text}} if text else {})
        return section, {"image": "pilot", "flavor": "small", "networks": "none"}

    def answer(self, request):
        is_listing = request.path.startswith("/nova/servers/detail")
        path = request.path + ("&limit=2" if is_listing and "paging" in self.faults else "")
        url = self._nova + path[5:] if path.startswith("/nova") else self.keystone + path[3:]
        headers = {key: value for key, value in request.headers.items() if key not in ("Host", "Accept-Encoding")}
        status, headers, body = send(request.method, url, headers, request.body)
        self.listings += is_listing
        if is_listing and status == 200:
            for server in (page := json.loads(body))["servers"]:
                server["status"] = "HOVERING" if server["id"] == self.faults.get("unknown_state") else server["status"]
            body = json.dumps(page).encode()
        if "lost_reply" in self.faults and path == "/nova/servers":
            return None
        token = {"X-Subject-Token": headers.get("X-Subject-Token", "")}
        return status, token, body.replace(self._nova.encode(), f"{self.url}/nova".encode())

    def text_of(self, remote_id):
        return self.nova("GET", f"/servers/{remote_id}")["server"]["metadata"]["note"]

    def vanish(self, remote_id):
        self.nova("DELETE", f"/servers/{remote_id}")
        wait_for(lambda: remote_id not in str(self.nova("GET", "/servers")), "the server to go")

    @contextmanager
    def full(self):
        self.nova("PUT", f"/os-quota-sets/{self.project}", {"quota_set": {"instances": 0, "force": True}})
        try:
            yield
        finally:
            self.nova("DELETE", f"/os-quota-sets/{self.project}")


@pytest.fixture
def rig(tmp_path):
    with RealRig(tmp_path) as rig:
        yield rig


class TestRealOpenStack(Contract):
    async def test_a_server_that_is_shut_off_is_deleted_with_its_console_read(self, trial, rig):
        name = await trial.running()
        rig.nova("POST", f"/servers/{trial.ids[name]}/action", {"os-stop": None})
        assert (await trial.until(name, Phase.LEAVING)).remains
        await trial.cancel(name, only_pending=False)
        assert (await trial.gone(name)).outcome is Outcome.DONE
        assert (await trial.backend.collect_logs([name]))[name]

    async def test_a_server_that_no_host_can_take_is_a_full_site(self, trial, rig):
        flavor = {"name": rig.instance, "vcpus": 1, "ram": 512, "disk": 10**8}
        rig.nova("POST", "/flavors", {"flavor": flavor})
        await trial.open(options={"flavor": rig.instance})
        name = await trial.launch()
        assert (await trial.until(name, Phase.ENDED)).outcome is Outcome.FULL
        await trial.backend.collect_logs([name])
        await trial.until(name, None)

    async def test_a_credential_that_is_replaced_counts_at_once(self, trial, rig):
        name = await trial.running()
        rig.revoke_credential()
        await trial.open()
        with pytest.raises(Refused, match="refuses the application credential"):
            await trial.survey()
        rig.issue_credential()
        assert name in await trial.survey()
