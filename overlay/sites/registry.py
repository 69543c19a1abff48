"""Back ends by name: ours, and other packages' through the `overlay.backends` entry points."""

from importlib.metadata import EntryPoint, entry_points

from overlay.sites.backend import Backend, Place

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


def backends() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=GROUP)} | ours


def open_backend(place: Place) -> Backend:
    backend: Backend = backends()[place.config.backend].load()(place)
    return backend
