"""What becomes of a site of each adapter: one of our own back ends if there is one, and else the back end `tardis`."""

import re
from typing import Any

from msgspec import Struct

from overlay.config.clouds import KubernetesName
from overlay.config.guests import ScheddName
from overlay.config.ssh import Socket
from overlay.config.values import Collectors, Host, Line, Port
from overlay.tardis.batch import moab_shape, slurm_shape
from overlay.tardis.document import ADAPTERS, Part, adapter_name
from overlay.tardis.draft import Blank, Draft
from overlay.tardis.jdl import read_jdl

SECRETS = "a secret, which belongs in the file that the blank asks for"
OWN_DRONE = "overlay starts a drone of its own. Put what this prepares into the image, or into drone.setup"


class Made(Struct, frozen=True):
    site: dict[str, Any]
    shapes: dict[str, dict[str, Any]]  # by machine type, without their sizes
    needs_limit: bool = False
    mb_per_gb: float = 1024


def carry_over(adapter: Part, block: Part, types: list[str], draft: Draft) -> Made:
    machines = {kind: block["MachineTypeConfiguration"][kind] for kind in types}
    match adapter_name(adapter.text):
        case "Slurm":
            shapes = {kind: slurm_shape(machine, block, draft) for kind, machine in machines.items()}
            return Made({"backend": "slurm", "ssh": _ssh(block["executor"], draft)}, shapes)
        case "HTCondor" if made := _htcondor(block, machines, draft):
            return made
        case "OpenStack":
            return _openstack(block, machines, draft)
        case "Kubernetes":
            return _kubernetes(block, machines, draft)
    return _guest(adapter, block, machines, draft)


def _guest(adapter: Part, block: Part, machines: dict[str, Part], draft: Draft) -> Made:
    """The adapter reads its own settings, and its secrets, from the old file."""
    section: dict[str, Any] = {"file": str(block.source.path.absolute())}
    if (name := adapter_name(adapter.text)) not in ADAPTERS:
        draft.note(adapter, "not one of TARDIS's own adapters. See docs/tardis.md")
        section["adapter"] = Blank("its class, like package.module:Class")
        key, form = Blank("the machine type's key that takes the drone"), Blank("path, text or cloud-init")
        section["script"] = {"key": key, "form": form}
    shapes: dict[str, dict[str, Any]] = {}
    for kind, machine in machines.items():
        shapes[kind] = moab_shape(machine, block, draft) if name == "Moab" else {}
        for part in filter(None, (machine["userdata"], machine["user_data"])):
            draft.note(part, OWN_DRONE)
        if machine["jdl"]:
            draft.note(machine["jdl"], "still read, but overlay's drone takes the place of its executable")
    site = {"backend": "tardis", "tardis": section, "ssh": _ssh(block["executor"], draft)}
    return Made(site, shapes, needs_limit=name == "CloudStack")


def _htcondor(block: Part, machines: dict[str, Part], draft: Draft) -> Made | None:
    """Ours talks to one schedd from this machine, and submits no grid jobs."""
    given = [machine["SubmitOptions"] for machine in machines.values()]
    jdls = {kind: read_jdl(machine["jdl"]) for kind, machine in machines.items()}
    schedds = {(options["pool"].text, options["remote"].text or options["name"].text) for options in given}
    if "SSH" in block["executor"].kind or len(schedds) > 1 or any(jdl.is_grid for jdl in jdls.values()):
        return None
    section: dict[str, Any] = {}
    if (first := given[0])["pool"]:
        section["collector"] = draft.value(first["pool"], Collectors, "the other pool's collector")
        section["token_file"] = Blank("a token of the other pool, or remove the key to log in as condor_submit does")
    if schedd := first["remote"] or first["name"]:
        section["schedd"] = draft.value(schedd, ScheddName, "the schedd's name")
    shapes, attributes = {}, [jdl.attributes for jdl in jdls.values()]
    shared = {key for key, value in attributes[0].items() if all(other.get(key) == value for other in attributes)}
    for kind, machine in machines.items():
        shapes[kind], section["attributes"] = jdls[kind].carried_over(shared, draft)
        for option in machine["SubmitOptions"].unseen():
            if option.keys[-1] != "spool":
                draft.note(option, "overlay does not run condor_submit")
        draft.note_the_rest(machine)
    return Made({"backend": "htcondor", "htcondor": section}, shapes)


