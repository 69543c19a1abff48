"""A small valid configuration, and the files that configurations name."""

from pathlib import Path

import asyncssh

from overlay.setup import Setup, load_setup

ROOT = Path(__file__).parents[2]
TOKEN = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJleGFtcGxlIn0.bm90LWEtc2lnbmF0dXJl"
KEY = asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
AWS_CREDENTIALS = "[default]\naws_access_key_id = AKIAEXAMPLE\naws_secret_access_key = s3cr3t\n"
CLOUDS = """\
clouds:
  openstack:
    auth:
      auth_url: https://keystone.example.org:5000
      application_credential_id: 0123
      application_credential_secret: s3cr3t
"""
KUBECONFIG = """\
clusters: [{name: c, cluster: {server: "https://cluster.example.org"}}]
users: [{name: u, user: {token: s3cr3t}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
"""
VALID = """\
name: test
state: sqlite:///state.db
pool:
  collector: cm.example.org:9618
  token_file: overlay.token
drone:
  token_file: drone.token
  idle_exit: 10s
sites:
  hpc:
    backend: slurm
    ssh: {host: login.example.org, user: zoë, key_file: ssh/id_ed25519}
    limits: {cores: 32}
    budget: {amount: 5000, per: month}
    shapes:
      node:
        cores: 4
        memory: 8GiB
        walltime: 1h
        price: 0.01
"""


def save(folder: Path, content: str | bytes) -> Path:
    """Returns the configuration, saved beside its credentials."""
    (folder / "ssh").mkdir(exist_ok=True)
    for name, text in {
        "overlay.token": TOKEN,
        "drone.token": TOKEN,
        "drones.key": "a signing key",
        "ssh/id_ed25519": KEY,
        "ssh/known_hosts": "",
        "aws-credentials": AWS_CREDENTIALS,
        "clouds.yaml": CLOUDS,
        "campus.token": TOKEN,
        "ce.token": TOKEN,
        "moab.yml": "{Sites: [{name: moab, adapter: Moab}], moab: {MachineTypeConfiguration: {d2.large: {}}}}",
        "kubeconfig": KUBECONFIG,
    }.items():
        (folder / name).write_text(text)
    path = folder / "overlay.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def loaded(folder: Path, content: str | bytes) -> Setup:
    return load_setup(save(folder, content))


def changed(old: str, new: str) -> str:
    assert VALID.count(old) == 1
    return VALID.replace(old, new)
