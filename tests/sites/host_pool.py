"""A second real HTCondor pool, with a startd and a signing key of its own, in which drones run as jobs."""

import json
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from overlay.lab.condor import Pool
from overlay.lab.host import Daemon, Host
from overlay.lab.programs import find_programs
from overlay.lab.waiting import wait_for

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

    @contextmanager
    def configured(self, key, value):
        """With one setting of the schedd changed."""
        before = self.run("condor_config_val", key, check=False).strip()
        self._tell_schedd(key, value)
        try:
            yield
        finally:
            self._tell_schedd(key, before)

    def add_settings(self, lines):
        with (self.host.dir / "condor.conf").open("a") as file:
            file.write(f"{lines}\n")

    def _tell_schedd(self, key, value):
        self.add_settings(f"{key} = {value}\nLabRound = {(mark := str(time.time_ns()))}")
        self.host.running["schedd"].send_signal(signal.SIGHUP)
        wait_for(lambda: mark in self.run("condor_config_val", "-schedd", "LabRound", check=False), "a new setting")

    def _has_machine(self):
        return str(self.host.running["startd"].pid) in self.run("condor_status", "-af", "LabPid", check=False).split()


@contextmanager
def second_pool(cores=8, extra_config=""):
    with ExitStack() as cleanup:
        yield SecondPool(Host(find_programs(lambda _: None), cleanup), cores, extra_config)


def trust_an_issuer(pool):
    """Make the pool take SciTokens. Return a function that signs one, and the certificate of the pool's daemons.

    The issuer's key is put into the daemons' cache, so that nobody is asked for it.
    """
    host, key, now = pool.host, ec.generate_private_key(ec.SECP256R1()), int(time.time())
    issuer, folder = f"https://127.0.0.1:{host.port()}", host.folder("issuer")
    keys = {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "a", "alg": "ES256"}]}
    host.folder("issuer/scitokens")
    with closing(sqlite3.connect(host.write("issuer/scitokens/scitokens_cpp.sqllite", ""))) as cache, cache:
        cache.execute("CREATE TABLE keycache (issuer text UNIQUE PRIMARY KEY NOT NULL, keys text NOT NULL)")
        entry = {"jwks": keys, "expires": now + 86400, "next_update": now + 86400}
        cache.execute("INSERT INTO keycache VALUES (?, ?)", (issuer, json.dumps(entry)))
    names = f"subjectAltName=DNS:localhost,DNS:{pool.run('condor_config_val', 'FULL_HOSTNAME').strip()}"
    request = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab", "-addext", names]
    host.run("openssl", "req", *request, "-keyout", folder / "key", "-out", folder / "certificate")
    accounts = host.write("issuer/map", f"SCITOKENS {issuer},pilot {host.account.pw_name}@lab\n")
    pool.add_settings(f"""
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, SCITOKENS
SEC_SCITOKENS_CACHE = {folder}
SCITOKENS_SERVER_AUDIENCE = lab
AUTH_SSL_SERVER_CERTFILE = {folder}/certificate
AUTH_SSL_SERVER_KEYFILE = {folder}/key
CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS = true
CERTIFICATE_MAPFILE = {accounts}
""")
    for name in ("collector", "schedd"):
        pool.stop(name)
        pool.start(name)

    def sign(lasting_s):
        claims = {"iss": issuer, "sub": "pilot", "aud": "lab", "iat": now - 600, "nbf": now - 600, "wlcg.ver": "1.0"}
        scope = "compute.create compute.read compute.modify compute.cancel"
        claims |= {"exp": now + lasting_s, "jti": "1", "scope": scope}
        return jwt.encode(claims, key, "ES256", {"kid": "a"})

    return sign, folder / "certificate"
