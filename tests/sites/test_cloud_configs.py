"""What `check` and `run` say about a cloud's keys, its credential files and a missing extra."""

import sys

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.config.clouds import OpenStackConfig
from overlay.sites.ec2 import _keys_in
from overlay.sites.openstack_api import read_cloud
from tests.config.files import AWS_CREDENTIALS, CLOUDS, KUBECONFIG, ROOT, save

FILES = {"ec2": "aws-credentials", "openstack": "clouds.yaml", "kubernetes": "kubeconfig"}


def example(folder, backend, old="", new=""):
    text = (ROOT / f"site-configs/{backend}.yaml").read_text().replace("////var/lib/overlay/", "///")
    assert old in text
    return save(folder, text.replace(old, new))


def complaint(path, command="check"):
    result = CliRunner().invoke(main, [command, "-c", str(path)], catch_exceptions=False)
    assert result.exit_code and "s3cr3t" not in result.output and "Traceback" not in result.output
    return result.output


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(("backend", "package"), [("ec2", "aiobotocore"), ("kubernetes", "kubernetes_asyncio")])
def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path, monkeypatch, command, backend, package):
    for name in [name for name in sys.modules if name.startswith((f"overlay.sites.{backend}", package))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    said = complaint(example(tmp_path, backend), command)
    assert f"`{sys.executable} -m pip install 'overlay[{backend}]'`" in said and ".backend: " in said


@pytest.mark.parametrize(
    ("backend", "old", "new", "said"),
    [
        ("ec2", "instance-type:", "instance_type:", 'Did you mean "instance-type"?'),
        ("ec2", "spot: true, ", "", "only for spot instances"),
        ("ec2", "spot: true", "spot: maybe", "Give true or false"),
        ("ec2", "region: eu-central-1", "region: EU Central", "Write it like eu-central-1"),
        ("openstack", ", options: {flavor: m1.large}", "", 'small: the option "flavor" is missing'),
        ("openstack", "    limits: {cores: 128}\n", "", "Give cores, drones or a budget"),
        ("openstack", "backend: openstack", "backend: kubernetes", "needs the section"),
        ("kubernetes", "priority-class: low", "user: 0", "above 0"),
        ("kubernetes", "priority-class: low", "node-selector: ssd", "Write it like pool=batch"),
        ("kubernetes", "claims: {cvmfs: /cvmfs}", "context: y", "kubernetes.context"),
    ],
)
def test_a_mistake_in_a_clouds_keys_is_named(tmp_path, backend, old, new, said):
    assert said in complaint(example(tmp_path, backend, old, new))


@pytest.mark.parametrize(
    ("backend", "content", "said"),
    [
        ("ec2", "aws_secret_access_key = s3cr3t", "aws-credentials:1: not as in"),
        ("ec2", "[default]\n\ns3cr3t", "aws-credentials:3: not as in"),
        ("ec2", AWS_CREDENTIALS.replace("default", "work"), "set ec2.profile"),
        ("ec2", "[default]\naws_secret_access_key = s3cr3t", "no usable aws_access_key_id"),
        ("openstack", CLOUDS.replace("application_credential_secret", "password"), "of an application credential"),
        ("openstack", CLOUDS.replace("s3cr3t", ""), "application_credential_secret"),
        ("openstack", CLOUDS + "  other: {}", "one of: openstack, other"),
        ("openstack", CLOUDS.replace("s3cr3t", "'s3cr3t"), "not valid YAML"),
        ("openstack", "[" * 5000, "nested more than 40 deep"),
        ("openstack", "#" * 2_000_000, "more than 1 MiB"),
        ("kubernetes", "s3cr3t", "the right file"),
        ("kubernetes", KUBECONFIG.replace("[{name: u, user: {token: s3cr3t}}]", "[s3cr3t]"), "kubeconfig"),
        ("kubernetes", "contexts: [1]\ncurrent-context: x", "is no kubeconfig"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_credential_file_is_named_and_never_quoted(tmp_path, backend, content, said):
    path = example(tmp_path, backend)
    (tmp_path / FILES[backend]).write_text(content)
    assert said in complaint(path)


def test_credentials_as_windows_saves_them_and_people_type_them(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b'\xef\xbb\xbf[default] \r\nAWS_ACCESS_KEY_ID=A # mine\r\n\r\n  aws_secret_access_key = "s%" \r\n')
    assert _keys_in(path, "default") == {"aws_access_key_id": "A", "aws_secret_access_key": "s%"}
    path.write_bytes(b"\xef\xbb\xbf" + CLOUDS.replace("\n", " \r\n").encode())
    auth = read_cloud(OpenStackConfig(clouds_file=path)).auth
    assert (auth.application_credential_id, auth.application_credential_secret) == ("0123", "s3cr3t")