def _openstack(block: Part, machines: dict[str, Part], draft: Draft) -> Made:
    for key in block.value:
        if re.fullmatch(r"auth_url|username|password|(project|user|application_credential)_\w+", key):
            draft.note(block[key], "overlay logs in with an application credential, from clouds_file")
    shapes = {}
    for kind, machine in machines.items():
        options = {
            "image": draft.value(machine["imageRef"], Line, "the image's name or id"),
            "flavor": draft.value(machine["flavorRef"], Line, "the flavor's name or id"),
        }
        for ours, theirs in {"key-name": "key_name", "zone": "availability_zone"}.items():
            if machine[theirs]:
                options[ours] = draft.value(machine[theirs], Line, f"what {theirs} was")
        for ours, theirs, key in (("networks", "networks", "uuid"), ("security-groups", "security_groups", "name")):
            if items := machine[theirs].items():
                names = [item[key].text for item in items]
                hint = "their names or ids, with commas"
                options[ours] = draft.value(machine[theirs], Line, hint, ",".join(names) if all(names) else "")
                for item in items:
                    draft.note_the_rest(item)
        if machine["user_data"]:
            draft.note(machine["user_data"], OWN_DRONE)
        draft.note_the_rest(machine)
        shapes[kind] = {"options": options}
    section = {"clouds_file": Blank("the clouds.yaml of an application credential")}
    return Made({"backend": "openstack", "openstack": section}, shapes, needs_limit=True)


def _kubernetes(block: Part, machines: dict[str, Part], draft: Draft) -> Made:
    for part in filter(None, (block["host"], block["token"])):
        draft.note(part, "this belongs in the kubeconfig")
    shapes, namespace = {}, next(iter(machines.values()))["namespace"]
    for kind, machine in machines.items():
        shapes[kind] = {"options": {"image": draft.value(machine["image"], Line, "an image that has HTCondor")}}
        if machine["namespace"].text != namespace.text:
            draft.note(machine["namespace"], "a site has one namespace. Move this shape to a site of its own")
        if machine["args"]:
            draft.note(machine["args"], OWN_DRONE)
        draft.note_the_rest(machine)
    section = {
        "namespace": draft.value(namespace, KubernetesName, "the namespace of the pods"),
        "kubeconfig": Blank("a kubeconfig, or remove the key if the daemon runs in that cluster"),
    }
    # This adapter's gigabyte is a thousand million bytes.
    return Made({"backend": "kubernetes", "kubernetes": section}, shapes, needs_limit=True, mb_per_gb=1e9 / 2**20)


def _ssh(executor: Part, draft: Draft) -> dict[str, Any] | None:
    if "SSH" not in executor.kind:
        if executor and executor.kind != "ShellExecutor":
            draft.note(executor, "not an executor that overlay knows. Commands now run on this machine, or add ssh")
        return None
    ssh = {"host": draft.value(executor["host"], Host, "the login node")}
    for ours, theirs, kind in (("port", "port", Port), ("user", "username", Line), ("agent", "agent_path", Socket)):
        if executor[theirs]:
            ssh[ours] = draft.value(executor[theirs], kind, f"what {theirs} was")
    files = {"key_file": "client_keys", "certificate_file": "client_certs", "known_hosts": "known_hosts"}
    for ours, theirs in (files | {"config_file": "config"}).items():
        for part in executor[theirs].items()[1:]:
            draft.note(part, "only the first file is used")
        for part in executor[theirs].items()[:1]:
            ssh[ours] = draft.path(part, Line, f"the file of {theirs}")
    if "known_hosts" in executor.value and not executor["known_hosts"]:
        draft.note(executor["known_hosts"], "overlay always checks the host's key")
    if executor["mfa_config"]:
        draft.note(executor["mfa_config"], SECRETS)
        ssh["totp_file"] = Blank("a file that holds the TOTP secret")
    for part in filter(None, (executor["password"], executor["passphrase"])):
        draft.note(part, "overlay takes no password. Use a key without a passphrase, or an agent")
    if executor.kind == "DupingSSHExecutor":
        ssh["command_on_stdin"] = True
    draft.note_the_rest(executor)
    return ssh
