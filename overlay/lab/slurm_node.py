"""A second node for the lab's Slurm."""

import shlex
from dataclasses import replace
from pathlib import Path

from overlay.lab import debian
from overlay.lab.host import Host


def add_node(host: Host) -> None:
    """`node2`, which is in the partition `pair` with `node1`. Slurm restarts, so it must not be running a job."""
    host.stop("slurmd")
    host.stop("slurmctld")
    settings = (host.dir / "slurm/slurm.conf").read_text()
    settings = settings.replace("/slurm/spool\n", "/slurm/spool/%n\n").replace("slurmd.pid", "slurmd-%n.pid")
    settings += (
        f"NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={host.port()} CPUs=64 RealMemory=256000\n"
    )
    host.write("slurm/slurm.conf", settings + "PartitionName=pair Nodes=node[1-2] MaxTime=1-0\n", admin=True)
    first = host.daemons["slurmd"]
    host.daemons["slurmd2"] = replace(
        first,
        argv=["node2" if word == "node1" else word for word in first.argv],
        ready=lambda: "node2" in str(first.ready()).replace("node[1-2]", "node2"),
    )
    # srun listens too, and must stay on loopback. With LD_PRELOAD, its tasks would get a library that is not for them.
    programs = host.programs
    loader = next(((programs.root or Path("/")) / debian.LIB).glob("ld-linux*.so.*"), "ld.so")
    srun = shlex.join(map(str, [loader, "--preload", programs.nss_wrapper, programs.paths["srun"]]))
    (host.bin_dir / "srun").unlink()
    host.write("bin/srun", f'#!/bin/sh\nNSS_WRAPPER_HOSTNAME=localhost exec {srun} "$@"\n', 0o755)
    host.start("slurmctld", "slurmd", "slurmd2")
