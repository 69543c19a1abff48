"""The back end against the real slurmrestd. Where the site must misbehave, a proxy stands before it."""

import json
import re
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import jwt
import pytest

from overlay.config.reader import ConfigError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites import slurm_rest_client, slurm_rest_token
from overlay.sites.backend import DroneSpec, Refused, SiteError, Unsure
from tests.sites.contract import Contract, Trial
from tests.sites.contract_lab import SlurmRig


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        rig, body = self.server.rig, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rig.calls.append(call := f"{self.command} {self.path}")

        def real():
            connection = HTTPConnection(rig.rest["url"].removeprefix("http://"))
            connection.request(self.command, self.path, body or None, dict(self.headers))
            with connection.getresponse() as reply:
                return reply.status, reply.read()

        fault = next((fault for pattern, fault in rig.faults.items() if re.search(pattern, call)), None)
        if answer := fault(real) if fault else real():
            with suppress(OSError):
                self.send_response(answer[0])
                self.send_header("Content-Length", len(answer[1]))
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(answer[1])

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def relay(rig, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.rig = rig
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def error(number, text, status=500):
    return lambda _: (status, json.dumps({"jobs": [], "errors": [{"error_number": number, "error": text}]}).encode())


class RestRig(SlurmRig):
    cannot: ClassVar = {"paging": "the API has no pages"}

    def __init__(self, lab):
        super().__init__(lab)
        self.rest, self.calls, self.faults = lab.add_slurmrestd(), [], {}
        del self.overlay.site["ssh"]
        self.overlay.site |= {"backend": "slurm-rest", "rest": dict(self.rest), "work_dir": f"{lab.work_dir}/a 'b'"}

    @contextmanager
    def fault(self, pattern, fault):
        """`fault` is given the real call, and returns a status and a body, or nothing to hang up."""
        self.faults[pattern] = fault
        try:
            yield
        finally:
            del self.faults[pattern]

    def edited(self, edit):
        def fault(real):
            answer = json.loads(real()[1])
            for job in answer["jobs"]:
                job.update(edit(job) or {})
            return 200, json.dumps(answer).encode()

        return self.fault("GET .*/jobs/", fault)

    def status_calls(self):
        return sum(call.startswith("GET") for call in self.calls)

    def lost_reply(self):
        return self.fault("submit", lambda real: real() and None)

    def outage(self):
        return self.fault("", error(1800, "Unable to contact slurm controller (connect failure)", 502))

    def full(self):
        """Limits for each account need Slurm's database, which the lab lacks."""
        policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        return self.fault("submit", error(2050, policy))

    def unknown_state(self, remote_id):
        return self.edited(lambda job: str(job["job_id"]) == remote_id and {"job_state": ["PONDERING"]})

    def shown(self, remote_id):
        return dict(re.findall(r"(\S+?)=(\S*)", self.lab.run("scontrol", "show", "job", remote_id)))


@pytest.fixture(scope="module")
def rig():
    with Lab() as lab, relay(rig := RestRig(lab)) as url:
        rig.overlay.site["rest"]["url"] = url
        yield rig


@pytest.fixture
async def trial(rig):
    """`reopen` takes keys under `rest`, of which None removes one."""

    def reopen(options=None, **rest):
        rest = {key: value for key, value in (rig.overlay.site["rest"] | rest).items() if value}
        trial.backend, trial.design = rig.opened(options, rest=rest)

    (trial := Trial(rig)).reopen = reopen
    reopen()
    yield trial
    reopen()
    await trial.close()


class TestSlurmRest(Contract):
    pass


@pytest.mark.parametrize("version", ["v0.0.40", "0.0.41", None])
async def test_each_version_carries_the_shape_and_the_options(rig, trial, version):
    options = {"partition": "closed", "mem": "2g", "nice": 7, "exclusive": True, "nodelist": "node1", "time-min": "20"}
    trial.reopen(options, version=version, user=None)
    trial.design = trial.design.lasting(1800, 1500)
    name = await trial.launch()
    assert rig.calls[-1] == f"POST /slurm/v0.0.{(version or '42')[-2:]}/job/submit"
    expected = {"TimeLimit": "00:30:00", "TimeMin": "00:25:00", "MinMemoryNode": "2G", "CPUs/Task": "4", "Nice": "7"}
    expected |= {"Requeue": "0", "OverSubscribe": "NO", "ReqNodeList": "node1", "Partition": "closed"}
    assert expected.items() <= rig.shown(trial.ids[name]).items()
    await trial.cancel(name, only_pending=True)
    assert ((row := await trial.gone(name)).outcome, row.elapsed_s) == (Outcome.CANCELLED, 0)


async def test_the_version_is_asked_for_again_after_an_upgrade(rig, trial):
    def offering(*numbers):
        paths = {f"/slurm/v0.0.{number}/ping/": {} for number in numbers}
        return rig.fault("openapi", lambda _: (200, json.dumps({"paths": paths}).encode()))

    with offering(38, 39), pytest.raises(Refused, match=r"no version from v0\.0\.40"):
        await trial.survey()
    for numbers, chosen in ((39, 44, 45), 44), ((47, 46), 46):
        with offering(*numbers), pytest.raises(Refused, match=f"does not offer GET jobs/ in v0.0.{chosen}"):
            await trial.survey()
    await trial.survey()
    assert rig.calls[-1] == "GET /slurm/v0.0.42/jobs/"


async def test_without_the_bulk_cancel_a_drone_that_runs_is_still_spared(rig, trial):
    running = await trial.running()
    trial.reopen({"partition": "closed"}, version="v0.0.40")
    waiting, trial.ids["purged"] = await trial.launch(), "99999"
    with rig.fault("DELETE .*/jobs/", lambda _: (404, b"Unable find requested URL")):
        await trial.cancel(running, waiting, "purged", only_pending=True)
        rows = await trial.survey()
        assert (rows[running].phase, rows[waiting].outcome) == (Phase.RUNNING, Outcome.CANCELLED)
        assert rig.shown(trial.ids[waiting])["Priority"] == "0"
        await trial.backend.cancel([], only_pending=False)
        assert (await trial.survey())[running].phase is Phase.RUNNING
        await trial.cancel(running, "purged", only_pending=False)
    assert (await trial.gone(running)).outcome is Outcome.CANCELLED


async def test_a_token_from_a_command_is_renewed_in_time_and_when_it_is_turned_away(rig, trial, tmp_path, monkeypatch):
    runs, output = tmp_path / "runs", tmp_path / "output"
    trial.reopen(token_file=None, token_command=f"sh -c 'echo >>{runs}; echo Welcome; cat {output}'")
    with pytest.raises(Refused, match=r"rest\.token_command: cat.*No such file"):
        await trial.survey()
    output.write_text(rig.lab.run("scontrol", "token", "lifespan=4000"))
    await trial.survey()
    await trial.survey()
    assert len(runs.read_text()) == 2

    output.write_text(rig.lab.run("scontrol", "token", "lifespan=4100"))
    answers = [error(1007, "Protocol authentication error", 511), lambda real: real()]
    with rig.fault("submit", lambda real: answers.pop(0)(real)):
        await trial.launch()
    assert len(runs.read_text()) == 3

    class Later:
        time = staticmethod(lambda: time.time() + 3500)

    monkeypatch.setattr(slurm_rest_token, "time", Later)
    output.unlink()
    await trial.survey()  # with the old token, which still holds
    assert len(runs.read_text()) == 4


async def test_a_token_file_is_read_at_every_use_however_it_was_saved(rig, trial, tmp_path):
    real = rig.lab.run("scontrol", "token").strip().removeprefix("SLURM_JWT=")
    forged, expired = (jwt.encode({"sun": rig.lab.user, "exp": end}, "k" * 32) for end in (2**31, 1))
    (file := tmp_path / "token").write_text(expired)
    trial.reopen(token_file=str(file))
    with pytest.raises(Refused, match="expired at 1970"):
        await trial.survey()
    file.write_text(forged)
    with pytest.raises(Refused, match=r"turns the token away\. Check rest\.token_file"):
        await trial.launch()
    for text in (real, f"\ufeffSLURM_JWT={real}\r\n\r\n", f'export SLURM_JWT="{real}"\n # {expired}\n'):
        file.write_text(text)
        await trial.survey()


async def test_a_refusal_is_told_from_a_lost_reply_and_a_bad_list_from_an_empty_one(rig, trial, monkeypatch):
    for fault, kind in [
        (error(5004, "Socket timed out on send/recv operation"), Unsure),
        (lambda _: (504, b"<html>Gateway timeout</html>"), Unsure),
        (lambda _: (200, b"{}"), Unsure),
        (lambda _: (200, b'{"jobs": [{"job_id": 1'), Unsure),
        (lambda _: (307, b""), Refused),
        (error(2002, "Access/permission denied", 200), Refused),
    ]:
        with rig.fault("/slurm/", fault):
            with pytest.raises(kind):
                await trial.launch()
            with pytest.raises(SiteError):
                await trial.survey()
    assert not any("elsewhere" in call for call in rig.calls)
    trial.reopen({"partition": "none"})
    with pytest.raises(Refused, match="Invalid partition"):
        await trial.launch()
    trial.reopen(url=rig.rest["url"])
    with rig.stopped("slurmrestd"), pytest.raises(Refused, match="cannot reach"):
        await trial.launch()
    await trial.survey()
    with monkeypatch.context() as patch, pytest.raises(SiteError, match="larger than"):
        patch.setattr(slurm_rest_client, "MOST_BYTES", 100)
        await trial.survey()


async def test_a_call_that_hangs_is_given_up(rig, trial):
    rest, released = rig.overlay.site["rest"] | {"version": "v0.0.42"}, threading.Event()
    trial.backend, _ = rig.opened(timeout="3s", rest=rest)
    with rig.fault("submit", lambda _: released.wait() and None), pytest.raises(Unsure, match="no answer in 3s"):
        await trial.launch()
    released.set()


async def test_tls_needs_a_certificate_that_is_trusted(rig, trial, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with relay(rig, tls) as url:
        trial.reopen(url=url)
        with pytest.raises(Refused, match=r"TLS.*rest\.ca_file"):
            await trial.launch()
        trial.reopen(url=url, ca_file=str(certificate))
        await trial.running()


async def test_a_drone_that_can_never_start_is_hopeless_and_a_rehearsal_says_why(rig, trial):
    trial.design = trial.design.lasting(2 * 86400, None)
    with pytest.raises(Refused, match="partition batch allows 1d at most"):
        await trial.backend.rehearse(trial.design)
    name = await trial.launch()
    wait_for(lambda: rig.shown(trial.ids[name])["Reason"] == "PartitionTimeLimit", "a reason")
    assert (await trial.survey())[name].hopeless
    trial.reopen({"partition": "bach"})
    with pytest.raises(Refused, match=r'no partition "bach".*batch'):
        await trial.backend.rehearse(trial.design)


async def test_flags_clocks_and_owners_are_read(rig, trial):
    name = await trial.running()
    now = int(time.time())
    for edit, phase, least_s, most_s in [
        ({"job_state": ["CANCELLED", "COMPLETING"], "start_time": 100, "end_time": 160}, Phase.LEAVING, 60, 60),
        ({"job_state": ["TIMEOUT", "REQUEUED"], "start_time": 100, "end_time": 160}, Phase.ENDED, 60, 60),
        ({"job_state": ["SUSPENDED"], "pre_sus_time": 9, "suspend_time": 100}, Phase.RUNNING, 9, 9),
        ({"pre_sus_time": 500, "suspend_time": now - 500, "start_time": 100}, Phase.RUNNING, 990, 1200),
        ({"job_state": ["PENDING", "NEWS"], "start_time": 100}, Phase.PENDING, 0, 0),
    ]:
        with rig.edited(lambda _, edit=edit: edit):
            row = (await trial.survey())[name]
        assert row.phase is phase and least_s <= row.elapsed_s <= most_s
    with rig.edited(lambda _: {"user_name": "another"}):
        assert await trial.backend.survey([]) == {}
        assert list(await trial.survey()) == [name]


async def test_the_log_stays_at_the_site_and_a_failure_says_where(rig, trial):
    spec = DroneSpec(name=(name := trial.name()), design=trial.design, script='echo "$USER at $HOME"; exit 3')
    await trial.backend.launch(spec)
    assert (await trial.until(name, Phase.ENDED)).outcome is Outcome.FAILED
    log = rig.lab.work_dir / f"a 'b'/{name}.log"
    assert (await trial.backend.collect_logs([name]))[name].endswith(f"see {log}")
    assert re.fullmatch(f"{rig.lab.user} at /.*\n", log.read_text())


async def test_a_reservation_is_a_downtime_and_a_drone_may_take_two_nodes(lab):
    lab.add_node()
    (rig := RestRig(lab)).overlay.site["command_dir"] = str(lab.bin_dir)
    rig.overlay.shape["nodes"] = 2
    trial = Trial(rig)
    trial.backend, trial.design = rig.opened({"partition": "pair"})
    assert await trial.backend.downtimes() == {}
    reservation = "ReservationName=repairs StartTime=now+2days Duration=60 Nodes=node2 Flags=MAINT Users=root"
    lab.run("scontrol", "create", "reservation", *reservation.split(), admin=True)
    (downtime,) = (await trial.backend.downtimes())["node"]
    assert downtime.ends_at - downtime.starts_at == 3600 and downtime.starts_at > time.time() + 86400

    await trial.backend.launch(
        DroneSpec(name=(name := trial.name()), design=trial.design, script="echo $SLURMD_NODENAME")
    )
    assert ((row := await trial.until(name, Phase.ENDED)).outcome, row.cores) == (Outcome.DONE, 8)
    assert sorted((lab.work_dir / f"a 'b'/{name}.log").read_text().split()) == ["node1", "node2"]


@pytest.mark.parametrize(
    ("options", "rest", "complaint"),
    [
        ({"partiton": "a"}, {}, "cannot pass this on.*partition"),
        ({"mem": "lots"}, {}, "like 4G"),
        ({"time-min": "1:2:3:4"}, {}, "like 2:00:00"),
        ({}, {"token_command": "scontrol token"}, "either token_file or token_command"),
        ({}, {"token_command": "scontrol token | cut -c11-"}, "without a shell"),
        ({}, {"token_command": "ssh 'login"}, "Close its quotes"),
        ({}, {"token_file": __file__}, "holds no token"),
        ({}, {"ca_file": __file__}, "holds no certificate"),
        ({}, {"version": "v0.0.39"}, "from v0.0.40 on"),
    ],
)
async def test_a_mistake_is_found_before_any_call(trial, options, rest, complaint):
    with pytest.raises(ConfigError, match=complaint):
        trial.reopen(options, **rest)
