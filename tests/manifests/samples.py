"""Small manifests, and what `--dry-run` makes of them."""

import re

import yaml
from click.testing import CliRunner

from overlay.cli.main import main


def job(container=None, pod=None, name="a", **spec):
    containers = [{"name": "c", "image": "busybox"} | (container or {})]
    template = {"spec": {"containers": containers, "restartPolicy": "Never"} | (pod or {})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec | {"template": template}}


def workflow(*templates, name="w", **spec):
    spec = {"entrypoint": templates[0]["name"], "templates": list(templates)} | spec
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}, "spec": spec}


def parameters(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def step(name, template="say", text=None, **more):
    return {"name": name, "template": template} | ({"arguments": parameters(text=text)} if text else {}) | more


SAY = {
    "name": "say",
    "inputs": {"parameters": [{"name": "text", "default": "hello"}]},
    "container": {"image": "busybox", "command": ["echo", "{{inputs.parameters.text}}"]},
}


def submit(manifest, *flags, status=0):
    text = manifest if isinstance(manifest, str | bytes) else yaml.safe_dump(manifest, sort_keys=False)
    done = CliRunner().invoke(main, ["submit", "-", *map(str, flags)], input=text, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def files(manifest, *flags):
    parts = re.split(r"(?m)^# ==> [^/]+/(.+) <==\n", submit(manifest, "--dry-run", *flags).stdout_bytes.decode())
    return {name: text.removesuffix("\n") for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def commands(text):
    return dict(line.split(" = ", 1) for line in text.splitlines() if " = " in line)


def refusal(manifest, *flags):
    done = submit(manifest, "--dry-run", *flags, status=2)
    assert done.stdout == ""
    return done.stderr
