"""The keys of the back ends that go through another HTCondor pool, or through TARDIS."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import field

from overlay.config.values import Attribute, Collectors, Identifier, Knob, Line, Section, Switch, like

ScheddName = Annotated[str, like(r"\w[\w.@-]*", "a schedd's name", "Give what condor_status -schedd lists")]
AdapterName = Annotated[str, like(r"\w+|[\w.]+:\w+", "an adapter", "Write it like Moab, or like package.module:Class")]


class HostPoolConfig(Section, frozen=True, kw_only=True):
    collector: Collectors | None = None
    schedd: ScheddName | None = None
    ce: Switch = False
    token_file: Path | None = None
    scitoken_file: Path | None = None
    ca_file: Path | None = None
    attributes: dict[Identifier, Attribute] = field(default_factory=dict)
    condor_config: dict[Knob, Line] = field(default_factory=dict)


class TardisScript(Section, frozen=True, kw_only=True):
    """The key of a MachineTypeConfiguration through which an adapter takes the drone's script."""

    key: Identifier
    form: Literal["path", "text", "cloud-init"]


class TardisConfig(Section, frozen=True, kw_only=True):
    file: Path
    site: Line | None = None
    adapter: AdapterName | None = None
    script: TardisScript | None = None
    power_off: Line = "poweroff"
    hide_metadata: Switch = True
