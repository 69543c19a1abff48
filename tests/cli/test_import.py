"""`overlay import tardis`."""

import os
import re
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.config.reader import ConfigError
from overlay.model.resources import Resources
from overlay.setup import load_setup
from tests.config.files import save
from tests.drones.test_own_command import PILOT

PIPELINE = """\
pipeline:
  - !LinearController {low_utilisation: 0.9, high_allocation: 0.9, rate: 1}
  - !Limiter {minimum: 1, maximum: 500}
  - !Logger {name: changes}
  - !TardisPoolFactory {configuration: /etc/cobald/physics/tardis.yml}
"""
SETTINGS = """\
Plugins:
  ElasticsearchMonitoring: {host: es.example.org, password: hunter-1}
BatchSystem: {adapter: HTCondor, max_age: 1, options: {pool: cm.example.org}}
Sites:
  - {name: hpc.uni, adapter: Slurm, quota: 100}
  - {name: NO, adapter: Moab, quota: -1}
  - {name: campus, adapter: HTCondor, quota: 4, drone_minimum_lifetime: 7200}
  - {name: stack, adapter: openstack, quota: 64}
  - {name: pods, adapter: Kubernetes, quota: 16}
  - {name: exo, adapter: CloudStack, quota: 16}
small: &small {Cores: 8, Memory: 15.5, Disk: 100}
hpc.uni:
  executor: !TardisDupingSSHExecutor
    host: login.example.org
    port: 2222
    username: pilot
    client_keys: [ssh/id_ed25519]
    password: hunter-2
    mfa_config: [{prompt: "Code:", totp: hunter-3}]
  MachineTypes: [day, gpu.v100]
  MachineTypeConfiguration:
    day: &day
      Walltime: '1440'
      Partition: normal
      StartupCommand: pilot.sh --fast
      SubmitOptions: {short: {C: intel, o: out.log, Z: x}, long: {exclusive: null, comment: "'a b'"}}
      StatusOptions: {long: {cluster: cm4}}
    gpu.v100:
      <<: *day
      Walltime: 12:00:00
      StartupCommand: /opt/pilot.sh --token hunter-4
      SubmitOptions: {long: {gres: "gpu:v100:2", account: $PROJECT, wckey: hunter-2}}
  MachineMetaData: {day: *small, gpu.v100: *small}
NO:
  executor: {__type__: tardis.utilities.executors.sshexecutor.SSHExecutor, host: moab.example.org}
  MachineTypes: [d2.large]
  MachineTypeConfiguration: {d2.large: {Walltime: '02:00:00:00', NodeType: '1:ppn=8', StartupCommand: ~/vm.py}}
  MachineMetaData: {d2.large: *small}
campus:
  MachineTypes: [eight]
  MachineTypeConfiguration: {eight: {jdl: pilot.jdl, SubmitOptions: {spool: null, pool: cm.campus.org, remote: ap1}}}
  MachineMetaData: {eight: *small}
stack:
  auth_url: https://admin:hunter-5@keystone.example.org/v3
  password: hunter-6
  MachineTypes: [m1]
  MachineTypeConfiguration:
    m1: {flavorRef: 5, imageRef: alma9, networks: [{uuid: net-a}, {uuid: net-b}], user_data: /etc/shadow}
  MachineMetaData: {m1: *small}
pods:
  token: hunter-7
  MachineTypes: [pod]
  MachineTypeConfiguration: {pod: {namespace: batch, image: "condor:24", args: [run, hunter-8]}}
  MachineMetaData: {pod: {Cores: 2, Memory: 4}}
exo:
  api_key: hunter-9
  api_secret: hunter-10
  end_point: https://api.example.org
  MachineTypes: [Tiny]
  MachineTypeConfiguration: {Tiny: {templateid: a, userdata: hunter-11}}
  MachineMetaData: {Tiny: *small}
"""
JDL = """\
executable = start_pilot.sh
environment = ${Environment};KEY=hunter-12
request_cpus = ${Cores}
Requirements = HasSingularity && \\
    OpSysMajorVer == 9
accounting_group = tardis
+ContainerOS = "Alma 9"
+AccessToken = "hunter-13"
"""
CLOUDS = "clouds: {a: {auth: {auth_url: 'https://a', application_credential_id: a, application_credential_secret: b}}}"
ANSWERS = {"walltime": "1h", "cores": "64", "token_file": "overlay.token", "clouds_file": "clouds.yaml"}
ANSWERS |= {"totp_file": "totp", "command": "pilot", "account": "a", "wckey": "a", "AccessToken": "a"}


