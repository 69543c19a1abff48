"""The keys of the back ends for clouds."""

from pathlib import Path
from typing import Annotated

from msgspec import field

from overlay.config.values import Endpoint, Line, Section, Switch, Word, like

KubernetesName = Annotated[
    str, like(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name", "Use small letters, digits and -")
]
MountPoint = Annotated[str, like(r"/[^\x00-\x1f:]+", "a folder in the pod", "Start it with /")]
Region = Annotated[str, like(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a region", "Write it like eu-central-1")]


class VmConfig(Section, frozen=True, kw_only=True):
    power_off: Line = "poweroff"
    hide_metadata: Switch = True
    tags: dict[Line, Line] = field(default_factory=dict)


class Ec2Config(VmConfig, frozen=True, kw_only=True):
    region: Region
    credentials_file: Path | None = None
    profile: Word | None = None
    url: Endpoint | None = None


class OpenStackConfig(VmConfig, frozen=True, kw_only=True):
    clouds_file: Path
    cloud: Line | None = None


class KubernetesConfig(Section, frozen=True, kw_only=True):
    namespace: KubernetesName
    kubeconfig: Path | None = None
    context: Line | None = None
    labels: dict[Line, Line] = field(default_factory=dict)
    annotations: dict[Line, Line] = field(default_factory=dict)
    claims: dict[KubernetesName, MountPoint] = field(default_factory=dict)
