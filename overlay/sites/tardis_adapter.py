"""A TARDIS site adapter, cut loose from TARDIS's process-wide configuration and from its executors."""

import math
import re
import shlex
from pkgutil import resolve_name
from typing import Any

import aiohttp
from CloudStackAIO.CloudStack import CloudStack
from tardis.exceptions.executorexceptions import CommandExecutionFailure
from tardis.interfaces.siteadapter import SiteAdapter
from tardis.utilities.attributedict import AttributeDict
from tardis.utilities.simulators.periodicvalue import PeriodicValue
from tardis.utilities.simulators.randomgauss import RandomGauss

from overlay.config.design import Design
from overlay.config.guests import TardisConfig, TardisScript
from overlay.config.reader import ConfigError, suggest
from overlay.config.units import SWITCHES
from overlay.model.resources import ANY_DISK_MB
from overlay.sites.shell import Shell
from overlay.tardis.batch import LONG_NAMES
from overlay.tardis.document import TYPE, Bare, Part, adapter_name, beside, find_settings, is_plain_file, read_document

# How each of TARDIS's own adapters takes the drone's script.
SCRIPTS = {
    "Slurm": TardisScript(key="StartupCommand", form="path"),
    "Moab": TardisScript(key="StartupCommand", form="path"),
    "HTCondor": TardisScript(key="jdl", form="path"),
    "CloudStack": TardisScript(key="userdata", form="cloud-init"),
    "OpenStack": TardisScript(key="user_data", form="cloud-init"),
    "FakeSite": TardisScript(key="unused", form="text"),
}
# All that a tag or a `__type__` can make.
OBJECTS = {"PeriodicValue": PeriodicValue, "RandomGauss": RandomGauss}
MACHINE_TYPE = "machine-type"
# The units of an HTCondor pool, from TARDIS's gigabytes.
UNITS = {"Cores": 1, "Memory": 1024, "Disk": 1024 * 1024}


class Executor:
    """Stands in for TARDIS's, which have no deadline, repeat a submission, and retry a rejected login."""

    def __init__(self, shell: Shell, folder: str, command_dir: str | None) -> None:
        self._shell = shell
        self._enter = ["sh", "-c", 'cd && cd -- "$0" && PATH=${1:+$1:}$PATH && eval "$2"', folder, command_dir or ""]
        self.was_used = False

    async def run_command(self, command: str, stdin_input: str | None = None) -> Any:
        self.was_used = True
        reply = await self._shell.run([*self._enter, command], stdin_input or "")
        if reply.status:
            raise CommandExecutionFailure(reply.complaint, reply.status, reply.stdout, reply.stderr)
        return AttributeDict(stdout=reply.stdout.strip(), stderr=reply.stderr.strip(), exit_code=0)


