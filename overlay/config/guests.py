"""The keys of the back ends that go through another HTCondor pool, or through TARDIS."""

from pathlib import Path
from typing import Annotated

from msgspec import field

from overlay.config.values import Attribute, Collectors, Identifier, Knob, Line, Section, Switch, like

ScheddName = Annotated[str, like(r"\w[\w.@-]*", "a schedd's name", "Give what condor_status -schedd lists")]


class HostPoolConfig(Section, frozen=True, kw_only=True):
    collector: Collectors | None = None
    schedd: ScheddName | None = None
    ce: Switch = False
    token_file: Path | None = None
    scitoken_file: Path | None = None
    ca_file: Path | None = None
    attributes: dict[Identifier, Attribute] = field(default_factory=dict)
    condor_config: dict[Knob, Line] = field(default_factory=dict)


class TardisConfig(Section, frozen=True, kw_only=True):
    pass
