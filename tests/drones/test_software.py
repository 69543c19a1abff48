"""Containers under real Apptainer, and the drone's checks. CVMFS and GPUs are stand-ins."""

import shlex

import pytest

from overlay.lab.waiting import wait_for
from tests import containers
from tests.drones import stand_ins
from tests.drones.test_launcher import Drone

# Prints all that it can find of the drone: by its path, through processes, and in any folder that it is shown.
LOOK_AROUND = """
cat ../../tokens/* /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/[0-9]*/root$PWD/../../tokens/* .*.ad
busybox env
busybox find / "$HOME" -type f -size -100k ! -path '/proc/*' ! -path '/sys/*' ! -path '/dev/*' ! -name _condor_std* \
    -exec cat {} +
echo; ls /proc/[0-9]*/exe -l; ls /etc/in-the-image
"""


def submit(overlay, code, lines="", count=1):
    """A job of shell code."""
    lab = overlay.lab
    script = lab.run("mktemp", "-p", lab.work_dir, "job.XXXX").strip()
    lab.run("sh", "-c", 'cat >"$0" && chmod 755 "$0"', script, input=f"#!/bin/sh\n{code}\n")
    files = "output = out.$(Cluster).$(Process)\nerror = err.$(Cluster).$(Process)"
    # Or else condor_submit takes an absolute path to be inside a job's container.
    return lab.submit(f"executable = {script}\ntransfer_executable = true\n{files}\n{lines}\nqueue {count}")


def outputs(overlay, cluster, count=1):
    overlay.finished(cluster, count)
    files = [overlay.lab.work_dir / f"out.{cluster}.{number}" for number in range(count)]
    return [file.read_text(errors="replace").strip() for file in files]


def obstacles(overlay, cluster, shape="hpc/node"):
    return "\n".join(overlay.json("explain", cluster)[0]["shapes"][shape])


def test_each_kind_of_image_runs_at_the_shape_that_has_apptainer_and_hides_the_token(overlay):
    lab = overlay.lab
    overlay.site["shapes"]["boxes"] = overlay.shape | {"price": 0.02, "drone": containers.drone_keys()}
    (copy := lab.work_dir / "a copy of the token").write_text(lab.drone_token.read_text())
    copy.chmod(0o644)
    with containers.Registry() as registry:
        url = registry.push("analysis:1")
        images = [containers.image_file(), containers.image_folder(), f"{containers.image_folder()}/"]
        plain = [submit(overlay, "ls /etc/in-the-image", f"container_image = {image}") for image in images]
        assert "the shape has no Apptainer" in obstacles(overlay, plain[0])
        assert obstacles(overlay, plain[0], "hpc/boxes") == ""
        plain.append(submit(overlay, "ls /etc/in-the-image", f'+SingularityImage = "{url}"'))
        pulled = submit(overlay, "echo $WORD", f"container_image = {url}\nenvironment = WORD=kept", count=4)
        options = f'+SingularityBind = "{lab.dir}"\nenvironment = "APPTAINER_MOUNT=type=bind,src={lab.dir},dst=/lab"'
        inside = submit(overlay, LOOK_AROUND, f"container_image = {containers.image_file()}\n{options}")
        outside = submit(overlay, "cat ../../tokens/*", "requirements = HAS_SINGULARITY")
        overlay.start()
        assert [outputs(overlay, cluster) for cluster in plain] == [["/etc/in-the-image"]] * 4
        assert outputs(overlay, pulled, 4) == ["kept"] * 4
    assert registry.pulls == 1
    signature = lab.drone_token.read_text().strip().rpartition(".")[2]
    (seen,) = outputs(overlay, inside)
    assert "_CONDOR_SLOT=" in seen
    assert signature not in seen
    assert "/sbin/condor_" not in seen
    assert signature in outputs(overlay, outside)[0]
    assert {name.split(".")[2] for name in overlay.slurm_jobs()} == {"boxes"}
    assert "differs" not in overlay.log


