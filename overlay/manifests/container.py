"""A Kubernetes container as a task."""

import math
import re
from collections.abc import Mapping

from overlay.manifests.document import Section, Text
from overlay.manifests.forms import GPUS
from overlay.manifests.run import NUMBER, Task
from overlay.manifests.values import LARGEST, Values

LONGEST_ARGUMENT = 2**17 - 1  # Linux's
INDEX_FIELDS = [f"metadata.{where}['batch.kubernetes.io/job-completion-index']" for where in ("annotations", "labels")]
ARCHES = {"amd64": "X86_64", "arm64": "aarch64"}
IMAGE = re.compile(r"([a-zA-Z0-9][\w.:-]*(?:/[\w.-]+)*?)(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)


def task_of(name: str, container: Section, nodes: Section, values: Values, indexed: bool = False) -> Task:
    env: dict[str, str] = {}
    for entry in container.get("env", []):
        if variable := _variable(entry, values):
            env[variable] = _env_value(entry, env, values, indexed)
    if indexed:
        # Kubernetes adds it last, so the command can refer to it and other variables cannot.
        env.setdefault("JOB_COMPLETION_INDEX", NUMBER)
    command, args = ([_expand(word, env, values) for word in container.get(key, [])] for key in ("command", "args"))
    if command and not command[0]:
        values.report.complain(container["command"], "the program's name is empty. Give one")
    working_dir = values.text(container["workingDir"]) if "workingDir" in container else ""
    requests = _requests(container.part("resources"), values) | _requirements(nodes, values)
    return Task(name, _image(container, values), command, args, env, working_dir, requests)


def _expand(text: Text, env: Mapping[str, str], values: Values) -> str:
    """As the kubelet does: `$(NAME)` is a variable of `env` if there is one, and `$$` is `$`."""

    def replace(found: re.Match[str]) -> str:
        value = "$" if found[0] == "$$" else env.get(found[1], found[0])
        values.budget.spend(len(value), text)
        return value

    # No reference starts after the last bracket, and looking for one there would take quadratic time.
    head, bracket, tail = values.text(text).rpartition(")")
    expanded = re.sub(r"\$\$|\$\(([^)]*)\)", replace, head + bracket) + tail.replace("$$", "$")
    if len(expanded.encode()) > LONGEST_ARGUMENT:
        values.report.complain(text, "Linux passes no text of more than 128 KiB to a program. Put it into the image")
    return expanded


def _variable(entry: Section, values: Values) -> str | None:
    if (text := values.report.required(entry, "name")) is None or (name := values.fixed(text)) is None:
        return None
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        values.report.complain(text, f'"{name[:80]}" is not supported. Use letters, digits and _, with no digit first')
    return name


def _env_value(entry: Section, env: Mapping[str, str], values: Values, indexed: bool) -> str:
    if (field := entry.part("valueFrom").get("fieldRef")) is None:
        return _expand(entry["value"], env, values) if "value" in entry else ""
    if entry.get("value"):
        values.report.complain(entry, 'both "value" and "valueFrom" are given. Keep one')
    if not indexed or field.get("fieldPath") not in INDEX_FIELDS:
        values.report.complain(
            field, "only the completion index of an Indexed Job is supported. Write the value itself"
        )
    return NUMBER


def _image(container: Section, values: Values) -> str:
    if (text := values.report.required(container, "image")) is None or (image := values.fixed(text)) is None:
        return ""
    if len(image) > 500 or not (found := IMAGE.fullmatch(image.removeprefix("docker://"))):
        values.report.complain(text, f'"{image[:80]}" is not an image. Name one in a registry, like python:3.12')
        return ""
    if not found[3]:
        return found[0]
    # Kubernetes ignores a tag beside a digest, and Apptainer refuses one.
    return re.sub(r":[^/]*$", "", found[1]) + found[3]


def _requirements(nodes: Section, values: Values) -> dict[str, str]:
    """From a `nodeSelector`."""
    if (text := nodes.get("kubernetes.io/arch")) is None or (arch := values.fixed(text)) is None:
        return {}
    if arch not in ARCHES:
        values.report.complain(text, f'"{arch[:80]}" is not supported. Use {" or ".join(ARCHES)}')
    return {"requirements": f'TARGET.Arch == "{ARCHES.get(arch)}"'}


def _requests(resources: Section, values: Values) -> dict[str, str]:
    """A pod may use memory and disk up to its limit, and an HTCondor job only what it requests."""
    requests = {}
    for key, command, unit, suffix in (
        ("cpu", "request_cpus", 1, ""),
        ("memory", "request_memory", 2**20, "MB"),
        ("ephemeral-storage", "request_disk", 2**10, "KB"),
        *((key, "request_gpus", 1, "") for key in GPUS),
    ):
        asked, limit = (values.quantity(resources.part(side), key) for side in ("requests", "limits"))
        if not (amount := (asked or limit) if key == "cpu" else (limit or asked)):
            continue
        text = resources.part("limits" if amount == limit else "requests")[key]
        if asked and limit is not None and asked > limit:
            values.report.complain(resources["requests"][key], "the request is above its limit. Lower it")
        elif key in GPUS and (amount.denominator > 1 or command in requests):
            values.report.complain(text, "GPUs come whole, and of one make. Ask for a whole number of one kind")
        elif suffix and amount < 2**20:
            values.report.complain(text, "this is less than 1Mi. Add a unit such as Mi or Gi; m means thousandths")
        elif amount > LARGEST * (2**20 if suffix else 1):
            values.report.complain(text, "no machine has this much. Check the unit")
        requests[command] = f"{math.ceil(amount / unit)}{suffix}"
    return requests