class Blueprint:
    """One site of a TARDIS file. Raises `ConfigError`."""

    def __init__(self, config: TardisConfig, our_name: str) -> None:
        settings = find_settings(read_document(config.file))
        listed = {entry["name"].text: entry for entry in settings["Sites"].items()}
        self.site = config.site or our_name
        if self.site not in listed:
            raise settings["Sites"].error(f'"{self.site}" is not listed. Set tardis.site. {suggest(self.site, listed)}')
        self.block = settings[self.site]
        self.uses_ssh = "SSH" in self.block["executor"].kind
        self.adapter = adapter_name(config.adapter or listed[self.site]["adapter"].text)
        self._class = _adapter_class(self.adapter, listed[self.site]["adapter"])
        # One's own subclass of an adapter works as that does.
        known = (name for base in self._class.__mro__ if (name := base.__name__.removesuffix("Adapter")) in SCRIPTS)
        self.family = next(known, None)
        if (script := config.script or SCRIPTS.get(self.family or "")) is None:
            cure = "Give tardis.script"
            if self.adapter == "Kubernetes":
                cure = "Its Deployment would show the token, and restart a drone that ends. Use the back end kubernetes"
            raise listed[self.site]["adapter"].error(f"overlay cannot hand this adapter a drone. {cure}")
        self.script = script
        self.machine_types = self.block["MachineTypeConfiguration"].entries()
        self._settings()

    def for_status(self, machine_type: str, executor: Executor) -> Any:
        settings = self._settings()
        settings["MachineTypeConfiguration"][machine_type] = self._machine(machine_type) | {self.script.key: ""}
        # All of a survey's questions then go into one command.
        return self._make(machine_type, settings | {"executor": executor, "bulk_size": 5000, "bulk_delay": 0.2})

    def for_launch(self, name: str, design: Design, script: str, executor: Executor) -> Any:
        """With the drone's size, walltime and script in place of the machine type's."""
        shape, machine_type = design.shape, machine_type_of(design.shape.name, design.options)
        settings, machine = self._settings(), self._machine(machine_type)
        options = {key: value for key, value in design.options.items() if key != MACHINE_TYPE}
        size = AttributeDict(Cores=shape.size.cores, Memory=shape.size.memory_mb / 1024)
        size["Disk"] = 0 if shape.size.disk_mb == ANY_DISK_MB else shape.size.disk_mb / 1024
        if self.family in ("Slurm", "Moab"):
            given = machine.get("SubmitOptions") or {}
            short, long = (AttributeDict(given.get(length) or {}) for length in ("short", "long"))
            # The adapter joins these into a line for a shell.
            for key, value in options.items():
                if value == "false":
                    long.pop(key, None)
                else:
                    long[key] = None if value == "true" else shlex.quote(value)
            minutes = math.ceil(shape.walltime_s / 60)
            if self.family == "Slurm":
                machine["Walltime"], long["job-name"], long["output"] = minutes, name, "/dev/null"
                long |= {} if "requeue" in long else {"no-requeue": None}
            else:
                machine["Walltime"], short["N"], short["o"] = f"{minutes // 60}:{minutes % 60:02}:00", name, "/dev/null"
                size["Memory"] = math.ceil(size["Memory"])
            machine["SubmitOptions"], script = AttributeDict(short=short, long=long), shlex.quote(script)
        else:
            machine.update(options)
        settings["MachineTypeConfiguration"][machine_type] = machine | {self.script.key: script}
        settings["MachineMetaData"] = AttributeDict({machine_type: size})
        return self._make(machine_type, settings | {"executor": executor, "bulk_delay": 0.01})

    def jdl(self, design: Design, stem: str) -> str:
        """The machine type's own template, then what makes it run `stem`.sh and log to `stem`.log."""
        part = self.block["MachineTypeConfiguration"][machine_type_of(design.shape.name, design.options)]["jdl"]
        if not is_plain_file(beside(part)):
            raise part.error("there is no such file. Correct the path")
        own = re.sub(r"(?mi)^queue\b.*", "", beside(part).read_text(encoding="utf-8-sig"))
        lines = [f"executable = {stem}.sh", f"output = {stem}.log", f"error = {stem}.log"]
        lines += ["arguments =", "transfer_executable = true", f"allowed_job_duration = {design.shape.walltime_s}"]
        return "\n".join([own, *(line.replace("$", "$$(DOLLAR)") for line in lines)])

    def status_group(self, machine_type: str) -> str:
        """Machine types of one group are asked about together."""
        if self.family in ("Slurm", "Moab", "HTCondor"):
            machine = self._machine(machine_type)
            return repr([machine.get("StatusOptions"), machine.get("TerminateOptions")])
        return machine_type

    def hides_drones(self, machine_type: str, option: str) -> bool:
        """Whether this submit option can send a drone where the machine type's status command does not look."""
        if self.family != "Slurm":
            return False
        asked = self.block["MachineTypeConfiguration"][machine_type]["StatusOptions"]
        filters = {LONG_NAMES.get(key, key) for length in ("short", "long") for key in asked[length].entries()}
        return any(name.startswith(option) for name in ("clusters", *filters))

    def _machine(self, machine_type: str) -> Any:
        """Empty if it has left the file, so that its drones can still be followed."""
        return AttributeDict(_built(self.block["MachineTypeConfiguration"][machine_type]) or {})

    def _settings(self) -> Any:
        settings = AttributeDict({key: _built(part) for key, part in self.block.entries().items() if key != "executor"})
        if not isinstance(types := settings.get("MachineTypeConfiguration"), dict) or not all(
            isinstance(machine, dict | None) for machine in types.values()
        ):
            raise self.block["MachineTypeConfiguration"].error("expected a section for each machine type. Add them")
        return settings

    def _make(self, machine_type: str, settings: Any) -> Any:
        site = AttributeDict(name=self.site, adapter=self.adapter, quota=-1)
        site |= {"drone_minimum_lifetime": None, "drone_heartbeat_interval": 60}
        own = type(self._class.__name__, (self._class,), {"configuration": settings, "site_configuration": site})
        adapter = own(machine_type=machine_type, site_name=self.site)
        if self.family == "CloudStack":
            adapter.cloud_stack_client.__class__ = _PostingClient
        return adapter


def machine_type_of(shape_name: str, options: dict[str, str]) -> str:
    return options.get(MACHINE_TYPE, shape_name)


class _PostingClient(CloudStack):  # type: ignore[misc]
    """The real one puts all into the URL, where user data is too long for CloudStack and its token would be logged."""

    @property
    def client_session(self) -> "_PostingClient":
        return self

    def get(self, url: str, params: dict[str, Any]) -> Any:
        return aiohttp.request("POST", url, data=params, allow_redirects=False)

    def __del__(self) -> None:
        """No session stays open."""


def _adapter_class(name: str, part: Part) -> Any:
    if not re.fullmatch(r"\w+", name, re.ASCII) and name == part.text:
        raise part.error("not an adapter's name. Write it like Moab, or give your own class as tardis.adapter")
    try:
        found = resolve_name(name if ":" in name else f"tardis.adapters.sites.{name.lower()}:{name}Adapter")
    except (ImportError, AttributeError, ValueError) as error:
        raise part.error(f"the adapter {name} cannot be loaded ({error}). Check its spelling and its package") from None
    if not (isinstance(found, type) and issubclass(found, SiteAdapter)):
        raise ConfigError(f"{name} is not a SiteAdapter of TARDIS's. Correct tardis.adapter.")
    return found


def _built(part: Part) -> Any:
    """A fresh copy, with the types that TARDIS would have read."""
    if isinstance(part.value, list):
        return [_built(item) for item in part.items()]
    if isinstance(part.value, dict):
        entries = AttributeDict({key: _built(entry) for key, entry in part.entries().items() if key != TYPE})
        if not part[TYPE]:
            return entries
        try:
            return OBJECTS[part.kind](**entries)
        except (KeyError, TypeError):
            raise part.error("overlay makes no such object. Remove the tag or __type__, and give a value") from None
    if isinstance(text := part.value, Bare):
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]*)?", text):
            return float(text) if "." in text else int(text)
        return SWITCHES.get(text.lower(), str(text))
    return text
