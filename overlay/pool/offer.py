"""The ad of a drone that does not exist yet."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from overlay.config.design import SIZES, Design
from overlay.pool.messages import Offer

# What every drone's HTCondor can do, which condor_submit asks for as a job's features require.
ABILITIES: dict[str, Any] = {
    **dict.fromkeys(("HasFileTransfer", "HasJobDeferral", "HasPerFileEncryption", "HasReconnect", "HasIOProxy"), True),
    **dict.fromkeys(("HasSelfCheckpointTransfers", "HasJobTransferPlugins", "HasTransferInputRemaps"), True),
    "HasFileTransferPluginMethods": "https,dav,davs,http,data,ftp,file,s3,gs",
    "CondorVersion": "$CondorVersion: 23.0.0 2023-09-29 $",
    "PartitionableSlot": True,
    "SlotType": "Partitionable",
    "SlotID": 1,
}


def offer(design: Design, found: Mapping[str, Any]) -> Offer:
    """`found` is where real drones have differed from the design; None stands for an attribute that they lacked."""
    size = replace(design.shape.size, **{field: found[key] for key, field in SIZES.items() if key in found})
    shape = replace(design.shape, size=size)
    settings = {key.upper(): value for key, value in design.condor_config.items()}
    attributes = {
        **ABILITIES,
        # Requirements that avoid some host by name must not avoid a drone that has none yet.
        **dict.fromkeys(("Name", "Machine", "OverlayDrone", "TardisDroneUuid"), "a-new-drone"),
        "FileSystemDomain": settings.get("FILESYSTEM_DOMAIN", "overlay-drone"),
        "UidDomain": settings.get("UID_DOMAIN", "overlay-drone"),
        "OverlaySite": shape.site,
        "OverlayShape": shape.name,
        **design.advertised,
        **design.detected,
        **{key: value for key, value in found.items() if key not in SIZES},
    }
    if attributes.get("OverlayHasXRootD") and attributes["HasFileTransferPluginMethods"]:
        attributes["HasFileTransferPluginMethods"] += ",root,roots"
    return Offer(shape=shape, attributes={k: v for k, v in attributes.items() if v is not None}, groups=design.groups)
