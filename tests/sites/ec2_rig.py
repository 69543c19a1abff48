"""moto, behind a proxy that does what EC2 does and moto does not."""

import base64
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode
from urllib.request import ProxyHandler, Request, build_opener
from xml.etree import ElementTree

from overlay.lab.waiting import wait_for
from tests.sites.cloud_rig import CloudRig

NAMESPACE = re.compile(rb' xmlns="[^"]*"')


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def moto():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: listens(port), "moto to start", 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def error(status, code):
    errors = f"<Errors><Error><Code>{code}</Code><Message>So it is.</Message></Error></Errors>"
    return status, {}, f"<Response>{errors}<RequestID>1</RequestID></Response>".encode()


class Ec2Rig(CloudRig):
    backend = "ec2"

    def __init__(self, folder, moto_url):
        super().__init__(folder)
        self._moto_url = moto_url
        self.launches = {}  # the parameters of each instance, by id
        self.states = {}  # state and reason, by id, in place of moto's: it has no boot, no spot market and no guest
        self.hidden, self.consoles = set(), {}
        self.issue_key("AKIAFIRST")

    def issue_key(self, key):
        self.key = key
        (self.folder / "aws").write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = s3cr3t%\n")

    def section(self, text=None):
        section = {"region": "us-east-1", "url": self.url, "credentials_file": str(self.folder / "aws")}
        options = {"image": "ami-12c6146b", "instance-type": "t3.micro"}
        return section | ({"tags": {"note": text}} if text else {}), options

    def answer(self, request):
        if f"Credential={self.key}/" not in request.headers["Authorization"]:
            return error(401, "AuthFailure")
        ask = dict(parse_qsl(request.body.decode()))
        ids = {value for key, value in ask.items() if key.startswith("InstanceId")}
        if ids & self.hidden:
            return error(400, "InvalidInstanceID.NotFound")
        match ask["Action"]:
            case "RunInstances":
                return self._run(ask)
            case "DescribeInstances":
                return self._describe(ask)
            case "GetConsoleOutput":
                output = base64.b64encode(self.consoles.get(ask["InstanceId"], "").encode()).decode()
                return (
                    200,
                    {},
                    f"<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>".encode(),
                )
            case "TerminateInstances":
                if self.faults.get("protected") in ids:
                    return error(400, "OperationNotPermitted")
                self.states |= dict.fromkeys(ids, ("terminated", "Client.UserInitiatedShutdown"))
        return self._moto(ask)

    def _run(self, ask):
        if code := self.faults.get("full"):
            return error(400, code) if isinstance(code, str) else error(500, "InsufficientInstanceCapacity")
        if len(base64.b64decode(ask["UserData"])) > 16384:
            return error(400, "InvalidParameterValue")
        status, _, body = reply = self._moto(ask)
        if status == 200:
            remote_id = re.search("<instanceId>(.*?)<", body.decode())[1]
            if "forgetful" in self.faults:
                self.hidden.add(remote_id)
            self.states[remote_id], self.launches[remote_id] = ("pending", ""), ask
        return None if "lost_reply" in self.faults else reply

    def _describe(self, ask):
        first = int(ask.pop("NextToken", 0))
        page = ElementTree.fromstring(NAMESPACE.sub(b"", self._moto(ask)[2]))
        self.listings += 1
        groups = page.find("reservationSet")
        groups[:] = [g for g in groups if g.findtext(".//instanceId") in self.launches.keys() - self.hidden]
        if "paging" in self.faults:
            if len(groups) > first + 2:
                ElementTree.SubElement(page, "nextToken").text = str(first + 2)
            groups[:] = groups[first : first + 2]
        for instance in groups.iterfind("item/instancesSet/item"):
            state, reason = self.states[remote_id := instance.findtext("instanceId")]
            instance.find("instanceState/name").text = (
                "hovering" if self.faults.get("unknown_state") == remote_id else state
            )
            instance[:] = [part for part in instance if part.tag != "stateReason"]
            ElementTree.SubElement(ElementTree.SubElement(instance, "stateReason"), "code").text = reason
        return 200, {}, ElementTree.tostring(page)

    def _moto(self, ask):
        signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/ec2/aws4_request, Signature=0"}
        try:
            reply = build_opener(ProxyHandler({})).open(
                Request(self._moto_url, urlencode(ask).encode(), signed), timeout=120
            )
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, {}, reply.read()

    def user_data(self, remote_id):
        return base64.b64decode(self.launches[remote_id]["UserData"])

    def start(self, remote_id):
        self.states[remote_id] = "running", ""

    def vanish(self, remote_id):
        self.hidden.add(remote_id)

    def text_of(self, remote_id):
        page = self._moto({"Action": "DescribeInstances", "Version": "2016-11-15", "InstanceId.1": remote_id})[2]
        return ElementTree.fromstring(NAMESPACE.sub(b"", page)).findtext(".//tagSet/item[key='note']/value")
