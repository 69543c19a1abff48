"""Drones as OpenStack servers."""

import base64
import re
import time
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, field

from overlay.config.clouds import OpenStackConfig
from overlay.config.design import Design
from overlay.config.reader import Keys, suggest
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.sites.backend import DroneSpec, Full, Refused
from overlay.sites.cloud_init import drone_log, user_data
from overlay.sites.machines import SWITCH, TEXT, WHOLE, MachineSite, check_size, each, host_name, words
from overlay.sites.openstack_api import Api, Denied, read_cloud

MOST_USER_DATA = 65535 // 4 * 3
DRONE_KEY = "overlay-drone"
OPTIONS = {
    **dict.fromkeys(("image", "flavor", "networks", "security-groups", "key-name", "zone"), TEXT),
    "volume-gb": WHOLE,
    "config-drive": SWITCH,
}
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
RUNNING = frozenset({"ACTIVE", "REBOOT", "HARD_REBOOT", "MIGRATING", "PASSWORD", "RESIZE", "VERIFY_RESIZE"})
SUSPENDED = frozenset({"PAUSED", "SUSPENDED"})
# A server in these states runs no drone, and holds its quota until it is deleted.
SPENT = {
    "SHUTOFF": Outcome.DONE,
    "ERROR": Outcome.FAILED,
    **dict.fromkeys(("SHELVED", "SHELVED_OFFLOADED"), Outcome.PREEMPTED),
}
NO_ROOM = re.compile(
    r"No valid host|Quota exceeded|exceeds allowed|Maximum number of .* exceeded|over.?limit|limit exceeded"
    r"|No more (available )?(fixed )?IP",
    re.IGNORECASE,
)


class _Fault(Struct):
    message: str = ""


class _Server(Struct):
    id: str
    status: str = ""
    metadata: dict[str, str] = {}
    fault: _Fault | None = None
    task: str | None = field(default=None, name="OS-EXT-STS:task_state")
    launched_at: datetime | None = field(default=None, name="OS-SRV-USG:launched_at")


class _OneServer(Struct):
    server: _Server


class _Servers(Struct):
    servers: list[_Server]
    servers_links: list[Any] = []


class _Flavor(Struct):
    id: str
    name: str
    vcpus: int
    ram: int


class _Flavors(Struct):
    flavors: list[_Flavor]


class _Named(Struct):
    id: str


class _Found(Struct):
    images: list[_Named] = []
    networks: list[_Named] = []


class _Console(Struct):
    output: str | None = None


