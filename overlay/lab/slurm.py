"""A Slurm cluster of one node."""

import os
import signal

from overlay.lab import debian
from overlay.lab.host import Daemon, Host, listening


def set_up_slurm(host: Host) -> None:
    paths, root = host.programs.paths, host.programs.root
    folder = host.folder("slurm", admin=True)
    controller_port, node_port = host.port(), host.port()
    key = host.write("slurm/munge.key", os.urandom(128), 0o600, admin=True)
    host.write("slurm/cgroup.conf", "CgroupPlugin=disabled\n", admin=True)
    settings = {
        "ClusterName": "lab",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmctldPort": controller_port,
        "SlurmdPort": node_port,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": host.admin.pw_name,
        "SlurmdUser": host.admin.pw_name,
        "AuthInfo": f"socket={folder}/munge.socket",
        **({"PluginDir": root / debian.LIB / "slurm-wlm"} if root else {}),
        "StateSaveLocation": host.folder("slurm/state", admin=True),
        "SlurmdSpoolDir": host.folder("slurm/spool", admin=True),
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "SlurmdLogFile": host.log("slurmstepd"),
        "MailProg": "/bin/true",
        "MpiDefault": "none",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 1000,
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=1",
        "ReturnToService": 2,
        # The node is far larger than the machine under it.
        "SlurmdParameters": "config_overrides",
    }
    lines = [
        *(f"{name}={value}" for name, value in settings.items()),
        "NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=256000",
        "PartitionName=batch Nodes=node1 MaxTime=1-0 Default=YES",
        "PartitionName=closed Nodes=node1 MaxTime=1-0 State=DOWN",
    ]
    host.write("slurm/slurm.conf", "\n".join(lines) + "\n", admin=True)

    # Slurm listens on the address of the host's name, whatever its configuration says.
    env = {"LD_PRELOAD": str(host.programs.nss_wrapper), "NSS_WRAPPER_HOSTNAME": "localhost"}
    files = [f"--{kind}={folder}/munge.{kind.removesuffix('-file')}" for kind in ("socket", "pid-file", "seed-file")]
    host.daemons["munged"] = Daemon(
        [paths["munged"], "--foreground", "--force", f"--key-file={key}", *files],
        (folder / "munge.socket").exists,
        admin=True,
    )
    host.daemons["slurmctld"] = Daemon(
        [paths["slurmctld"], "-D"],
        lambda: listening(controller_port) and host.run("sinfo", "--noheader", check=False),
        env,
        admin=True,
        stop_signal=signal.SIGTERM,
    )
    host.daemons["slurmd"] = Daemon(
        [paths["slurmd"], "-D", "-N", "node1", "-d", paths["slurmstepd"]],
        lambda: host.run("sinfo", "--noheader", "--responding", "--states=idle,mix,alloc", "--format=%N", check=False),
        env,
        admin=True,
    )
