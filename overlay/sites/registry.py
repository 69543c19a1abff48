"""Back ends by name: ours, and other packages' through the `overlay.backends` entry points."""

import shlex
import sys
from importlib.metadata import EntryPoint, entry_points

from overlay.sites.backend import Backend, NotInstalled, Place

GROUP = "overlay.backends"
BUILT_IN = {
    "slurm": "overlay.sites.slurm:Slurm",
    "slurm-rest": "overlay.sites.slurm_rest:SlurmRest",
    "pyslurm": "overlay.sites.pyslurm:PySlurm",
    "pbs": "overlay.sites.pbs:Pbs",
    "htcondor": "overlay.sites.htcondor:HostPool",
    "ec2": "overlay.sites.ec2:Ec2",
    "openstack": "overlay.sites.openstack:OpenStack",
    "kubernetes": "overlay.sites.kubernetes:Kubernetes",
    "tardis": "overlay.sites.tardis:Tardis",
    "local": "overlay.sites.local:Local",
}
# The extra that brings what a back end's module imports.
EXTRAS = {"ec2": "ec2", "kubernetes": "kubernetes", "pyslurm": "slurm", "tardis": "tardis"}


def backends() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=GROUP)} | ours


def open_backend(place: Place) -> Backend:
    point = backends()[place.config.backend]
    try:
        backend: Backend = point.load()(place)
    except ImportError as error:
        if extra := EXTRAS.get(point.name):
            command = shlex.join([sys.executable, "-m", "pip", "install", f"overlay[{extra}]"])
            # The quotes keep a full stop out of what is copied.
            cure = f"Install it with `{command}`"
            raise NotInstalled(f'back end {point.name} needs the extra "{extra}" ({error}). {cure}') from None
        raise NotInstalled(f"back end {point.name} cannot be loaded ({error}). Reinstall its package") from None
    return backend