def test_a_drone_in_cvmfsexec_advertises_the_repositories_that_answer_and_the_rest_is_reported(overlay):
    lab = overlay.lab
    lab.run("mkdir", "bin")
    lab.run("sh", "-c", "cat >bin/ls && chmod 755 bin/ls", input=stand_ins.HUNG_LS)
    overlay.config["drone"] |= containers.drone_keys() | {
        "cvmfsexec": stand_ins.cvmfsexec(lab),
        "cvmfs": ["sw.example.org", "hung.example.org", "gone-away.example.org"],
        "check_timeout": "45s",
        "setup": ["PATH=$HOME/bin:$PATH"],
    }
    there = submit(overlay, "cat /cvmfs/sw.example.org/answer", "container_image = /cvmfs/sw.example.org/image")
    asking = submit(overlay, "cat /cvmfs/sw.example.org/answer", "requirements = HAS_CVMFS_sw_example_org")
    hung = submit(overlay, "true", "requirements = HAS_CVMFS_hung_example_org =?= true")
    gone = submit(overlay, "true", "container_image = /cvmfs/gone-away.example.org/image")
    assert obstacles(overlay, hung) == obstacles(overlay, gone) == ""
    overlay.start()
    assert outputs(overlay, there) == outputs(overlay, asking) == ["42"]
    overlay.says("it lacks /cvmfs/hung.example.org: no answer in 45s; /cvmfs/gone-away.example.org: /bin/ls: cannot")
    overlay.wait_until_empty()
    launched = overlay.slurm_jobs()
    overlay.wait_for_surveys(1)
    assert overlay.slurm_jobs() == launched
    assert overlay.read(hung, "NumJobStarts") == overlay.read(gone, "NumJobStarts") == ["0"]
    assert "no answer in 45s" in obstacles(overlay, hung)
    assert "its image is in /cvmfs/gone-away.example.org, which the shape lacks" in obstacles(overlay, gone)
    (warning,) = overlay.json("status")["sites"]["hpc"]["warnings"]
    assert "lacks /cvmfs/hung" in warning
    overlay.reload()
    wait_for(lambda: overlay.slurm_jobs() != launched, "another try")


@pytest.mark.parametrize("in_cvmfsexec", [False, True])
def test_a_drone_in_a_container_runs_jobs_in_it_and_leaves_when_told(overlay, in_cvmfsexec):
    lab, image = overlay.lab, overlay.lab.work_dir / "image"
    # The host's programs, under a root of its own.
    make = "cp -P /bin /sbin /lib* . && cp /etc/passwd /etc/group etc && echo wrapped >mark"
    lab.run("sh", "-c", f'mkdir -p "$0/usr" "$0/etc" && cd "$0" && {make}', image)
    binds = ["/usr", "/etc/alternatives", str(lab.condor_dir.parent), str(containers.apptainer().parents[1])]
    settings = containers.drone_keys() | {"container": str(image), "container_binds": binds, "idle_exit": "10m"}
    if in_cvmfsexec:
        settings |= {"cvmfsexec": stand_ins.cvmfsexec(lab), "cvmfs": ["sw.example.org"]}
    plain = submit(overlay, "cat /mark /cvmfs/sw.example.org/answer; true")
    nested = submit(overlay, "ls /etc/in-the-image", f"container_image = {containers.image_file()}")
    drone = Drone(overlay, **settings)
    assert outputs(overlay, plain) == ["wrapped\n42" if in_cvmfsexec else "wrapped"]
    assert outputs(overlay, nested) == ["/etc/in-the-image"]
    lab.run("scancel", "--batch", "--signal=TERM", drone.job)
    assert drone.end()[1].endswith("drone: exit 143\n")
    assert lab.run("condor_status", "-af", "Name") == ""


