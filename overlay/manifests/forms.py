"""Every field that is understood. Any other is refused by name, so whatever is added here must be acted on."""

from overlay.manifests.document import Form, Idle, Refused

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_NO_VOLUMES = Refused("A job has only its own scratch folder and /tmp: fetch and store its data in the command")
_NO_CLUSTER = Refused("There is no cluster to read it from: write the value itself")
_NO_NODES = Refused("Overlay chooses the machine by the resources that are requested: remove it")
_ONE_CONTAINER = Refused("A job has one container: do this work in its command, or in a step of its own")
_NO_ARTIFACTS = Refused("Pass small values as parameters, and keep files in storage that the commands can reach")
_OTHER_TEMPLATE = Refused("Use a container, script, steps or dag template", even_empty=True)
_NO_CONDITIONS = Refused("The graph is fixed at submission: make this choice inside the command")

_LABELS = {"labels": Idle({str: str}), "annotations": Idle({str: str})}
# What the API server adds, and `kubectl get -o yaml` prints.
_RECORDED = dict.fromkeys(("namespace", "creationTimestamp", "uid", "resourceVersion", "generation"), Idle(str))
_METADATA = {"name": str, "generateName": str, "ownerReferences": Idle(), **_LABELS, **_RECORDED}
_HEAD = {"apiVersion": str, "kind": str, "metadata": _METADATA, "status": Idle()}

_AMOUNTS = dict.fromkeys(("cpu", "memory", "ephemeral-storage", *GPUS), str)
_CONTAINER = {
    "name": str,
    "image": str,
    "imagePullPolicy": Idle(("IfNotPresent", "Always")),
    "command": [str],
    "args": [str],
    "workingDir": str,
    "env": [
        {
            "name": str,
            "value": str,
            "valueFrom": {
                "fieldRef": {"fieldPath": str, "apiVersion": ("v1",)},
                "secretKeyRef": _NO_CLUSTER,
                "configMapKeyRef": _NO_CLUSTER,
            },
        }
    ],
    "envFrom": _NO_CLUSTER,
    "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS},
    "volumeMounts": _NO_VOLUMES,
    "securityContext": {"allowPrivilegeEscalation": ("false",), "privileged": ("false",)},
    "terminationMessagePath": Idle(("/dev/termination-log",)),
    "terminationMessagePolicy": Idle(str),
}
_POD = {
    "volumes": _NO_VOLUMES,
    "initContainers": _ONE_CONTAINER,
    "nodeSelector": _NO_NODES,
    "affinity": _NO_NODES,
    "tolerations": _NO_NODES,
    "securityContext": {},
    "serviceAccountName": Refused("A job has no identity in a cluster: remove it"),
    "imagePullSecrets": Refused("Images are pulled with no credentials: use a public one"),
    "automountServiceAccountToken": ("false",),
    "activeDeadlineSeconds": str,
}

JOB: Form = {
    **_HEAD,
    "spec": {
        "completions": str,
        "parallelism": str,
        "completionMode": ("NonIndexed", "Indexed"),
        "backoffLimit": str,
        "backoffLimitPerIndex": str,
        "maxFailedIndexes": str,
        "activeDeadlineSeconds": str,
        "ttlSecondsAfterFinished": Idle(str),
        "suspend": ("false",),
        "manualSelector": ("false",),
        "selector": Idle({"matchLabels": {str: str}}),
        "podReplacementPolicy": Idle(("TerminatingOrFailed", "Failed")),
        "template": {
            "metadata": {"name": Idle(str), "creationTimestamp": Idle(str), **_LABELS},
            "spec": {
                **_POD,
                "containers": [_CONTAINER],
                "restartPolicy": ("Never", "OnFailure"),
                "terminationGracePeriodSeconds": str,
                "dnsPolicy": Idle(("ClusterFirst", "Default")),
                "schedulerName": Idle(("default-scheduler",)),
            },
        },
    },
}

_PARAMETER = {"name": str, "value": str, "default": str, "enum": [str], "description": str, "valueFrom": _NO_CLUSTER}
_PARAMETERS = {"parameters": [_PARAMETER], "artifacts": _NO_ARTIFACTS}
_RETRIES = {
    "limit": str,
    "retryPolicy": ("OnFailure", "Always"),
    "backoff": {"duration": str, "factor": str, "cap": str},
}
_TEMPLATE: dict[str, Form] = {}
_CALL = {
    "name": str,
    "template": str,
    "inline": _TEMPLATE,
    "templateRef": Refused("Copy that template into this file"),
    "arguments": _PARAMETERS,
    "withItems": [object],
    "withParam": str,
    "withSequence": {"count": str, "start": str, "end": str, "format": str},
    "when": _NO_CONDITIONS,
}
_TEMPLATE |= {
    **_POD,
    "name": str,
    "metadata": _LABELS,
    "annotations": _LABELS["annotations"],
    "inputs": _PARAMETERS,
    "outputs": {
        "parameters": [
            {
                "name": str,
                "value": str,
                "description": str,
                "valueFrom": {"path": str, "default": str, "parameter": str},
            }
        ],
        "artifacts": _NO_ARTIFACTS,
    },
    "container": _CONTAINER,
    "script": {**_CONTAINER, "source": str},
    "steps": [[_CALL]],
    "dag": {
        "tasks": [{**_CALL, "dependencies": [str], "depends": str}],
        "target": str,
        "failFast": Idle(("true", "false")),
    },
    **dict.fromkeys(("containerSet", "resource", "suspend", "http", "data", "plugin"), _OTHER_TEMPLATE),
    "sidecars": _ONE_CONTAINER,
    "parallelism": str,
    "retryStrategy": _RETRIES,
}
WORKFLOW: Form = {
    **_HEAD,
    "spec": {
        **_POD,
        "entrypoint": str,
        "arguments": _PARAMETERS,
        "templates": [_TEMPLATE],
        "parallelism": str,
        "retryStrategy": _RETRIES,
        "volumeClaimTemplates": _NO_VOLUMES,
        "podMetadata": _LABELS,
        "ttlStrategy": Idle(),
        "podGC": Idle(),
        "archiveLogs": Idle(str),
    },
}
