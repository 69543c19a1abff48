import asyncio
import json
import logging
import re
import time

import msgspec
import pytest

from overlay.model.drone import State
from overlay.model.plan import Plan
from overlay.policy.decide import decide
from overlay.pool.messages import CANNOT_ORDER
from overlay.store.rates import Change, record_rates
from overlay.store.runs import Runs
from overlay.store.store import StoreError
from overlay.web import plans
from overlay.web.app import all_routes
from overlay.web.route import Role
from tests.builders import NOW, about, jobs
from tests.web.rig import a_run


def waiting(owner, schedd, *stretches, **rest):
    count = sum(last - first + 1 for first, last in zip(stretches[1::3], stretches[2::3], strict=True))
    job = jobs(count, owner=owner, shapes=("hpc/node",), waited_s=NOW - time.time(), **rest)
    return job, schedd, stretches


async def test_every_route_under_api_wants_a_token_and_the_role_that_it_declares(api):
    tokens = {Role.USER: await api.token("alice"), Role.ADMIN: await api.token()}
    guarded = [route for route in all_routes() if route.path.startswith("/api/")]
    assert len(guarded) > 15 and all(route.role for route in guarded)
    for route in guarded:
        path = re.sub(r"\{\w+\}", "hpc", route.path)
        await api.ask(route.method, path, expect=401)
        for role, token in tokens.items():
            if role < route.role:
                await api.ask(route.method, path, token, expect=403)
    await api.get("no-such-thing", expect=401)
    assert not api.fleet.notes.holds.sites


async def test_a_user_sees_the_own_jobs_and_cannot_tell_anothers_from_none(api):
    now, drone = time.time(), api.add_drone(1)
    rates = [("hpc carbon", 100), ("hpc/node busy_watts", 10), ("hpc/node idle_watts", 2)]
    record_rates(api.fleet.store, [Change(series, 0, value) for series, value in rates], now)
    ended = {"started_at": now - 4000, "ended_at": now - 400, "exit_code": 0}
    Runs(api.fleet.store).add([a_run("s#1.0", "alice", **ended), a_run("s#2.0", "bob", says_it_is="alice", **ended)])
    api.config["sites"]["hpc"]["budget"] = {"amount": 0.01, "per": "day"}
    await api.reload()
    await api.turn(
        [
            waiting("alice", "s", 5, 0, 1, estimate=about(100)),
            waiting("bob", "s", 6, 0, 0),
            waiting("bob", "t", 5, 0, 0),
        ],
        [a_run("s#3.0", "alice"), a_run("s#4.0", "bob", says_it_is="alice")],
    )
    alice, admin = await api.token("alice"), await api.token()

    runs, waits, _ = own = await api.every("jobs", alice)
    assert [job["id"] for job in own] == ["s#3.0", "s#5.0", "s#5.1"]
    assert (runs["state"], runs["site"], runs["drone"]) == ("running", "hpc", drone)
    hours = (api.live.cycle.snapshot.now - runs["started_at"]) / 3600
    expected = {"core_hours": 2 * hours, "money": 0.5 * hours, "kwh": 0.02 * hours, "co2e_kg": 0.004 * hours}
    assert runs["footprint"] == pytest.approx(expected)
    assert waits["prediction"]["expected_s"] == 100
    assert (waits["reason"], waits["detail"]) == ("hpc is at the end of its budget", None)
    (done,) = await api.every("jobs", alice, state="ended")
    assert (done["id"], done["reason"]) == ("s#1.0", "it exited with status 0")
    assert done["footprint"] == pytest.approx({"core_hours": 2, "money": 0.5, "kwh": 0.02, "co2e_kg": 0.002})
    assert [await api.get(f"jobs/{job}", alice) for job in ("1.0", "s%231.0", "3.0", "5.0")] == [
        done,
        done,
        runs,
        waits,
    ]

    missing = await api.get("jobs/99.0", alice, expect=404)
    for job in ("2.0", "4.0", "6.0", "s%232.0", "s%236.0", "t%235.0"):
        assert await api.get(f"jobs/{job}", alice, expect=404) == missing
    assert await api.get("jobs?owner=bob", alice, expect=403) == await api.get("jobs?owner=nobody", alice, expect=403)
    assert (await api.get("jobs?limit=3", alice))["next"] is None
    assert set(await api.get("sites/hpc", alice)) == {
        "name",
        "state",
        "note",
        "shapes",
        "carbon",
        "downtimes",
        "limits",
    }

    others = [route.path for route in all_routes() if route.role is Role.USER and "{" not in route.path]
    for path in (*others, "jobs?state=ended", "jobs?state=running", "sites/hpc"):
        assert not re.search(r"bob|s#[246]\.0|t#", json.dumps(await api.get(path, alice))), path

    assert len(await api.every("jobs", admin)) == 6
    assert [job["id"] for job in await api.every("jobs", admin, owner="bob", state="waiting")] == ["s#6.0", "t#5.0"]
    assert "s#5.0, t#5.0" in (await api.get("jobs/5.0", admin, expect=409))["error"]
    assert "budget" in (await api.get("jobs/6.0", admin))["detail"]
    assert (await api.get("sites/hpc", admin))["cores"] == 4


