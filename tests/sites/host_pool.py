"""A second real HTCondor pool, with a startd and a signing key of its own, in which drones run as jobs."""

from contextlib import ExitStack, contextmanager

from overlay.lab.condor import Pool
from overlay.lab.host import Daemon, Host
from overlay.lab.programs import find_programs

MACHINE = """
NUM_CPUS = {cores}
MEMORY = {memory_mb}
NUM_SLOTS = 1
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
EXECUTE = $(LOCAL_DIR)/execute
STARTD_LOG = $(LOG)/startd.log
STARTD_ATTRS = LabPid
STARTD_DETECT_GPUS =
STARTD.USE_PROCD = true
STARTER.USE_PROCD = true
PROCD_ADDRESS = $(LOCAL_DIR)/procd
UPDATE_INTERVAL = 2
RUNBENCHMARKS = false
DOCKER =
FILETRANSFER_PLUGINS = $(LIBEXEC)/data_plugin
DISCARD_SESSION_KEYRING_ON_STARTUP = false
ALLOW_DAEMON = $(ALLOW_DAEMON), condor@child, condor@parent
"""


class SecondPool:
    def __init__(self, host, cores, extra_config):
        self.host, self.run, self.log_dir = host, host.run, host.logs
        self.pool = Pool(host, MACHINE.format(cores=cores, memory_mb=4096 * cores) + extra_config)
        self.collector = self.pool.collector
        host.folder("condor/execute")
        host.daemons["startd"] = Daemon([host.bin_dir / "condor_startd", "-f"], self._has_machine)
        host.start("collector")
        host.start("schedd", "negotiator", "startd")
        self.token = self.pool.token(host.account.pw_name, "READ", "WRITE")

    def site(self, **keys):
        """A site of the configuration. Each key replaces a whole one."""
        return {
            "backend": "htcondor",
            "htcondor": {"collector": self.collector, "token_file": str(self.token)},
            "limits": {"cores": 8},
            "shapes": {"node": {"cores": 4, "memory": "8GiB", "walltime": "1h", "price": 0.01}},
            **keys,
        }

    def start(self, name):
        self.host.start(name)

    def stop(self, name):
        """One of collector, negotiator, schedd and startd, with its children."""
        self.host.stop(name)

    def jobs(self, *attributes):
        rows = self.run("condor_q", "-allusers", "-af:t", *(attributes or ["OverlayPilot"]))
        return [row.split("\t") for row in rows.splitlines()]

    def _has_machine(self):
        return str(self.host.running["startd"].pid) in self.run("condor_status", "-af", "LabPid", check=False).split()


@contextmanager
def second_pool(cores=8, extra_config=""):
    with ExitStack() as cleanup:
        yield SecondPool(Host(find_programs(lambda _: None), cleanup), cores, extra_config)
