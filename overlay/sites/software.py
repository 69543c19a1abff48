"""The parts of a drone's script that concern containers, CVMFS, GPUs and scratch space."""

from overlay.config.design import Design
from overlay.config.software import LACKS, REPOSITORIES, Software
from overlay.model.resources import ANY_DISK_MB
from overlay.model.wording import counted


def software_words(design: Design) -> dict[str, object]:
    software, size = design.software or Software(), design.shape.size
    settings = {key.upper(): value for key, value in design.condor_config.items()}
    wraps = {"cvmfsexec": software.cvmfsexec, "container": software.container}
    return {
        "check_timeout": software.check_timeout_s,
        "disk_mb": 0 if size.disk_mb == ANY_DISK_MB else size.disk_mb,
        "gpus": size.gpus,
        "gpu_flags": settings.get("GPU_DISCOVERY_EXTRA", ""),
        "cvmfs": " ".join(software.cvmfs),
        "image_refresh": software.image_refresh_s,
        "binds": " ".join(software.binds),
        "container_binds": " ".join(software.container_binds),
        "wraps": " ".join(name for name, given in wraps.items() if given),
    }


def software_folders(design: Design) -> dict[str, str]:
    software = design.software or Software()
    return {key: getattr(software, key) for key in ("apptainer", "image_cache", "cvmfsexec", "container")}


def software_attributes(design: Design) -> dict[str, str]:
    """What the drone's checks decide. These replace what HTCondor finds for itself."""
    checks = design.software.checks if design.software else {}
    found = {name: f"$(OVERLAY_HAS_{key}:false)" if design.detected[name] else "false" for name, key in checks.items()}
    return found | ({REPOSITORIES: '"$(OVERLAY_CVMFS)"'} if checks else {}) | {LACKS: '"$(OVERLAY_LACKS)"'}


def promised(design: Design) -> list[str]:
    """What a drone that lacks nothing has found."""
    software, size = design.software or Software(), design.shape.size
    return [
        *(["Apptainer"] if software.apptainer else []),
        *(f"/cvmfs/{repository}" for repository in software.cvmfs),
        *(["xrdcp"] if design.mover else []),
        *([counted(size.gpus, "GPU")] if size.gpus else []),
        *([f"{size.disk_mb} MiB of scratch space"] if size.disk_mb != ANY_DISK_MB else []),
    ]
