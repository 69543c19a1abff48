"""A lab with two nodes, on which the file `sick` is run at the start of each drone on node1."""

BLACK_HOLE = "export _CONDOR_USER_JOB_WRAPPER=/bin/false\n"


def on_two_nodes(overlay, sickness="", *, cores=2):
    """Returns the file."""
    overlay.lab.add_node()
    (sick := overlay.lab.work_dir / "sick").write_text(sickness)
    overlay.shape |= {"cores": cores, "options": {"partition": "pair", "exclusive": True}}
    overlay.site["limits"] = {"drones": 2}
    del overlay.site["budget"]
    overlay.config["drone"]["setup"] = [f'[ "$SLURMD_NODENAME" != node1 ] || . {sick}']
    return sick


def ended(overlay, constraint):
    return len(overlay.lab.run("condor_history", "-constraint", constraint, "-af", "ProcId").split())


def waiting_without_node1(overlay):
    """The drones that pend, and have asked Slurm for any node but this."""
    rows = overlay.lab.run("squeue", "--noheader", "--states=PD", "--format=%j %x").splitlines()
    return [row.split()[0] for row in rows if row.endswith(" node1")]
