"""Drones as pods. A drone's script holds its token, so it travels in a Secret that the pod owns."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, field

from overlay.config.clouds import KubernetesConfig
from overlay.config.design import Design
from overlay.config.reader import Keys
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Listed, Phase
from overlay.model.resources import ANY_DISK_MB
from overlay.sites.backend import DroneSpec, Full, Refused, SiteError
from overlay.sites.kubernetes_api import Api, Denied, read_kubeconfig
from overlay.sites.machines import TEXT, WHOLE, MachineSite, each, host_name, words

SITE_LABEL, DRONE_ANNOTATION = "overlay-site", "overlay-drone"
SECRET_DIR, SCRATCH_DIR, SCRIPT = "/overlay", "/scratch", "drone.sh"
NOBODY = 65534
PAGE = 500
OPTIONS = {
    **dict.fromkeys(("image", "pull-secret", "priority-class", "runtime-class", "service-account"), TEXT),
    **dict.fromkeys(("gpu-resource", "tolerations"), TEXT),
    "node-selector": (r"[\w./-]+=[\w.-]*( *, *[\w./-]+=[\w.-]*)*", "Write it like pool=batch,disk=ssd"),
    "user": WHOLE,
}
NO_ROOM = re.compile(r"exceeded quota|status unknown for quota|fulfilled on resourcequotas")
HOPELESS = frozenset({"InvalidImageName", "ImagePullBackOff", "ErrImageNeverPull", "CreateContainerConfigError"})
EVICTED = frozenset({"Evicted", "Preempting", "Terminated", "Shutdown", "NodeShutdown", "NodeLost"})


class _Object(Struct, rename="camel"):
    pass


class _Metadata(_Object):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    deletion_timestamp: datetime | None = None
    next_page: str = field(default="", name="continue")


class _Remark(_Object):
    """A condition of a pod, or a state of its container."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class _Container(_Object):
    state: dict[str, _Remark] = {}


class _Status(_Object):
    phase: str = ""
    reason: str = ""
    start_time: datetime | None = None
    conditions: list[_Remark] = []
    container_statuses: list[_Container] = []


class _Pod(_Object):
    metadata: _Metadata
    status: _Status


class _Pods(_Object):
    metadata: _Metadata
    items: list[_Pod]


