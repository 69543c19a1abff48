"""Drones as EC2 instances, on demand or spot."""

import asyncio
import configparser
import hashlib
import logging
import re
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from aiohttp import ClientError as TransportError
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError, ProfileNotFound
from botocore.parsers import ResponseParserError

from overlay.config.clouds import Ec2Config
from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.model.wording import one_line
from overlay.sites.backend import DroneSpec, Full, Place, Refused, SiteError, Unsure
from overlay.sites.cloud_init import drone_log, user_data
from overlay.sites.credentials import credentials_text
from overlay.sites.machines import SWITCH, TEXT, MachineSite, check_size, each, words

log = logging.getLogger(__name__)

MOST_USER_DATA = 16384
SITE_TAG, DRONE_TAG = "overlay-site", "overlay-drone"
OPTIONS = {
    "image": (r"ami-\w+|resolve:ssm:\S+", "Give an id like ami-0123456789abcdef0, or resolve:ssm:PARAMETER"),
    "instance-type": (r"[\w-]+\.[\w-]+", "Write it like m7i.2xlarge"),
    "spot": SWITCH,
    "max-price": (r"[0-9]*\.?[0-9]+", "Give dollars per instance-hour, like 0.25"),
    "security-groups": (r"sg-\w+( *, *sg-\w+)*", "Give their ids, like sg-0123abcd, with commas between them"),
    **dict.fromkeys(("subnet", "zone", "key-name", "instance-profile", "launch-template"), TEXT),
}
PHASES = {
    "pending": Phase.PENDING,
    "running": Phase.RUNNING,
    **dict.fromkeys(("shutting-down", "stopping", "stopped"), Phase.LEAVING),
    "terminated": Phase.ENDED,
}
# By the code of `StateReason`. Any other is a failure.
OUTCOMES = {
    "Client.InstanceInitiatedShutdown": Outcome.DONE,
    **dict.fromkeys(("", "Client.UserInitiatedShutdown", "Client.UserInitiatedHibernate"), Outcome.CANCELLED),
    **dict.fromkeys(
        ("Server.SpotInstanceTermination", "Server.SpotInstanceShutdown", "Server.ScheduledStop"), Outcome.PREEMPTED
    ),
    **dict.fromkeys(("Server.InsufficientInstanceCapacity", "Client.VolumeLimitExceeded"), Outcome.FULL),
}
NO_ROOM = re.compile(
    r"Insufficient\w*(Capacity|AddressesInSubnet)\w*|(Instance|Vcpu|Volume|Request)LimitExceeded"
    r"|MaxSpotInstanceCountExceeded|SpotMaxPriceTooLow|UnfulfillableCapacity|ReservationCapacityExceeded"
)
BAD_CREDENTIALS = frozenset({"AuthFailure", "RequestExpired", "ExpiredToken", "InvalidClientTokenId"})


