import ssl
import subprocess
from datetime import UTC, datetime

import pyauditor
import pytest
from msgspec.structs import replace

from overlay.config.state import AuditorConfig
from overlay.daemon import auditor, rehearsal
from overlay.daemon.auditor import AuditorError, audit
from tests.store.auditor import Auditor
from tests.store.books import APRIL, DAY


@pytest.mark.parametrize("ignores_duplicates", [False, True])
async def test_no_record_is_lost_or_doubled_and_none_is_rolled_up_unsent(books, monkeypatch, ignores_duplicates):
    monkeypatch.setattr(auditor, "BATCH", 2)
    drones = [books.drone(APRIL, 1) for _ in range(5)]
    live, never_started = books.drone(APRIL), replace(books.drone(APRIL, 0), started_at=None)
    books.store.save([(never_started, "")], [], {})

    def kept():
        books.roll_up(APRIL + 9 * DAY, audited=True)
        return [drone for drone in (*drones, never_started, live) if books.store.story(drone.name)]

    with Auditor() as server:
        server.ignores_duplicates = ignores_duplicates
        config = AuditorConfig(url=f"{server.url}/", meta={"group_id": "cms"})
        for faults, cause in (
            (["lose the reply"], "disconnected"),
            ([(503, "")], "HTTP 503"),
            ([(500, "UNEXPECTED_ERROR")], "UNEXPECTED"),
            ([(200, "<h1>Please log in</h1>")], "log in"),
            ([(302, "")], "HTTP 302"),
        ):
            server.faults = faults
            with pytest.raises(AuditorError, match=cause):
                await audit(books.store, config, "lab")
        assert kept() == [*drones, live]
        server.faults = [None, None, (400, "no")]
        with pytest.raises(AuditorError, match=f"1 record, such as {drones[1].name}"):
            await audit(books.store, config, "lab")
        books.store.save([(replace(drones[0], ended_at=APRIL + 7200), "it came back")], [], {})
        assert kept() == [*drones[:2], live]
        await audit(books.store, config, "lab")
        assert kept() == [live]
    assert sorted(server.records) == [drone.name for drone in drones]
    assert server.records[drones[0].name] == {
        "record_id": drones[0].name,
        "start_time": "2024-04-01T00:00:00.000000Z",
        "stop_time": "2024-04-01T02:00:00.000000Z",
        "meta": {"site_id": ["hpc"], "instance": ["lab"], "shape": ["node"], "outcome": ["done"], "group_id": ["cms"]},
        "components": [{"name": n, "amount": a, "scores": []} for n, a in (("Cores", 4), ("Memory", 8), ("GPUs", 0))],
    }


async def test_a_record_is_what_auditors_own_client_would_send(books):
    name = books.drone(APRIL, 1).name
    meta = pyauditor.Meta()
    for key, value in {"site_id": "hpc", "instance": "lab", "shape": "node", "outcome": "done"}.items():
        meta = meta.insert(key, [value])
    record = pyauditor.Record(name, datetime(2024, 4, 1, tzinfo=UTC)).with_meta(meta)
    record = record.with_stop_time(datetime(2024, 4, 1, 1, tzinfo=UTC))
    for component in (("Cores", 4), ("Memory", 8), ("GPUs", 0)):
        record = record.with_component(pyauditor.Component(*component))
    with Auditor() as ours, Auditor() as theirs:
        await audit(books.store, AuditorConfig(url=ours.url), "lab")
        client = pyauditor.AuditorClientBuilder().address("127.0.0.1", theirs.server_port).timeout(120).build()
        await client.add(record)
        with pytest.raises(RuntimeError, match="RECORD_EXISTS"):
            await client.add(record)
    for sent in (ours.records[name], theirs.records[name]):
        sent |= {key: datetime.fromisoformat(sent[key]) for key in ("start_time", "stop_time")}
    assert ours.records == theirs.records


async def test_check_tries_it_and_sends_nothing(books):
    async def problem(url):
        books.config["accounting"] = {"auditor": {"url": url}}
        (right,) = await rehearsal._auditor(books.setup)
        return right.problem

    books.drone(APRIL, 1)
    with Auditor() as server:
        server.faults = [(403, "Insufficient permissions"), (500, "")]
        assert await problem(server.url) is None
        assert "HTTP 500" in await problem(server.url)
        assert await problem(server.url) is None
        assert "HTTP 404" in await problem(f"{server.url}/record")
    assert server.records == {}


async def test_both_sides_show_a_certificate(books, tmp_path):
    cert, key, drone = tmp_path / "cert.pem", tmp_path / "key.pem", books.drone(APRIL, 1)
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=auditor -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with Auditor(tls) as server:
        for files in ({}, {"ca_file": cert}, {"ca_file": key}):
            with pytest.raises(AuditorError):
                await audit(books.store, AuditorConfig(url=server.url, **files), "lab")
        await audit(books.store, AuditorConfig(url=server.url, ca_file=cert, cert_file=cert, key_file=key), "lab")
    assert list(server.records) == [drone.name]