class Kubernetes(MachineSite):
    machine: Literal["pod"] = "pod"
    _versions: Mapping[str, str] = {}  # of each pod, as last listed

    @property
    def _config(self) -> KubernetesConfig:
        assert self._place.config.kubernetes
        return self._place.config.kubernetes

    @cached_property
    def _api(self) -> Api:
        return Api(self._config, self._place.config.timeout_s)

    def problems(self) -> Iterable[tuple[Keys, str]]:
        if (config := self._place.config.kubernetes) is None:
            yield ("kubernetes",), "this back end needs the section. Add it, with at least the namespace"
            return
        yield from self._option_problems(OPTIONS, ("image",))
        try:
            if config.kubeconfig:
                read_kubeconfig(config.kubeconfig, config.context)
        except Refused as error:
            yield ("kubernetes", "kubeconfig"), str(error)

    async def launch(self, drone: DroneSpec) -> str:
        """The Secret comes first, so that a pod whose reply is lost can still run."""
        name = host_name(drone.name)
        try:
            await self._api.raw("create_namespaced_secret", body=self._secret(drone))
            pod = await self._api.call("create_namespaced_pod", _Pod, body=self._pod(drone))
        except Denied as error:
            with suppress(SiteError):
                await self._remove("secret", name)
            if error.status == 429 or NO_ROOM.search(str(error)):
                raise Full(str(error)) from None
            raise
        # If this fails, the Secret goes when the drone's log is collected.
        with suppress(SiteError):
            await self._bind(name, pod.metadata.uid)
        return name

    async def collect_logs(self, names: Sequence[str]) -> Mapping[str, str]:
        await each(lambda name: self._remove("secret", host_name(name)), names)
        return await super().collect_logs(names)

    async def rehearse(self, design: Design) -> None:
        drone = self._specimen(design)
        await self._api.raw("create_namespaced_secret", body=self._secret(drone), dry_run="All")
        await self._api.raw("create_namespaced_pod", body=self._pod(drone), dry_run="All")
        # Rights are checked before it turns out that there is no such thing.
        name = host_name(drone.name)
        await self._bind(name, "none")
        for kind in ("secret", "pod"):
            await self._remove(kind, name, dry_run="All")

    async def close(self) -> None:
        await self._api.close()

    async def _list(self, expected_ids: Collection[str]) -> Iterable[tuple[str, Listed]]:
        ask: dict[str, Any] = {"label_selector": f"{SITE_LABEL}={self._mark}", "limit": PAGE}
        pods = list[_Pod]()
        while True:
            page = await self._api.call("list_namespaced_pod", _Pods, **ask)
            pods += page.items
            if not page.metadata.next_page:
                break
            ask["_continue"] = page.metadata.next_page
        self._versions = {pod.metadata.name: pod.metadata.resource_version for pod in pods}
        return [(pod.metadata.annotations.get(DRONE_ANNOTATION, ""), _listed(pod)) for pod in pods]

    async def _delete(self, remote_ids: Sequence[str], *, only_pending: bool) -> Collection[str]:
        async def delete(name: str) -> str | None:
            # A pod that has started since it was listed has another version.
            guard = {"preconditions": {"resourceVersion": self._versions[name]}} if only_pending else {}
            if not await self._remove("pod", name, body=guard):
                return None
            await self._remove("secret", name)
            return name

        return set(filter(None, await each(delete, remote_ids)))

    async def _read_log(self, remote_id: str) -> str:
        return (await self._api.raw("read_namespaced_pod_log", name=remote_id, tail_lines=100)).decode(errors="replace")

    async def _remove(self, kind: str, name: str, **parameters: Any) -> bool:
        """Returns False if a precondition has spared it."""
        try:
            await self._api.raw(f"delete_namespaced_{kind}", name=name, **parameters)
        except Denied as error:
            if error.status not in (404, 409):
                raise
            return error.status == 404
        return True

    async def _bind(self, name: str, pod_uid: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod_uid}
        patch = [{"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}]
        try:
            await self._api.raw("patch_namespaced_secret", name=name, body=patch)
        except Denied as error:
            if error.status != 404:
                raise

    def _metadata(self, drone: DroneSpec) -> dict[str, Any]:
        return {
            "name": host_name(drone.name),
            "labels": self._config.labels | {"app.kubernetes.io/managed-by": "overlay", SITE_LABEL: self._mark},
            "annotations": self._config.annotations | {DRONE_ANNOTATION: drone.name},
        }

    def _secret(self, drone: DroneSpec) -> dict[str, Any]:
        # The pod's deadline also counts the pull of its image. The kubelet writes this file just before that.
        end = f'OVERLAY_GRANTED_END=$(($(date -r "$0" +%s) + {drone.design.shape.walltime_s}))'
        return {"metadata": self._metadata(drone), "immutable": True, "stringData": {SCRIPT: f"{end}\n{drone.script}"}}

    def _pod(self, drone: DroneSpec) -> dict[str, Any]:
        options, shape = drone.design.options, drone.design.shape
        size = {"cpu": str(shape.size.cores), "memory": f"{shape.size.memory_mb}Mi"}
        size |= {options.get("gpu-resource", "nvidia.com/gpu"): str(shape.size.gpus)} if shape.size.gpus else {}
        disk = {} if shape.size.disk_mb == ANY_DISK_MB else {"ephemeral-storage": f"{shape.size.disk_mb}Mi"}
        volumes: list[tuple[str, dict[str, Any]]] = [
            (SECRET_DIR, {"secret": {"secretName": host_name(drone.name), "defaultMode": 0o440}}),
            (SCRATCH_DIR, {"emptyDir": {}}),
        ]
        for claim, folder in self._config.claims.items():
            volumes.append((folder, {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}}))
        container = {
            "name": "drone",
            "image": options["image"],
            "command": ["/bin/sh", f"{SECRET_DIR}/{SCRIPT}"],
            "env": [
                *({"name": name, "value": SCRATCH_DIR} for name in ("HOME", "TMPDIR")),
                {"name": "OVERLAY_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            ],
            "resources": {"requests": size | disk, "limits": size},
            "volumeMounts": [{"name": f"v{n}", "mountPath": folder} for n, (folder, _) in enumerate(volumes)],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        user = int(options.get("user", NOBODY))
        spec = {
            "containers": [container],
            "volumes": [{"name": f"v{n}", **source} for n, (_, source) in enumerate(volumes)],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": shape.walltime_s,
            # Jobs are anyone's code, and have no business with the cluster.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # Makes process 1 one that reaps what jobs leave behind.
            "shareProcessNamespace": True,
            "securityContext": {
                "runAsNonRoot": True,
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), user),
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        optional = {
            "affinity": _avoiding(drone.avoid),
            "nodeSelector": dict(pair.split("=") for pair in words(options.get("node-selector", ""))),
            "tolerations": [{"key": key, "operator": "Exists"} for key in words(options.get("tolerations", ""))],
            "imagePullSecrets": [{"name": name} for name in words(options.get("pull-secret", ""))],
            "priorityClassName": options.get("priority-class"),
            "runtimeClassName": options.get("runtime-class"),
            "serviceAccountName": options.get("service-account"),
        }
        return {"metadata": self._metadata(drone), "spec": spec | {key: v for key, v in optional.items() if v}}


def _avoiding(nodes: Sequence[str]) -> dict[str, Any]:
    # A field takes one value at a time.
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required} if nodes else {}


def _listed(pod: _Pod) -> Listed:
    name, status = pod.metadata.name, pod.status
    state = next((state for container in status.container_statuses for state in container.state.values()), _Remark())
    true = {condition.type: condition for condition in status.conditions if condition.status == "True"}
    unplaced = (c for c in status.conditions if c.type == "PodScheduled" and c.status == "False")
    remark = true.get("DisruptionTarget") or next(unplaced, state)
    reason = ": ".join(filter(None, (status.reason or remark.reason, remark.message)))
    detail = f"{status.phase} ({reason})" if reason else status.phase
    # A mark of disruption alone may yet be withdrawn. If it is we who deleted the pod, that is remembered.
    taken = Outcome.PREEMPTED if pod.metadata.deletion_timestamp else None
    if status.phase == "Pending":
        return Listed(name, Phase.PENDING, outcome=taken, detail=detail, hopeless=state.reason in HOPELESS)
    until = state.finished_at.timestamp() if state.finished_at else time.time()
    elapsed_s = max(0.0, until - status.start_time.timestamp()) if status.start_time else None
    if status.phase == "Running":
        return Listed(name, Phase.LEAVING if taken else Phase.RUNNING, elapsed_s, outcome=taken, detail=detail)
    if status.phase not in ("Succeeded", "Failed"):
        return Listed(name, Phase.UNKNOWN, detail=detail)
    if status.reason.startswith("OutOf"):
        outcome, elapsed_s = Outcome.FULL, None
    elif status.reason == "DeadlineExceeded":
        outcome = Outcome.WALLTIME
    elif taken or "DisruptionTarget" in true or status.reason in EVICTED:
        outcome = Outcome.PREEMPTED
    else:
        outcome = Outcome.DONE if status.phase == "Succeeded" else Outcome.FAILED
    return Listed(name, Phase.ENDED, elapsed_s, outcome=outcome, detail=detail, remains=True)