def imported(path, status=0):
    done = CliRunner().invoke(main, ["import", "tardis", str(path)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def filled(text, answers):
    """A blank without an answer is removed."""
    return re.sub(
        r"(?m)^( *)(\w+):  # FILL IN: .*", lambda m: f"{m[1]}{m[2]}: {answers[m[2]]}" if m[2] in answers else "", text
    )


@pytest.fixture
def folder(tmp_path):
    files = {"cobald.yml": PIPELINE, "tardis.yml": SETTINGS, "pilot.jdl": JDL, "clouds.yaml": CLOUDS, "totp": "A" * 32}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_every_adapter_is_carried_over_and_loads_once_the_blanks_are_filled(folder):
    text = imported(folder / "cobald.yml").stdout
    with pytest.raises(ConfigError, match=r"pool\.token_file: no value is given"):
        load_setup(save(folder, text))
    setup = load_setup(save(folder, filled(text, ANSWERS)))
    sites = setup.config.sites
    assert setup.config.pool.collector == "cm.example.org"
    assert {name: (site.backend, site.limits.cores) for name, site in sites.items()} == {
        **{"hpc-uni": ("slurm", 100), "NO": ("tardis", 500), "campus": ("htcondor", 64)},
        **{"stack": ("openstack", 64), "pods": ("kubernetes", 16), "exo": ("tardis", 16)},
    }
    ssh = sites["hpc-uni"].ssh
    assert (ssh.host, ssh.port, ssh.user, ssh.command_on_stdin) == ("login.example.org", 2222, "pilot", True)
    assert ssh.key_file == folder / "ssh/id_ed25519"
    day, gpu, moab, campus, stack, pod, _ = (setup.designs[key] for key in setup.designs)
    assert (day.shape.size, day.shape.walltime_s) == (Resources(8, 15872, 102400), 86400)
    assert day.options == {
        "partition": "normal",
        "constraint": "intel",
        "exclusive": "true",
        "comment": "a b",
        "clusters": "cm4",
    }
    assert day.command.endswith("&& pilot.sh --fast")
    assert (gpu.shape.name, gpu.shape.size.gpus, gpu.shape.walltime_s) == ("gpu-v100", 2, 43200)
    assert (moab.shape.walltime_s, moab.options) == (172800, {"machine-type": "d2.large"})
    assert moab.command == "cd; ~/vm.py"
    assert campus.options == {"requirements": "HasSingularity && OpSysMajorVer == 9", "accounting_group": "tardis"}
    host = sites["campus"].htcondor
    assert (host.collector, host.schedd, host.attributes["ContainerOS"]) == ("cm.campus.org", "ap1", "Alma 9")
    assert campus.shape.walltime_s == 7200
    assert stack.options == {"image": "alma9", "flavor": "5", "networks": "net-a,net-b"}
    assert (pod.shape.size.memory_mb, sites["pods"].kubernetes.namespace) == (3814, "batch")


def test_what_stays_behind_is_listed_by_its_place_and_no_secret_is_shown(folder):
    done = imported(folder / "cobald.yml")
    assert "hunter" not in done.output
    for note in (
        "cobald.yml:2: pipeline.1: overlay's policy takes the place",
        "tardis.yml:2: Plugins.ElasticsearchMonitoring: overlay runs no plugins",
        "Sites: the pipeline's maximum was for all of them together",
        "executor.password: overlay takes no password",
        "short.o: overlay sets this itself",
        "short.Z: not an option that overlay knows",
        "Walltime: taken as written",
        "StartupCommand: not copied, as it may hold a secret",
        "long.account: a shell expanded this",
        "pilot.jdl:2: environment: not copied",
        "m1.user_data: overlay starts a drone of its own",
    ):
        assert note in done.stdout and note in done.stderr


def test_the_forms_of_a_file_give_the_same_sites(folder):
    def sites(text):
        (folder / "tardis.yml").write_bytes(text.encode())
        return yaml.safe_load(imported(folder / "tardis.yml").stdout)["sites"]

    inside = re.sub(r"(?m)^", "    ", SETTINGS)
    factory = "pipeline:\n- __type__: tardis.resources.poolfactory.create_composite_pool\n"
    forms = [
        f"{factory}tardis:\n{inside}",
        f"{factory}  configuration:\n{inside}",
        "\ufeff" + SETTINGS.replace("\n", "\r\n"),
    ]
    assert [sites(form) for form in forms] == [sites(SETTINGS)] * 3


@pytest.mark.parametrize("program", ["pilot.sh", "~/pilot.sh"])
def test_a_start_up_script_runs_at_home_and_knows_its_walltime_as_under_tardis(folder, program):
    (folder / "tardis.yml").write_text(SETTINGS.replace("pilot.sh --fast", f"{program} site.cfg"))
    (folder / "pilot.sh").write_text('#!/bin/sh\necho "$SLURM_Walltime $(cat "$1")"\n')
    (folder / "pilot.sh").chmod(0o755)
    (folder / "site.cfg").write_text("found")
    shape = yaml.safe_load(imported(folder / "tardis.yml").stdout)["sites"]["hpc-uni"]["shapes"]["day"]
    env = {"HOME": str(folder), "PATH": os.defpath}
    assert subprocess.check_output(["sh", "-c", shape["drone"]["command"]], cwd="/", env=env) == b"1440 found\n"


@pytest.mark.parametrize("password", ["*hunter", "!hunter!2"])
def test_a_password_that_breaks_the_yaml_is_not_shown(folder, password):
    (folder / "tardis.yml").write_text(SETTINGS.replace("hunter-6", password))
    done = imported(folder / "tardis.yml", status=2)
    assert "tardis.yml:45: not valid YAML" in done.stderr and "hunter" not in done.output


def test_nothing_is_evaluated(folder):
    mark = folder / "mark"
    calls = (
        f"!!python/object/apply:os.mkdir ['{mark}']",
        f"{{__type__: os.mkdir, path: '{mark}'}}",
        "!!python/name:os.sep",
    )
    for call in calls:
        (folder / "tardis.yml").write_text(SETTINGS.replace("normal", call) + f"other: {call}\n")
        text = imported(folder / "cobald.yml").stdout
        assert "partition:  # FILL IN" in text and "nothing in this file is evaluated" in text
    assert not mark.exists()


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
MANY = "Sites: [{name: a, adapter: Slurm}]\na: {MachineTypes: [" + ", ".join(f"t{n}" for n in range(1001)) + "]}"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "the file is empty"),
        ("name: physics", 'no "Sites" are listed'),
        ("- a", 'no "Sites" are listed'),
        ("Sites: [", "not valid YAML"),
        ("Sites: []", "the list is empty"),
        ("Sites: [a]", "a site needs a name and an adapter"),
        ("Sites: [{name: a, adapter: Slurm}]", "no section has this name"),
        ("Sites: [{name: a, adapter: Slurm}]\na: {}", "MachineTypes: expected the names"),
        ("pipeline: [!TardisPoolFactory {configuration: gone.yml}]", "there is no such file"),
        ("pipeline: [!TardisPoolFactory {configuration: pipe}]", "there is no such file"),
        ("pipeline: [!TardisPoolFactory {configuration: file.yml}]", 'no "Sites" are listed'),
        ("a: &a [*a]", "Does an alias refer to itself"),
        ("a: &a {<<: *a}", "Does an alias refer to itself"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
        pytest.param(BOMB, "once aliases are expanded", id="aliases"),
        pytest.param(MANY, "more than 1000 machine types", id="many"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, complaint):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file.yml").write_text(text)
    done = imported(tmp_path / "file.yml", status=2)
    assert re.search(rf"file\.yml:[0-9]+: .*{complaint}", done.stderr) and not done.stdout


def test_an_imported_site_runs_a_job_with_its_old_start_up_script(overlay):
    lab, ssh = overlay.lab, overlay.lab.ssh
    (lab.work_dir / "pilot.sh").write_text(f"#!/bin/sh{PILOT}")
    (lab.work_dir / "pilot.sh").chmod(0o755)
    (file := lab.dir / "tardis.yml").write_text(f"""
BatchSystem: {{adapter: HTCondor, options: {{pool: "{lab.collector}"}}}}
Sites: [{{name: HPC, adapter: Slurm, quota: 4}}]
HPC:
  executor: !TardisSSHExecutor
    host: {ssh["host"]}
    port: {ssh["port"]}
    username: {ssh["user"]}
    client_keys: [{ssh["key_file"]}]
    known_hosts: {ssh["known_hosts"]}
  MachineTypes: [m1.small]
  MachineTypeConfiguration: {{m1.small: {{Walltime: 60, Partition: batch, StartupCommand: pilot.sh}}}}
  MachineMetaData: {{m1.small: {{Cores: 3, Memory: 2.5, Disk: 1}}}}
""")
    config = yaml.safe_load(filled(imported(file).stdout, {"token_file": lab.overlay_token}))
    overlay.config = config | {key: overlay.config[key] for key in ("state", "cycle")}
    overlay.start()
    cluster = overlay.submit_gated()
    overlay.wait_for_starts(1)
    assert lab.run("condor_status", "-af", "TotalCpus", "TotalMemory").split()[:2] == ["3.0", "2560"]
    overlay.open_gate()
    assert "tardis.HPC.m1-small." in overlay.finished(cluster)[0]