def test_what_is_missing_is_named(overlay):
    lab, plain = overlay.lab, dict(overlay.config["drone"])
    apptainer = str(containers.apptainer())
    lab.run("sh", "-c", "mkdir bin; cat >bin/df; chmod 755 bin/df", input="#!/bin/sh\nexec sleep 600\n")
    causes = {
        "lacks Apptainer: apptainer is not on": {"apptainer": True},
        "lacks Apptainer: status 0": {"apptainer": "/bin/true"},
        "would show the drone's own files": {"apptainer": apptainer, "binds": [f"{lab.work_dir}:/data:ro"]},
        "failed: the scratch space": {"setup": ["PATH=$HOME/bin:$PATH"], "check_timeout": "1s"},
        "failed: the image /nowhere is not on": {"apptainer": apptainer, "container": "/nowhere"},
        "failed: cannot copy /nowhere": {"cvmfsexec": "/nowhere", "cvmfs": ["sw.example.org"]},
    }
    drones = {}
    for number, (cause, settings) in enumerate(causes.items()):
        overlay.config["drone"] = plain
        # They need not join.
        drones[cause] = Drone(overlay, name=f"lab.hpc.node.{number}", **settings, condor_config={"START": "(("})
    wait_for(lambda: not lab.run("squeue", "-h"), "all of them to give up", 150)
    for cause, drone in drones.items():
        assert cause in drone.end()[1]

    overlay.config["drone"] = plain | {"apptainer": "/bin/true"}
    overlay.shape |= {"disk": "900000GiB"}
    overlay.site["data"] = {"xrdcp": "/nowhere"}
    overlay.save()
    said = overlay.command("probe", "hpc", status=1)
    assert "FAILED  joined" in said
    assert "but lacks scratch space: " in said
    assert "of 921600000 MiB are free; Apptainer: " in said
    assert "/nowhere or awk does not run" in said


def test_gpus_are_requested_advertised_as_granted_and_handed_to_one_job_each(overlay):
    lab = overlay.lab
    overlay.config["drone"]["condor_config"] |= stand_ins.add_gpus(lab, 4)
    overlay.site["shapes"]["gpu"] = overlay.shape | {
        "gpus": 2,
        "gpu_price": 1,
        "attributes": {"GPUs_Capability": 2.0},
        "drone": containers.drone_keys() | {"binds": [f"{lab.dir / 'shims'}:/gate:ro"]},
    }
    # Someone else holds the first.
    lab.run("sbatch", "--gres=gpu:1", "--job-name=other", "--wrap=sleep 3600")
    wait_for(lambda: overlay.slurm_jobs("R"), "the other job to start")
    code = "echo $CUDA_VISIBLE_DEVICES; until [ -e /gate/open ] || [ -e {0}/open ]; do sleep 1; done"
    code, asks = code.format(shlex.quote(str(lab.shim_dir))), "request_gpus = 1\ngpus_minimum_capability = 2.0"
    clusters = [
        submit(overlay, code, f"{asks}\n{more}") for more in ("", f"container_image = {containers.image_file()}")
    ]
    wide = submit(overlay, "true", "request_gpus = 3")
    overlay.start()
    wait_for(lambda: all(overlay.read(each, "JobStatus") == ["2"] for each in clusters), "both jobs to run", 150)
    (drone,) = overlay.drones()
    assert drone["price"] * drone["held_cores"] == pytest.approx(4 * 0.01 + 2 * 1)
    assert "gpu:2" in lab.run("squeue", "-h", "-n", drone["name"], "-o", "%b")
    (lab.shim_dir / "open").touch()
    assert sorted(outputs(overlay, each)[0] for each in clusters) == ["GPU-b1223334", "GPU-c2223334"]
    assert "GPUs: it asks for 3, and the shape has 2" in obstacles(overlay, wide, "hpc/gpu")
    assert "differs" not in overlay.log

    overlay.kill()
    overlay.site["shapes"]["gpu"]["drone"] = {}
    ungranted = Drone(overlay, name="lab.hpc.gpu.0", idle_exit="10m")
    wait_for(lambda: "joined" in ungranted.log, "a drone without GPUs to join")
    asked = ("-constraint", 'OverlayDrone == "lab.hpc.gpu.0"', "-af", "GPUs ?: 0", "OverlayLacks")
    assert lab.run("condor_status", *asked) == "0 GPUs: the site has granted none\n"
