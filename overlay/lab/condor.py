"""An HTCondor pool without machines.

No condor_master runs its daemons: it would restart one that a test has stopped.
"""

import os
from pathlib import Path

from overlay.lab.host import Daemon, Host, listening
from overlay.lab.waiting import wait_for

DOMAIN = "lab"
DEFAULT_SCHEDD = "schedd"
OVERLAY_RIGHTS = ("READ", "WRITE", "DAEMON", "ADVERTISE_STARTD")
DRONE_RIGHTS = ("READ", "ADVERTISE_STARTD", "ADVERTISE_MASTER")
_HELD_JOB = "executable = /bin/true\nhold = true\nqueue"


class Pool:
    def __init__(self, host: Host, extra_config: str) -> None:
        self._host = host
        self._port = host.port()
        self.collector = f"127.0.0.1:{self._port}"
        for folder in "condor", "condor/keys", "condor/tokens", "condor/spool":
            host.folder(folder)
        host.write("condor/keys/POOL", os.urandom(32).hex(), 0o600)
        host.write("condor.conf", f"{self._config()}\n{extra_config}\n")
        if host.run("condor_config_val", "USE_SHARED_PORT").strip().lower() == "true":
            program = Path(host.run("condor_config_val", "SHARED_PORT").strip())
            self._define("shared_port", [program, "-p", str(self._port)])
            host.start("shared_port")
            address = ["-sock", "collector"]
        else:
            address = ["-p", str(self._port)]
        self._define("collector", [host.bin_dir / "condor_collector", *address], "-collector")
        self._define("negotiator", [host.bin_dir / "condor_negotiator"], "-negotiator")
        self.define_schedd(DEFAULT_SCHEDD)

    def define_schedd(self, name: str) -> None:
        env = {"SCHEDD_NAME": schedd_name(name), "SCHEDD_LOG": str(self._host.log(name))}
        if name != DEFAULT_SCHEDD:
            spool = self._host.folder(f"condor/spool-{name}")
            env |= {"SPOOL": str(spool), "SCHEDD_ADDRESS_FILE": f"{spool}/address"}
        self._define(name, [self._host.bin_dir / "condor_schedd"], "-schedd", env)

    def introduce(self, token: Path, schedd: str) -> None:
        """Make a schedd keep a record of the token's identity, without which it refuses even a superuser's edits.

        In HTCondor 23.9 only a submission makes one.
        """
        host, where = self._host, ("-name", schedd_name(schedd))
        folder = host.folder(f"condor/tokens-{schedd}")
        os.link(token, folder / "token")
        as_token = (
            "env",
            f"_CONDOR_SEC_TOKEN_DIRECTORY={folder}",
            "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS=IDTOKENS",
        )
        # A test may have configured the pool to refuse this.
        if host.run(*as_token, "condor_submit", "-terse", *where, "-", input=_HELD_JOB, check=False):
            host.run(*as_token, "condor_rm", *where, "1")
            wait_for(lambda: not host.run("condor_q", *where, "-allusers", "-af", "ProcId"), "an empty queue")
            spool = "spool" if schedd == DEFAULT_SCHEDD else f"spool-{schedd}"
            host.write(f"condor/{spool}/history", "")

    def token(self, identity: str, *authz: str) -> Path:
        identity = identity if "@" in identity else f"{identity}@{DOMAIN}"
        limits = [word for right in authz for word in ("-authz", right)]
        token = self._host.run("condor_token_create", "-identity", identity, *limits)
        return self._host.write(f"{identity.partition('@')[0]}-{os.urandom(3).hex()}.token", token, 0o600)

    def _define(
        self, name: str, argv: list[str | Path], query: str = "", settings: dict[str, str] | None = None
    ) -> None:
        host = self._host

        def ready() -> bool:
            if not listening(self._port):
                return False
            # By pid, because the collector may still hold the ad of the daemon's previous run.
            pid = str(host.running[name].pid)
            return not query or pid in host.run("condor_status", query, "-af", "LabPid", check=False).split()

        settings = settings or {f"{name.upper()}_LOG": str(host.log(name))}
        env = {f"_CONDOR_{key}": value for key, value in settings.items()}
        host.daemons[name] = Daemon([*argv, "-f"], ready, env)

    def _config(self) -> str:
        host, release = self._host, self._host.programs.condor_dir
        libexec = release / "libexec/condor"
        own = f"{host.account.pw_name}@{DOMAIN}"
        return f"""
RELEASE_DIR = {release}
LIBEXEC = {libexec if libexec.exists() else libexec.parent}
LOCAL_DIR = {host.dir}/condor
LOG = {host.logs}
LOCK = $(LOCAL_DIR)
RUN = $(LOCAL_DIR)
SPOOL = $(LOCAL_DIR)/spool
DAEMON_SOCKET_DIR = $(LOCAL_DIR)
HISTORY = $(SPOOL)/history
SHADOW_LOG = $(LOG)/shadow.log
CREATE_LOCKS_ON_LOCAL_DISK = false
CONDOR_IDS = {host.account.pw_uid}.{host.account.pw_gid}
USE_PROCD = false
BASE_CGROUP =
MAIL = /bin/true
LabPid = $(PID)
COLLECTOR_ATTRS = LabPid
NEGOTIATOR_ATTRS = LabPid
SCHEDD_ATTRS = LabPid

CONDOR_HOST = 127.0.0.1
LAB_PORT = {self._port}
LAB_ACCOUNT = {host.account.pw_name}
COLLECTOR_HOST = {self.collector}
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
SCHEDD_NAME = {schedd_name(DEFAULT_SCHEDD)}

UID_DOMAIN = {DOMAIN}
TRUST_DOMAIN = {DOMAIN}
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/keys
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(LOCAL_DIR)/keys/POOL
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_USE_FAMILY_SESSION = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS
ALLOW_READ = {own}
ALLOW_WRITE = {own}
ALLOW_DAEMON = {own}
ALLOW_NEGOTIATOR = {own}
ALLOW_ADMINISTRATOR = {own}
COLLECTOR.ALLOW_READ = *
COLLECTOR.ALLOW_DAEMON = {own}, overlay@{DOMAIN}
COLLECTOR.ALLOW_ADVERTISE_SCHEDD = {own}
COLLECTOR.ALLOW_ADVERTISE_STARTD = {own}, drone@{DOMAIN}, overlay@{DOMAIN}
COLLECTOR.ALLOW_ADVERTISE_MASTER = {own}, drone@{DOMAIN}
SCHEDD.ALLOW_READ = *
SCHEDD.ALLOW_WRITE = {own}, overlay@{DOMAIN}
QUEUE_SUPER_USERS = {host.account.pw_name}, overlay

NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_UPDATE_INTERVAL = 5
COLLECTOR_UPDATE_INTERVAL = 5
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
DAGMAN_USE_STRICT = 0
"""


def schedd_name(name: str) -> str:
    """The name by which the collector knows a schedd."""
    return name if "@" in name else f"{name}@{DOMAIN}"