class OpenStack(MachineSite):
    machine: Literal["vm"] = "vm"

    @property
    def _config(self) -> OpenStackConfig:
        assert self._place.config.openstack
        return self._place.config.openstack

    @cached_property
    def _api(self) -> Api:
        return Api(self._config, self._place.config.timeout_s)

    @cached_property
    def _resolved(self) -> dict[str, dict[str, Any]]:
        """By shape. Kept only until the next survey, since an image is replaced under its old name."""
        return {}

    def problems(self) -> Iterable[tuple[Keys, str]]:
        if self._place.config.openstack is None:
            yield ("openstack",), "this back end needs the section. Add it, with at least clouds_file"
            return
        yield from self._option_problems(OPTIONS, ("image", "flavor"))
        try:
            read_cloud(self._config)
        except Refused as error:
            yield ("openstack", "clouds_file"), str(error)

    async def launch(self, drone: DroneSpec) -> str:
        design = drone.design
        if design.digest not in self._resolved:
            self._resolved[design.digest] = await self._settings(design)
        server = self._resolved[design.digest] | {
            "name": host_name(drone.name),
            "tags": [f"overlay-{self._mark}"],
            "metadata": self._config.tags | {DRONE_KEY: drone.name},
            "user_data": base64.b64encode(user_data(drone, self._config, MOST_USER_DATA)).decode(),
        }
        try:
            return (await self._api.call("POST", "compute", "/servers", _OneServer, body={"server": server})).server.id
        except Denied as error:
            if error.status in (413, 429) or NO_ROOM.search(str(error)):
                raise Full(str(error)) from None
            raise

    async def rehearse(self, design: Design) -> None:
        """Nova has no dry run."""
        user_data(self._specimen(design), self._config, MOST_USER_DATA)
        await self._settings(design)

    async def close(self) -> None:
        await self._api.close()

    async def _list(self, expected_ids: Collection[str]) -> Iterable[tuple[str, Listed]]:
        self._resolved.clear()
        query, servers = {"tags": f"overlay-{self._mark}"}, list[_Server]()
        while True:
            page = await self._api.call("GET", "compute", "/servers/detail", _Servers, query=query)
            servers += page.servers
            if not (page.servers and page.servers_links):
                break
            query["marker"] = page.servers[-1].id
        # A list leaves out, without a word, the servers of a cell that is down.
        missed = await each(self._show, set(expected_ids) - {server.id for server in servers})
        return [(server.metadata.get(DRONE_KEY, ""), _listed(server)) for server in (*servers, *filter(None, missed))]

    async def _show(self, remote_id: str) -> _Server | None:
        try:
            return (await self._api.call("GET", "compute", f"/servers/{remote_id}", _OneServer)).server
        except Denied as error:
            if error.status != 404:
                raise
        return None

    async def _delete(self, remote_ids: Sequence[str], *, only_pending: bool) -> Collection[str]:
        async def delete(remote_id: str) -> str | None:
            try:
                await self._api.call("DELETE", "compute", f"/servers/{remote_id}", object)
            except Denied as error:
                # An admin's lock on one server must not close the whole site.
                if error.status not in (404, 409):
                    raise
                return remote_id if error.status == 404 else None
            return remote_id

        return set(filter(None, await each(delete, remote_ids)))

    async def _read_log(self, remote_id: str) -> str:
        ask = {"os-getConsoleOutput": {"length": 1000}}
        console = await self._api.call("POST", "compute", f"/servers/{remote_id}/action", _Console, body=ask)
        return drone_log(console.output or "")

    async def _settings(self, design: Design) -> dict[str, Any]:
        options = design.options
        flavors = (await self._api.call("GET", "compute", "/flavors/detail", _Flavors)).flavors
        if not (flavor := next((found for found in flavors if options["flavor"] in (found.id, found.name)), None)):
            cure = suggest(options["flavor"], [found.name for found in flavors])
            raise Refused(f'there is no flavor "{options["flavor"]}". {cure}')
        check_size(design, f"flavor {flavor.name}", flavor.vcpus, flavor.ram)
        image = await self._id("image", "/v2/images", options["image"])
        server: dict[str, Any] = {
            "flavorRef": flavor.id,
            "imageRef": image,
            "networks": options.get("networks", "auto"),
        }
        if server["networks"] not in ("auto", "none"):
            ids = [await self._id("network", "/v2.0/networks", name) for name in words(server["networks"])]
            server["networks"] = [{"uuid": network} for network in ids]
        if "volume-gb" in options:
            volume = {"uuid": image, "source_type": "image", "destination_type": "volume", "boot_index": 0}
            volume |= {"volume_size": int(options["volume-gb"]), "delete_on_termination": True}
            server |= {"imageRef": "", "block_device_mapping_v2": [volume]}
        optional = {
            "security_groups": [{"name": name} for name in words(options.get("security-groups", ""))],
            "key_name": options.get("key-name"),
            "availability_zone": options.get("zone"),
            "config_drive": options.get("config-drive") == "true",
        }
        return server | {key: value for key, value in optional.items() if value}

    async def _id(self, service: str, path: str, name: str) -> str:
        if UUID.fullmatch(name):
            return name
        reply = await self._api.call("GET", service, path, _Found, query={"name": name})
        if len(found := reply.images + reply.networks) != 1:
            raise Refused(f'{len(found) or "no"} {service}s are called "{name}". Correct the name, or give the id')
        return found[0].id


def _listed(server: _Server) -> Listed:
    status = server.status
    detail = f"{status} ({server.fault.message})" if server.fault and status == "ERROR" else status
    elapsed_s = None
    if server.launched_at:
        elapsed_s = max(0.0, time.time() - server.launched_at.replace(tzinfo=UTC).timestamp())
    if status in ("DELETED", "SOFT_DELETED"):
        return Listed(server.id, Phase.ENDED, elapsed_s, outcome=Outcome.CANCELLED, detail=detail)
    if status == "ERROR" and elapsed_s is None:
        outcome = Outcome.FULL if NO_ROOM.search(detail) else Outcome.FAILED
        return Listed(server.id, Phase.ENDED, outcome=outcome, detail=detail, remains=True)
    if status == "BUILD":
        return Listed(server.id, Phase.PENDING, detail=detail)
    if (deleting := server.task == "deleting") or status in SPENT:
        outcome = SPENT.get(status, Outcome.CANCELLED)
        return Listed(server.id, Phase.LEAVING, elapsed_s, outcome=outcome, detail=detail, remains=not deleting)
    if status in RUNNING | SUSPENDED:
        return Listed(server.id, Phase.RUNNING, elapsed_s, detail=detail, suspended=status in SUSPENDED)
    return Listed(server.id, Phase.UNKNOWN, detail=detail)