class _Denied(Refused):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Ec2(MachineSite):
    machine: Literal["vm"] = "vm"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._client: Any = None
        self._keys: dict[str, str] | None = None  # that the client was made with; None if it must be made anew
        self._closing = AsyncExitStack()
        self._turn = asyncio.Lock()
        self._protected: set[str] = set()  # the ids that have been warned of

    @property
    def _config(self) -> Ec2Config:
        assert self._place.config.ec2
        return self._place.config.ec2

    def problems(self) -> Iterable[tuple[Keys, str]]:
        site = self._place.config
        if site.ec2 is None:
            yield ("ec2",), "this back end needs the section. Add it, with at least the region"
            return
        yield from self._option_problems(OPTIONS, ("image", "instance-type"))
        for name, shape in site.shapes.items():
            if "max-price" in (options := site.options | shape.options) and options.get("spot") != "true":
                yield ("shapes", name), 'the option "max-price" is only for spot instances. Add "spot: true"'
        try:
            self._read_keys()
        except Refused as error:
            yield ("ec2", "credentials_file"), str(error)

    async def launch(self, drone: DroneSpec) -> str:
        reply = await self._call("run_instances", **self._request(drone))
        if not reply.get("Instances"):
            raise Unsure("EC2 answered without an instance")
        return str(reply["Instances"][0]["InstanceId"])

    async def rehearse(self, design: Design) -> None:
        try:
            await self._call("run_instances", DryRun=True, **self._request(self._specimen(design)))
        except _Denied as error:
            if error.code != "DryRunOperation":
                raise
        kind = design.options["instance-type"]
        for found in (await self._call("describe_instance_types", InstanceTypes=[kind]))["InstanceTypes"]:
            gpus = sum(model.get("Count", 0) for model in found.get("GpuInfo", {}).get("Gpus", ()))
            check_size(design, kind, found["VCpuInfo"]["DefaultVCpus"], found["MemoryInfo"]["SizeInMiB"], gpus)

    async def close(self) -> None:
        self._keys = None
        await self._closing.aclose()

    async def _list(self, expected_ids: Collection[str]) -> Iterable[tuple[str, Listed]]:
        ask: dict[str, Any] = {"Filters": [{"Name": f"tag:{SITE_TAG}", "Values": [self._mark]}], "MaxResults": 1000}
        instances: list[dict[str, Any]] = []
        while True:
            page = await self._call("describe_instances", **ask)
            if "Reservations" not in page:
                raise Unsure("EC2's answer is no list of instances. Check ec2.url")
            instances += (instance for group in page["Reservations"] for instance in group["Instances"])
            if not page.get("NextToken"):
                return [(_tag(instance, DRONE_TAG), _listed(instance)) for instance in instances]
            ask["NextToken"] = page["NextToken"]

    async def _delete(self, remote_ids: Sequence[str], *, only_pending: bool) -> Collection[str]:
        try:
            await self._call("terminate_instances", InstanceIds=list(remote_ids))
        except _Denied as error:
            # One id that is unknown or protected voids the whole call.
            if len(remote_ids) > 1 and error.code.startswith(("InvalidInstanceID", "OperationNotPermitted")):
                singly = await each(lambda one: self._delete([one], only_pending=only_pending), remote_ids)
                return [remote_id for deleted in singly for remote_id in deleted]
            # An admin's protection of one instance must not keep the site's other machines from being deleted.
            if error.code == "OperationNotPermitted":
                if remote_ids[0] not in self._protected:
                    log.warning("site %s: cannot delete %s: %s", self._place.site, remote_ids[0], error)
                self._protected.add(remote_ids[0])
            elif error.code != "InvalidInstanceID.NotFound":
                raise
            return ()
        return remote_ids

    async def _read_log(self, remote_id: str) -> str:
        # Only Nitro instances have more than what was last flushed.
        with suppress(SiteError):
            if text := (await self._call("get_console_output", InstanceId=remote_id, Latest=True)).get("Output"):
                return drone_log(text)
        return drone_log((await self._call("get_console_output", InstanceId=remote_id)).get("Output", ""))

    def _request(self, drone: DroneSpec) -> dict[str, Any]:
        options = drone.design.options
        tags = {"Name": drone.name} | self._config.tags | {SITE_TAG: self._mark, DRONE_TAG: drone.name}
        pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
        request: dict[str, Any] = {
            "ImageId": options["image"],
            "InstanceType": options["instance-type"],
            "MinCount": 1,
            "MaxCount": 1,
            "ClientToken": hashlib.sha256(drone.name.encode()).hexdigest(),
            "UserData": user_data(drone, self._config, MOST_USER_DATA),
            "InstanceInitiatedShutdownBehavior": "terminate",
            # With one hop, a container that has a network of its own cannot ask either.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "TagSpecifications": [{"ResourceType": kind, "Tags": pairs} for kind in ("instance", "volume")],
        }
        if options.get("spot") == "true":
            spot = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            spot |= {"MaxPrice": options["max-price"]} if "max-price" in options else {}
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": spot}
        optional: dict[str, dict[str, Any]] = {
            "subnet": {"SubnetId": options.get("subnet")},
            "zone": {"Placement": {"AvailabilityZone": options.get("zone")}},
            "security-groups": {"SecurityGroupIds": words(options.get("security-groups", ""))},
            "key-name": {"KeyName": options.get("key-name")},
            "instance-profile": {"IamInstanceProfile": {"Name": options.get("instance-profile")}},
            "launch-template": {"LaunchTemplate": {"LaunchTemplateName": options.get("launch-template")}},
        }
        return request | {key: value for name in options.keys() & optional for key, value in optional[name].items()}

    async def _call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        timeout_s = self._place.config.timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                reply: dict[str, Any] = await getattr(await self._connected(), operation)(**parameters)
        except ClientError as error:
            code, status = (
                error.response["Error"].get("Code") or "",
                error.response["ResponseMetadata"]["HTTPStatusCode"],
            )
            message = one_line(f"EC2: {code or status}: {error.response['Error'].get('Message') or ''}")
            if code in BAD_CREDENTIALS:
                self._keys = None
                raise Refused(f"{message.rstrip('.')}. Renew the credentials, and check this machine's clock") from None
            if NO_ROOM.fullmatch(code):
                raise Full(message) from None
            raise (_Denied(code, message) if status < 500 else Unsure(message)) from None
        except (NoCredentialsError, ProfileNotFound) as error:
            self._keys = None
            raise Refused(f"EC2: {error}. Set ec2.credentials_file, or correct ec2.profile") from None
        except ParamValidationError as error:
            raise Refused(one_line(f"EC2: {error}")) from None
        except ResponseParserError:
            raise Unsure("EC2's answer cannot be read. Check ec2.url") from None
        except (BotoCoreError, TransportError, OSError) as error:
            raise Unsure(one_line(f"EC2: {str(error) or f'no answer in {timeout_s}s'}")) from None
        return reply

    async def _connected(self) -> Any:
        async with self._turn:
            if (keys := self._read_keys()) != self._keys:
                await self.close()
                config = self._config
                session = AioSession(profile=None if keys else config.profile)
                # The daemon decides when to try again, and a launch is never repeated.
                once = AioConfig(retries={"total_max_attempts": 1}, read_timeout=self._place.config.timeout_s)
                client = session.create_client("ec2", config.region, endpoint_url=config.url, config=once, **keys)
                self._client, self._keys = await self._closing.enter_async_context(client), keys
            return self._client

    def _read_keys(self) -> dict[str, str]:
        """Without a file there are none, which leaves the search to botocore."""
        path = self._config.credentials_file
        return _keys_in(path, self._config.profile or "default") if path else {}


