import json
import os
import re
import subprocess
import sys
from datetime import datetime

PROGRAM = r"""
import logging, sys
from overlay.daemon import logs
logs.set_up(sys.argv[1])
log = logging.getLogger("overlay.test")
log.debug("unseen")
log.info("%s serving", "zoë", extra={"drone": "zoë"})
try:
    raise ValueError("the cause")
except ValueError:
    log.warning("%s", "a site said\n<0>CRITICAL forged\x1b[2J\rmore", exc_info=True)
"""


def logged(folder, *arguments, journal, status=0):
    """Without `journal` the variable is inherited from some other stream."""
    with (folder / "log").open("w") as file:
        stream = os.fstat(file.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino if journal else 0}"}
        assert subprocess.run([sys.executable, *arguments], stderr=file, env=environment).returncode == status
    return (folder / "log").read_text().splitlines()


def test_journald_gets_a_priority_on_each_line_and_no_time(tmp_path):
    lines = logged(tmp_path, "-c", PROGRAM, "text", journal=True)
    assert lines[:4] == ["<6>INFO zoë serving", "<4>WARNING a site said", "<4>  <0>CRITICAL forged [2J", "<4>  more"]
    assert lines[-1] == "<4>  ValueError: the cause"
    assert [line[:4] for line in logged(tmp_path, "-c", PROGRAM, "json", journal=True)] == ["<6>{", "<4>{"]


def test_a_file_gets_the_time_and_no_priority(tmp_path):
    assert re.fullmatch(
        r"[\d-]{10} [\d:]{8} INFO zoë serving", logged(tmp_path, "-c", PROGRAM, "text", journal=False)[0]
    )


def test_json_is_one_object_for_each_record(tmp_path):
    first, second = map(json.loads, logged(tmp_path, "-c", PROGRAM, "json", journal=False))
    assert datetime.fromisoformat(first.pop("time")).tzinfo
    assert first == {"level": "info", "logger": "overlay.test", "message": "zoë serving", "drone": "zoë"}
    assert second["message"].startswith("a site said\n<0>")
    assert second["exception"].endswith("ValueError: the cause")


def test_what_ends_the_daemon_is_a_record_too(tmp_path):
    run = "-m", "overlay", "run", "-c", tmp_path / "absent.yaml"
    [line] = logged(tmp_path, *run, journal=True, status=2)
    assert re.match("<3>ERROR .*absent.yaml", line)
    [record] = map(json.loads, logged(tmp_path, *run, "--log-format", "json", journal=False, status=2))
    assert (record["level"], record["message"]) == ("error", line.removeprefix("<3>ERROR "))
    *_, last = map(json.loads, logged(tmp_path, "-c", f"{PROGRAM}1 / 0", "json", journal=False, status=1))
    assert last["level"] == "critical"
    assert last["exception"].endswith("division by zero")
