"""Every field that is understood. Any other is refused by name, so whatever is added here must be acted on."""

from overlay.manifests.document import Form, Idle, Refused

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_NO_VOLUMES = Refused("A job has only its own scratch folder and /tmp: fetch and store its data in the command")
_NO_CLUSTER = Refused("There is no cluster to read it from: write the value itself")
_NO_NODES = Refused("Overlay chooses the machine by the resources that are requested: remove it")
_NO_LABELS = Refused(
    "A machine has only the labels kubernetes.io/arch and kubernetes.io/os: remove it", even_empty=True
)
_ONE_CONTAINER = Refused("A job has one container: do this work in its command, or in a step of its own")
_NO_STORE = Refused("Artifacts only go from step to step, and come back to this host: use the store in the command")
_NO_HANDLERS = Refused("Nothing runs on an event: make it a last step, with continueOn on the steps before it")
_NO_LIBRARY = Refused("There is no cluster to read it from: copy that template into this file")
_NO_PATCH = Refused("Write these settings into each template's own fields")
_NO_LOCKS = Refused("Runs know nothing of each other: limit the jobs of this one with parallelism")
_NO_SERVICES = Refused("Jobs cannot reach each other: start the server inside the command that uses it")
_NO_ACCOUNT = Refused("A job runs as the drone's account: remove it")
_OTHER_TEMPLATE = Refused("Use a container, script, steps or dag template", even_empty=True)

_LABELS = {"labels": Idle({str: str}), "annotations": Idle({str: str})}
# What the API server adds, and `kubectl get -o yaml` prints.
_RECORDED = dict.fromkeys(("namespace", "creationTimestamp", "uid", "resourceVersion", "generation"), Idle(str))
_METADATA = {
    "name": str,
    "generateName": str,
    "ownerReferences": Idle(),
    "managedFields": Idle(),
    **_LABELS,
    **_RECORDED,
}
_HEAD = {"apiVersion": str, "kind": str, "metadata": _METADATA, "status": Idle()}

_AMOUNTS = dict.fromkeys(("cpu", "memory", "ephemeral-storage", *GPUS), str)
_ACCOUNT = {"runAsNonRoot": ("true", "false"), **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _NO_ACCOUNT)}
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
    # All that is allowed here holds of every job.
    "securityContext": {
        **_ACCOUNT,
        "allowPrivilegeEscalation": ("false",),
        "privileged": ("false",),
        "readOnlyRootFilesystem": ("true",),
        "capabilities": {"drop": [str]},
    },
    "ports": Idle([{"containerPort": str, "name": str, "protocol": str}]),
    "terminationMessagePath": Idle(("/dev/termination-log",)),
    "terminationMessagePolicy": Idle(str),
}
_POD = {
    "volumes": _NO_VOLUMES,
    "initContainers": _ONE_CONTAINER,
    "nodeSelector": {"kubernetes.io/os": ("linux",), "kubernetes.io/arch": str, str: _NO_LABELS},
    "affinity": _NO_NODES,
    "tolerations": _NO_NODES,
    "securityContext": _ACCOUNT,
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
        "podFailurePolicy": Refused("Any failure counts against backoffLimit, and a lost drone does not: remove it"),
        "successPolicy": Refused("Every index must succeed: remove it"),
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
_ARTIFACT = {
    "name": str,
    **dict.fromkeys(("s3", "gcs", "azure", "oss", "hdfs", "http", "git", "artifactory", "plugin"), _NO_STORE),
}
_ARGUMENTS = {"parameters": [_PARAMETER], "artifacts": [{**_ARTIFACT, "from": str, "raw": {"data": str}}]}
_INPUT = {**_ARTIFACT, "path": str, "raw": {"data": str}, "mode": str, "optional": ("true", "false")}
_RETRIES = {
    "limit": str,
    "retryPolicy": ("OnFailure", "Always"),
    "backoff": {"duration": str, "factor": str, "cap": str, "maxDuration": Refused("Set limit and cap instead")},
}
_TEMPLATE: dict[str, Form] = {}
_CALL = {
    "name": str,
    "template": str,
    "inline": _TEMPLATE,
    "templateRef": _NO_LIBRARY,
    "arguments": _ARGUMENTS,
    "withItems": [object],
    "withParam": str,
    "withSequence": {"count": str, "start": str, "end": str, "format": str},
    "when": str,
    "continueOn": {"failed": ("true", "false"), "error": Idle(("true", "false"))},
    "onExit": _NO_HANDLERS,
    "hooks": _NO_HANDLERS,
}
_TEMPLATE |= {
    **_POD,
    "name": str,
    "metadata": _LABELS,
    "annotations": _LABELS["annotations"],
    "inputs": {"parameters": [_PARAMETER], "artifacts": [_INPUT]},
    "outputs": {
        "parameters": [
            {
                "name": str,
                "value": str,
                "description": str,
                "valueFrom": {"path": str, "default": str, "parameter": str},
            }
        ],
        "artifacts": [{**_ARTIFACT, "path": str, "from": str, "archive": Idle()}],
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
    "daemon": _NO_SERVICES,
    "timeout": Refused("Use activeDeadlineSeconds, which counts from the start of each try"),
    "podSpecPatch": _NO_PATCH,
    "synchronization": _NO_LOCKS,
    "parallelism": str,
    "retryStrategy": _RETRIES,
}
WORKFLOW: Form = {
    **_HEAD,
    "spec": {
        **_POD,
        "entrypoint": str,
        "arguments": _ARGUMENTS,
        "workflowTemplateRef": _NO_LIBRARY,
        "onExit": _NO_HANDLERS,
        "hooks": _NO_HANDLERS,
        "podSpecPatch": _NO_PATCH,
        "templateDefaults": _NO_PATCH,
        "synchronization": _NO_LOCKS,
        "workflowMetadata": Idle(),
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