def _keys_in(path: Path, profile: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(line.strip() for line in credentials_text(path).splitlines())
    except configparser.Error as error:
        line = error.errors[0][0] if getattr(error, "errors", None) else getattr(error, "lineno", 1)  # type: ignore[attr-defined]
        raise Refused(
            f"{path}:{line}: not as in ~/.aws/credentials. Write [default], then each key = value once"
        ) from None
    if profile not in parser:
        raise Refused(f"{path} has no [{profile}]. Add it, or set ec2.profile")
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    keys = {name: value for name in names if (value := parser[profile].get(name, "").strip("\"'"))}
    for name in (*names[:2], *keys):
        if not re.fullmatch("[!-~]+", keys.get(name, "")):
            raise Refused(f"{path}: [{profile}] has no usable {name}. Give it on one line, without spaces")
    return keys


def _tag(instance: dict[str, Any], key: str) -> str:
    return next((tag["Value"] for tag in instance.get("Tags", ()) if tag["Key"] == key), "")


def _listed(instance: dict[str, Any]) -> Listed:
    remote_id, state = instance["InstanceId"], instance["State"]["Name"]
    phase = PHASES.get(state, Phase.UNKNOWN)
    if phase in (Phase.PENDING, Phase.UNKNOWN):
        return Listed(remote_id, phase, detail=state)
    until = time.time()
    if phase is Phase.RUNNING:
        return Listed(remote_id, phase, max(0.0, until - instance["LaunchTime"].timestamp()), detail=state)
    code = instance.get("StateReason", {}).get("Code", "")
    outcome, detail = OUTCOMES.get(code, Outcome.FAILED), f"{state} ({code})" if code else state
    if outcome is Outcome.FULL:
        return Listed(remote_id, Phase.ENDED, outcome=outcome, detail=detail)
    if phase is Phase.ENDED and (
        at := re.search(r"\((\S+ \S+) (GMT|UTC)\)", instance.get("StateTransitionReason", ""))
    ):
        until = datetime.fromisoformat(at[1]).replace(tzinfo=UTC).timestamp()
    elapsed_s = max(0.0, until - instance["LaunchTime"].timestamp())
    return Listed(remote_id, phase, elapsed_s, outcome=outcome, detail=detail, remains=state == "stopped")
