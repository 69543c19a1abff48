"""As much of Keystone, Nova, Glance and Neutron as the back end uses. test_real_openstack.py has the real ones."""

import base64
import json
import secrets
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

import yaml

from tests.sites.cloud_rig import CloudRig

IMAGE, NETWORK = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
LAUNCHED = "OS-SRV-USG:launched_at"


def clouds_yaml(url, credential_id, secret):
    auth = {"auth_url": url, "application_credential_id": credential_id, "application_credential_secret": secret}
    cloud = {"auth": auth, "region_name": "RegionOne", "interface": "public", "auth_type": "v3applicationcredential"}
    return yaml.safe_dump({"clouds": {"openstack": cloud | {"identity_api_version": 3}}})


def reply(status, body=None, **headers):
    return status, headers, b"" if body is None else json.dumps(body).encode()


def fault(status, kind, message):
    return reply(status, {kind: {"code": status, "message": message}})


class OpenStackRig(CloudRig):
    backend = "openstack"

    def __init__(self, folder):
        super().__init__(folder)
        self.servers, self.launches, self.consoles = {}, {}, {}
        self.tokens, self.logins = set(), 0
        self.issue_secret("first")

    def issue_secret(self, secret):
        self.secret = secret
        (self.folder / "clouds.yaml").write_text(clouds_yaml(self.url, "0123", secret))

    def section(self, text=None):
        options = {"image": "pilot", "flavor": "small", "networks": "private"} | ({"key-name": text} if text else {})
        return {"clouds_file": str(self.folder / "clouds.yaml")}, options

    def answer(self, request):
        url, body = urlsplit(request.path), json.loads(request.body or "null")
        query = dict(parse_qsl(url.query))
        if url.path == "/v3/auth/tokens":
            return self._log_in(body["auth"])
        if request.headers.get("X-Auth-Token") not in self.tokens:
            return fault(401, "error", "The request you have made requires authentication.")
        match request.method, *url.path.split("/")[1:]:
            case "GET", "image", "v2", "images":
                return reply(200, {"images": [{"id": IMAGE}] if query["name"] == "pilot" else []})
            case "GET", "network", "v2.0", "networks":
                return reply(200, {"networks": [{"id": NETWORK}] if query["name"] == "private" else []})
            case "GET", "compute", "flavors", "detail":
                return reply(200, {"flavors": [{"id": "1", "name": "small", "vcpus": 1, "ram": 512}]})
            case "POST", "compute", "servers":
                return self._create(body["server"])
            case "GET", "compute", "servers", "detail":
                return self._list(query)
            case _, "compute", "servers", remote_id, *_ if remote_id in self.servers:
                return self._one(request.method, remote_id)
        return fault(404, "itemNotFound", "It could not be found.")

    def _log_in(self, auth):
        self.logins += 1
        if "scope" in auth or auth["identity"]["application_credential"] != {"id": "0123", "secret": self.secret}:
            return fault(401, "error", "The request you have made requires authentication.")
        self.tokens.add(token := secrets.token_hex())
        catalog = [
            {
                "type": kind,
                "endpoints": [
                    {"interface": "public", "region_id": "RegionOne", "url": f"{self.url}/{kind}{end}"},
                    {"interface": "public", "region_id": "RegionTwo", "url": f"{self.url}/elsewhere"},
                    {"interface": "internal", "region_id": "RegionOne", "url": f"{self.url}/inside"},
                ],
            }
            for kind, end in {"compute": "", "image": "/v2", "network": "/"}.items()
        ]
        return reply(201, {"token": {"catalog": catalog}}, **{"X-Subject-Token": token})

    def _create(self, server):
        if "full" in self.faults:
            return fault(403, "forbidden", "Quota exceeded for cores: Requested 1, but already used 20 of 20 cores")
        remote_id = str(uuid.uuid4())
        self.servers[remote_id] = {"id": remote_id, "status": "BUILD", LAUNCHED: None} | {
            key: server[key] for key in ("name", "tags", "metadata")
        }
        self.launches[remote_id] = server
        return None if "lost_reply" in self.faults else reply(202, {"server": {"id": remote_id}})

    def _list(self, query):
        self.listings += 1
        found = [
            s for s in list(self.servers.values()) if query["tags"] in s["tags"] and "cell_down" not in self.faults
        ]
        found = [s | {"status": "HOVERING"} if s["id"] == self.faults.get("unknown_state") else s for s in found]
        first = [server["id"] for server in found].index(query["marker"]) + 1 if "marker" in query else 0
        size = 2 if "paging" in self.faults else 1000
        page = found[first : first + size]
        return reply(200, {"servers": page} | ({"servers_links": [{"rel": "next"}]} if len(page) == size else {}))

    def _one(self, method, remote_id):
        if "cell_down" in self.faults:
            return fault(500, "computeFault", "Unexpected API Error.")
        if method == "POST":
            return reply(200, {"output": self.consoles.get(remote_id, "")})
        if method == "GET":
            return reply(200, {"server": self.servers[remote_id]})
        if "locked" in self.faults:
            return fault(409, "conflictingRequest", "Instance is locked")
        del self.servers[remote_id]
        return reply(204)

    def user_data(self, remote_id):
        return base64.b64decode(self.launches[remote_id]["user_data"])

    def start(self, remote_id):
        self.servers[remote_id] |= {"status": "ACTIVE", LAUNCHED: datetime.now(UTC).replace(tzinfo=None).isoformat()}

    def vanish(self, remote_id):
        del self.servers[remote_id]

    def text_of(self, remote_id):
        return self.launches[remote_id]["key_name"]