async def test_a_killed_job_shows_its_signal_and_unknown_carbon_is_not_zero(api):
    now, alice = time.time(), await api.token("alice")
    Runs(api.fleet.store).add([a_run("s#1.0", "alice", started_at=now - 90, ended_at=now, exit_signal=9, joules=3.6e6)])
    del (site := api.config["sites"]["hpc"])["carbon"]
    for signal, kg in (({}, None), ({"carbon": 0}, 0)):
        site |= signal
        await api.reload()
        await api.turn(running=[a_run("s#2.0", "alice")])
        killed, running = await api.get("jobs/1.0", alice), await api.get("jobs/2.0", alice)
        assert (killed["exit_signal"], killed["reason"], killed["footprint"]["kwh"]) == (
            9,
            "it was killed by signal 9",
            1,
        )
        assert killed["footprint"]["co2e_kg"] == running["footprint"]["co2e_kg"] == kg


async def test_pages_neither_skip_nor_repeat_while_the_lists_change(api):
    admin, now = await api.token(), time.time()
    names = [api.add_drone(number, site=site) for site in ("hpc", "uni") for number in range(2, 12)]
    await api.turn([waiting("alice", "s", 10, 0, 4, 9, 0, 11), waiting("alice", "s", 10, 5, 5, cores=2)])
    first, drones = await api.get("jobs?limit=5", admin), await api.get("drones?limit=5", admin)
    assert [job["id"] for job in first["items"]] == [f"s#9.{proc}" for proc in range(5)]

    api.add_drone(1)
    await api.turn([waiting("alice", "s", 10, 0, 5, 9, 3, 6, 9, 8, 11, 8, 0, 3)], [a_run("s#9.7", "alice")])
    rest = await api.every("jobs", admin, limit=4, after=first["next"])
    assert [job["id"] for job in rest] == [f"s#9.{n}" for n in range(5, 12)] + [f"s#10.{n}" for n in range(6)]
    assert [
        d["name"] for d in drones["items"] + await api.every("drones", admin, limit=4, after=drones["next"])
    ] == names
    assert len(await api.every("drones", admin, site="uni", state="serving")) == 10
    assert [site["name"] for site in await api.every("sites", admin, limit=1)] == ["hpc", "uni"]

    Runs(api.fleet.store).add(
        [a_run(f"s#1.{n}", "alice", started_at=now - 90, ended_at=now - n // 3) for n in range(9)]
    )
    ended = await api.every("jobs", admin, state="ended", limit=2)
    assert [job["id"] for job in ended] == [f"s#1.{n}" for n in (2, 1, 0, 5, 4, 3, 8, 7, 6)]


async def test_bad_requests_get_json_that_names_the_cause(api):
    admin = await api.token()
    for path, status, cause in [
        ("jobs?limit=0", 400, "limit"),
        ("jobs?limit=1001", 400, "1000"),
        ("jobs?limt=1", 400, 'Did you mean "limit"'),
        ("jobs?limit=1&limit=2", 400, "twice"),
        ("jobs?state=asleep", 400, "state"),
        ("jobs?after=x", 400, "Leave it out"),
        ("jobs?after=x&state=ended", 400, "Leave it out"),
        ("jobs/twelve", 400, "id"),
        ("drones/%00", 400, "control character"),
        ("drones/x", 404, "No drone"),
        ("sites/HPC", 404, 'Did you mean "hpc"'),
        ("sites/hpc/pause", 405, "Not Allowed"),
        ("nothing", 404, "/openapi.json"),
    ]:
        assert cause in (await api.get(path, admin, expect=status))["error"], path
    unread = await api.ask("POST", "sites/hpc/pause", admin, json={"reason": "it would be lost"}, expect=400)
    assert "takes no body" in unread["error"] and not api.fleet.notes.holds.sites
    await api.ask("POST", "sites/hpc/pause", admin, data="")


async def test_the_open_routes_need_no_token_and_name_no_job_or_drone(api):
    drone = api.add_drone(1)
    await api.turn([waiting("alice", "ap7", 5, 0, 1)], [a_run("ap7#3.0", "alice", name="her analysis")])
    paths = [route.path for route in all_routes() if not route.role and "{" not in route.path]
    assert sorted(paths) == ["/", "/healthz", "/metrics", "/openapi.json", "/readyz"]
    for path in paths:
        async with api.session.head(api.url + path) as head, api.session.get(api.url + path) as reply:
            assert (head.status, reply.status) == (200, 200)
            assert not re.search(f"alice|ap7|her analysis|{drone}", await reply.text())
    for path in ("/api/v1", "/api/v1/", "/api/v1/snapshot"):
        await api.get(path, expect=401)


async def test_a_site_is_paused_drained_and_resumed_and_that_is_stored_and_logged(api, caplog):
    caplog.set_level(logging.INFO, "overlay")
    admin, queue = await api.token(), [waiting("alice", "s", 1, 0, 99)]
    serving, planned, elsewhere = api.add_drone(1), api.add_drone(2, State.PLANNED), api.add_drone(3, site="uni")
    await api.turn(queue)
    assert api.live.cycle.plan.launches

    assert (await api.ask("POST", "sites/hpc/pause?reason=new+kernel", admin))["changed"]
    assert re.search(r"an admin with token \w+ from 127.0.0.1 paused site hpc: new kernel", caplog.text)
    assert (await api.get("sites/hpc", await api.token("alice")))["note"].endswith("(new kernel)")
    assert "already paused" in await api.command("pause", "hpc")
    assert api.fleet.drones[planned].state is State.ENDED
    await api.stop()
    await api.start()
    await api.turn(queue)
    assert not api.live.cycle.plan.launches and not api.fleet.drones[serving].retiring
    assert re.search(r"hpc +paused .* an admin with token .* new kernel", await api.command("status"))

    assert "Its 1 drone will leave" in await api.command("drain", "hpc")
    assert re.search(r"\w+ on the socket \(process \d+.*\) drained site hpc", caplog.text)
    status = await api.json("status")
    assert status["sites"]["hpc"]["state"] == "draining"
    assert {d["name"]: d["state"] for d in status["drones"]} == {serving: "draining", elsewhere: "serving"}

    await api.command("resume", "hpc")
    assert "No admin had paused" in await api.command("resume", "hpc")
    await api.turn(queue)
    assert api.live.cycle.plan.launches and api.fleet.drones[serving].retiring


async def test_a_drone_is_paused_resumed_and_drained(api, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "overlay")
    admin, drone = await api.token(), api.add_drone(1, State.BOOTING)
    queue = [waiting("alice", "s", 1, 0, 3)]
    await api.turn(queue)
    assert not api.live.cycle.plan.launches

    assert "No drone is called" in await api.command("pause", "no.such.drone.1", drone, status=2)
    assert (await api.get("drones", admin))["items"][0]["paused"]
    await api.turn(queue)
    (order,) = api.live.cycle.plan.orders
    assert order.drone == drone and not order.gap.is_for(4) and order.gap.ends_at < time.time()
    assert api.live.cycle.plan.launches, "its room must not count"
    assert "paused by" in await api.command("explain", drone)

    await api.ask("POST", f"drones/{drone}/resume", admin)
    await api.turn(queue)
    assert not any(order.gap for order in api.live.cycle.plan.orders)
    await api.ask("POST", f"drones/{drone}/drain", admin, params={"reason": "x\nINFO forged"}, expect=400)
    assert "forged" not in caplog.text

    def fail(*_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(api.fleet.store, "save", fail)
        assert "not stored" in await api.command("drain", drone, status=1)
    assert not (await api.json("drain", drone))[drone]["changed"]
    assert "cannot be undone" in await api.command("resume", drone, status=1)
    assert (await api.get(f"drones/{drone}", admin))["drone"]["state"] == "draining"


async def test_an_order_that_cannot_be_followed_is_not_reported_as_done(api):
    deaf, other = api.add_drone(1, site="uni"), api.add_drone(2)
    api.config["sites"]["uni"]["drone"] = {"command": "./pilot.sh"}
    await api.reload()
    assert "follows no order" in await api.command("pause", deaf, status=1)
    assert "But 1 drone of drone.command" in await api.command("drain", "uni")
    api.live.active.warnings["orders"] = f"no right: {CANNOT_ORDER}"
    assert "takes no orders" in await api.command("pause", other)


async def test_a_subject_cannot_forge_a_line_of_the_log(unstarted_api, issuer, caplog):
    caplog.set_level(logging.INFO, "overlay")
    token = issuer.token(sub="eve\nINFO root \x1b[2J", **{"wlcg.groups": ["/vo/admins"]})
    await unstarted_api.ask("POST", "sites/hpc/pause", token)
    await unstarted_api.ask("POST", "sites/hpc%0AINFO/pause", issuer.token(), expect=403)
    assert '"eve INFO root [2J" of vo from 127.0.0.1 paused site hpc' in caplog.messages
    assert '"a-1" of vo from 127.0.0.1 was refused POST /api/v1/sites/hpc INFO/pause' in caplog.messages


async def test_a_what_if_plan_is_the_policys_own_and_changes_nothing(api, monkeypatch):
    admin = await api.token()
    for number in range(450):  # more than is sent in one piece
        api.add_drone(number, site="uni")
    await api.turn([waiting("alice", "s", 1, 0, 7)])
    cycle, notes = api.live.cycle, api.fleet.store.notes()
    snapshot = await api.get("snapshot", admin)
    assert snapshot == json.loads(msgspec.json.encode(cycle.snapshot))
    assert await api.ask("POST", "plan", admin, json=snapshot) == await api.get("plan", admin)

    snapshot["jobs"][0]["count"] = 40
    del snapshot["policy"]
    saved = b"\xef\xbb\xbf" + json.dumps(snapshot, indent=1).replace("\n", "\r\n").encode()
    plan = msgspec.convert(await api.ask("POST", "plan", admin, data=saved), Plan)
    more = (msgspec.structs.replace(cycle.snapshot.jobs[0], count=40),)
    assert plan == decide(msgspec.structs.replace(cycle.snapshot, jobs=more)) != cycle.plan
    assert (api.live.cycle, api.fleet.store.notes(), len(api.fleet.drones)) == (cycle, notes, 450)

    for body, cause in [
        ("", "Expecting value"),
        ("[]", "Expected `object`"),
        ("[" * 17 + "]" * 17, "nested more than 16"),
        ("[" * 100_000, "nested more than 16"),
        (json.dumps(snapshot | {"policy": {"name": "os:system"}}), "none of overlay"),
        (json.dumps(snapshot | {"now": 1}), "Unix time"),
    ]:
        assert cause in (await api.ask("POST", "plan", admin, data=body, expect=400))["error"]

    async def slowly():
        yield saved[:10]
        await others_refused.wait()
        yield saved[10:]

    others_refused = asyncio.Event()
    first = asyncio.create_task(api.locally("POST", "plan", data=slowly()))
    while not api.application.kept[plans.WhatIf].busy:
        await asyncio.sleep(0.01)
    await api.ask("POST", "plan", admin, data="{}", expect=429)
    others_refused.set()
    assert (await first)["launches"]

    with monkeypatch.context() as patch:
        patch.setattr(plans, "LONGEST_S", 0)
        await api.ask("POST", "plan", admin, data=saved, expect=422)
        patch.setattr(plans, "MOST_BYTES", 1000)
        await api.ask("POST", "plan", admin, data=b" " * 1001, expect=413)
        await api.ask("POST", "plan", admin, data=b" " * 1001, chunked=True, expect=413)
    assert (await api.ask("POST", "plan", admin, data=saved))["launches"]
    (worker := api.application.kept[plans.WhatIf]._worker).kill()
    await worker.wait()
    assert (await api.ask("POST", "plan", admin, data=saved))["launches"]


async def test_a_standby_says_so(unstarted_api):
    api = await unstarted_api.start()
    admin = await api.token()
    await api.get("sites", admin)
    api.live.cycle = None
    assert "first cycle" in (await api.get("snapshot", admin, expect=503))["error"]
    api.live.active = None
    for path in ("jobs", "sites", "drones/x", "snapshot"):
        assert "stands by" in (await api.get(path, admin, expect=503))["error"]
    assert "stands by" in await api.command("pause", "hpc", status=1)
