"""A real kube-apiserver with etcd and a garbage collector, and a proxy for faults. No kubelet runs the pods."""

import json
import re
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPSConnection

import asyncssh
import yaml

from overlay.lab.waiting import wait_for
from tests import programs
from tests.config.files import ROOT
from tests.sites.cloud_rig import CloudRig
from tests.sites.ec2_rig import free_port


def kubeconfig(server, user, authority=None):
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    return yaml.safe_dump(
        {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
    )


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Cluster:
    def __init__(self, folder):
        self.folder, self.port, self._admin = folder, free_port(), secrets.token_hex()
        self.url, self.authority = f"https://127.0.0.1:{self.port}", folder / "certs/apiserver.crt"

    def __enter__(self):
        paths, etcd = programs.kubernetes(), f"http://127.0.0.1:{free_port()}"
        (self.folder / "key").write_bytes(asyncssh.generate_private_key("ssh-rsa").export_private_key("pkcs1-pem"))
        (self.folder / "tokens").write_text(f"{self._admin},admin,1,system:masters\n")
        (self.folder / "admin").write_text(kubeconfig(self.url, {"token": self._admin}, self.authority))
        with ExitStack() as stack:

            def start(name, flags):
                log = stack.enter_context((self.folder / f"{name}.log").open("w"))
                process = subprocess.Popen([paths[name], *flags.split()], cwd=self.folder, stdout=log, stderr=log)
                stack.enter_context(process)
                stack.callback(process.kill)

            start(
                "etcd",
                f"--listen-client-urls {etcd} --advertise-client-urls {etcd} "
                f"--listen-peer-urls http://127.0.0.1:{free_port()}",
            )
            start(
                "kube-apiserver",
                f"--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {self.port} --cert-dir certs "
                "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens "
                "--authorization-mode RBAC --service-account-key-file key --service-account-signing-key-file key "
                f"--service-account-issuer {self.url} --service-cluster-ip-range 10.0.0.0/24",
            )
            wait_for(self._is_ready, "kube-apiserver to start", 240)
            start(
                "kube-controller-manager",
                "--kubeconfig admin --secure-port 0 --leader-elect=false --controllers garbage-collector-controller",
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _is_ready(self):
        with suppress(OSError):
            return self.send("GET", "/readyz")[0] == 200
        return False

    def send(self, method, path, body=None, headers=None):
        tls = ssl.create_default_context(cafile=self.authority)
        connection = HTTPSConnection("127.0.0.1", self.port, timeout=60, context=tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(
            method, path, body, headers or {"Authorization": f"Bearer {self._admin}", "Content-Type": kind}
        )
        with connection.getresponse() as reply:
            data = reply.read()
        connection.close()
        return reply.status, data

    def call(self, method, path, body=None):
        """As the administrator. None if there is no such thing."""
        status, data = self.send(method, path, body and json.dumps(body))
        assert status < 300 or status == 404, data
        return None if status == 404 else json.loads(data)


class KubernetesRig(CloudRig):
    """A namespace as site-configs/kubernetes/rights.yaml makes it, used with no other rights."""

    backend = "kubernetes"

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster, self.namespace, self.logs = cluster, f"n{secrets.token_hex(4)}", {}
        self.base = f"/api/v1/namespaces/{self.namespace}"
        manifests = (ROOT / "site-configs/kubernetes/rights.yaml").read_text().replace("drones", self.namespace)
        for item in yaml.safe_load_all(manifests):
            group = "/api" if item["apiVersion"] == "v1" else "/apis"
            within = "" if item["kind"] == "Namespace" else f"/namespaces/{self.namespace}"
            assert cluster.call("POST", f"{group}/{item['apiVersion']}{within}/{item['kind'].lower()}s", item)
        self.call("POST", "serviceaccounts", {"metadata": {"name": "default"}})
        self.token = self.call("POST", "serviceaccounts/overlay/token", {"spec": {}})["status"]["token"]
        bearer = {"Authorization": f"Bearer {self.token}"}
        wait_for(lambda: cluster.send("GET", f"{self.base}/pods", headers=bearer)[0] == 200, "the rights to count")
        (folder / "kubeconfig").write_text(kubeconfig(self.url, {"token": self.token}))

    def call(self, method, path, body=None):
        return self.cluster.call(method, f"{self.base}/{path}", body)

    def section(self, text=None):
        section = {"namespace": self.namespace, "kubeconfig": str(self.folder / "kubeconfig")}
        return section | ({"annotations": {"note": text}} if text else {}), {"image": "example.org/drone:1"}

    def answer(self, request):
        path = re.sub(r"limit=\d+", "limit=2", request.path) if "paging" in self.faults else request.path
        if request.method == "DELETE" and (act := self.faults.get("before_delete")):
            act()
        headers = {
            key: value for key, value in request.headers.items() if key.lower() in ("authorization", "content-type")
        }
        status, body = self.cluster.send(request.method, path, request.body, headers)
        if (found := re.search(r"/pods/([^/]+)/log", path)) and status != 403:
            return 200, {}, self.logs.get(found[1], "").encode()
        if request.method == "GET":
            self.listings += 1
            for pod in (page := json.loads(body)).get("items", ()):
                if pod["metadata"]["name"] == self.faults.get("unknown_state"):
                    pod["status"]["phase"] = "Hovering"
            body = json.dumps(page).encode()
        return None if "lost_reply" in self.faults and path.endswith("/pods") else (status, {}, body)

    def set_status(self, remote_id, **status):
        assert self.call("PATCH", f"pods/{remote_id}/status", {"status": status})

    def start(self, remote_id):
        self.call("POST", f"pods/{remote_id}/binding", {"metadata": {"name": remote_id}, "target": {"name": "node"}})
        self.set_status(remote_id, phase="Running", startTime=now())

    def settle(self, remote_id):
        """A kubelet's part in a deletion."""
        if (pod := self.call("GET", f"pods/{remote_id}")) and "deletionTimestamp" in pod["metadata"]:
            self.vanish(remote_id)

    def vanish(self, remote_id):
        self.call("DELETE", f"pods/{remote_id}?gracePeriodSeconds=0")

    def text_of(self, remote_id):
        return self.call("GET", f"pods/{remote_id}")["metadata"]["annotations"]["note"]

    @contextmanager
    def full(self):
        none = {"pods": "0"}
        self.call("POST", "resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": none}})
        self.call("PATCH", "resourcequotas/none/status", {"status": {"hard": none, "used": none}})
        wait_for(lambda: not self._admits(), "the quota to count")
        try:
            yield
        finally:
            self.call("DELETE", "resourcequotas/none")
            wait_for(self._admits, "the quota to go")

    def _admits(self):
        restricted = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        restricted["seccompProfile"] = {"type": "RuntimeDefault"}
        container = {"name": "c", "image": "x", "securityContext": restricted}
        pod = {"metadata": {"name": "probe"}, "spec": {"containers": [container]}}
        return b"exceeded quota" not in self.cluster.send("POST", f"{self.base}/pods?dryRun=All", json.dumps(pod))[1]
