"""drones/apptainer.sh, with real Apptainer and a registry on loopback. Each folder is one drone's."""

import os
import subprocess
import time

import pytest

from tests import containers
from tests.config.files import ROOT

WRITE = """
. "$0/software.sh"
print_apptainer() { cat "$0/apptainer.sh"; }
mkdir spool && write_apptainer
"""


@pytest.fixture
def registry():
    with containers.Registry() as registry:
        yield registry


@pytest.fixture
def cache(tmp_path):
    (folder := tmp_path / "the site's cache").mkdir()
    return folder


def drone(folder, cache, refresh_s=3600, apptainer=None):
    folder.mkdir()
    variables = {"apptainer": apptainer or containers.apptainer(), "image_cache": cache, "image_refresh": refresh_s}
    variables |= {"end": int(time.time()) + 3600, "APPTAINER_NOHTTPS": "true", "HOME": folder, "PATH": os.defpath}
    subprocess.run(["sh", "-c", WRITE, ROOT / "drones"], cwd=folder, env=_texts(variables), check=True)
    return folder / "apptainer"


def _texts(variables):
    return {name: str(value) for name, value in variables.items()}


def start(program, *words, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([program, *words], env=_texts(variables), text=True, **pipes)


def answer(process, status=0):
    said = process.communicate(timeout=200)[0].strip()
    assert process.returncode == status, said
    return said


def test_drones_that_ask_at_once_share_one_pull_in_which_the_job_has_no_say(tmp_path, cache, registry):
    url = registry.push("analysis")
    programs = [drone(tmp_path / f"drone {number}", cache) for number in range(6)]
    with containers.Registry() as other:
        job = {"APPTAINER_NOHTTPS": "false", "APPTAINER_CACHEDIR": tmp_path / "job", "http_proxy": other.address}
        asking = [start(program, "locate", url, **job) for program in programs]
        (file,) = {answer(process) for process in asking}
    assert registry.pulls == 1
    assert [str(path) for path in cache.iterdir()] == [file]
    assert not (tmp_path / "job").exists()
    assert list(tmp_path.glob("*/spool/*")) == []


def test_a_tag_is_pulled_again_and_a_digest_never_and_old_files_go(tmp_path, cache, registry):
    url, program = registry.push("analysis"), drone(tmp_path / "drone", cache, refresh_s=0)
    pinned = f"{url}@{registry.tags['analysis:latest']['digest']}"
    assert answer(start(program, "locate", pinned)) == answer(start(program, "locate", pinned))
    assert registry.pulls == 1
    first = cache / answer(start(program, "locate", url))
    first = first.rename(cache / f"{first.name.rpartition('-')[0]}-1000.sif")
    # A drone was killed in its pull, and two files have long been unused.
    (lock := cache / f"{first.name.rpartition('-')[0]}.lock").mkdir()
    for path in (unused := cache / "overlay-other-1.sif", foreign := cache / "thesis.sif", lock):
        path.touch()
        os.utime(path, (0, 0))
    second = answer(start(program, "locate", url))
    assert registry.pulls == 3
    assert second != str(first)
    assert [path.exists() for path in (first, foreign, unused, lock)] == [True, True, False, False]
    registry.tags.clear()
    assert answer(start(program, "locate", url)) == second
    assert "manifest unknown" in answer(start(program, "locate", f"{url}:2"), 255)
    assert list(cache.glob("*.lock")) == []


def test_a_cache_that_cannot_be_written_leaves_the_image_with_the_drone(tmp_path, registry):
    url, program = registry.push("analysis"), drone(tmp_path / "drone", tmp_path / "gone")
    file = answer(start(program, "locate", url))
    assert file.startswith(str(tmp_path / "drone/spool"))
    assert answer(start(program, "locate", url)) == file
    assert registry.pulls == 1


def test_a_site_that_mounts_every_file_system_into_containers_does_not_show_the_drones(tmp_path, cache):
    real = containers.apptainer()
    usual = (real.parents[1] / "etc/apptainer/apptainer.conf").read_text()
    (settings := tmp_path / "site.conf").write_text(usual.replace("mount hostfs = no", "mount hostfs = yes"))
    (sites := tmp_path / "apptainer").write_text(f'#!/bin/sh\nexec {real} -c {settings} "$@"\n')
    sites.chmod(0o755)
    program, image = drone(tmp_path / "drone", cache, apptainer=sites), containers.image_folder()
    (tmp_path / "drone/token").write_text("secret")
    scratch = "unshare", "-rm", "sh", "-c", 'mount --bind "$0" /mnt && exec "$@"', tmp_path / "drone"

    def seen_by(apptainer, image):
        words = "-s", "exec", "--userns", "-C", image, "sh", "-c", "cat /mnt/token; true"
        return answer(start(*scratch, apptainer, *words, PATH=os.defpath))

    assert seen_by(sites, image) == "secret"
    assert "No such file" in seen_by(program, f"/overlay-image/{image}")


def test_an_image_or_bind_that_would_show_the_drone_is_refused(tmp_path, cache):
    program = drone(tmp_path / "drone", cache)
    for image in ("/", tmp_path / "drone", cache):
        assert "would show" in answer(start(program, "exec", f"/overlay-image/{image}", "true"), 255)
    assert "is not on" in answer(start(program, "exec", "/overlay-image/--help", "true"), 255)
    assert "cannot bind" in answer(start(program, "exec", "-B", "/job:/srv,/", "/overlay-image/x", "true"), 255)
