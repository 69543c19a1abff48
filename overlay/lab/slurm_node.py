"""A second node for the lab's Slurm."""

from dataclasses import replace

from overlay.lab.host import Host

# srun listens too, and must stay on loopback like the daemons. Its tasks could not load the library that sees to that.
SRUN = """#!/bin/sh
for word; do
    shift
    [ "$word" != --export=ALL ] || word=--export=ALL,LD_PRELOAD=
    set -- "$@" "$word"
done
{variables} exec {real} "$@"
"""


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
    (host.bin_dir / "srun").unlink()
    variables = " ".join(f"{key}={value}" for key, value in first.env.items())
    host.write("bin/srun", SRUN.format(variables=variables, real=host.programs.paths["srun"]), 0o755)
    host.start("slurmctld", "slurmd", "slurmd2")
