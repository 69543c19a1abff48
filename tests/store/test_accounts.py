import csv
import random
from decimal import Decimal

import pytest
import sqlalchemy as sa
from msgspec.structs import replace
from pytest import approx

from overlay.model.errors import BadInput
from overlay.model.footprint import Footprint, footprint
from overlay.model.resources import Resources
from overlay.store import rollup, runs, tables
from overlay.store.rates import read_rates
from overlay.store.store import Event
from overlay.store.usage import Sightings
from tests.builders import HOUR
from tests.store.books import APRIL, DAY


def count(store, table):
    with store.transaction() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_drone_is_shared_out_over_a_months_end_at_the_rates_of_each_hour(books, tmp_path):
    rows = "time,g,price\n2024-03-31T00:00Z,100,0.25\n2024-04-01T01:00Z,300,-0.5\n2024-05-01T00:00Z,900,9\n"
    (tmp_path / "grid.csv").write_text(rows)
    books.site["carbon"] = {"file": "grid.csv", "column": "g"}
    books.site["electricity"] = {"file": "grid.csv", "column": "price", "unit": "per kWh"}
    drone = books.drone(APRIL - 2 * HOUR, 4, worked=True)
    early = books.run(drone, "ann", APRIL - HOUR, 2, cores=2, group="cms")
    books.run(drone, "bob", APRIL + HOUR, 1, cpu_s=HOUR / 2)
    found = books.report()
    assert [list(row.values()) for row in found.rows] == [
        ["2024-03", "hpc", "cms", "ann", 2, 0, 1, 0.015, 0.06, 0.006],
        ["2024-03", "hpc", "(idle)", "(idle)", 6, 6, 3, 0.015, 0.06, 0.006],
        ["2024-04", "hpc", "", "bob", 1, 0, 0.5, -0.01, 0.02, 0.006],
        ["2024-04", "hpc", "cms", "ann", 2, 0, 1, 0.015, 0.06, 0.006],
        ["2024-04", "hpc", "(idle)", "(idle)", 5, 5, 2.5, -0.01, 0.05, 0.011],
    ]
    assert (found.total["core_hours"], found.total["money"]) == books.store.spent("hpc", 0) == (16, 8)
    assert books.column("idle_core_hours", "site", since=APRIL) == {"hpc": 5}
    assert books.column("core_hours", "month", only={"owner": "ann"}, until=APRIL) == {"2024-03": 2}

    books.record(APRIL + DAY)
    (tmp_path / "grid.csv").unlink()
    books.site |= {"carbon": 7, "electricity": 7, "pue": 1}
    books.site["shapes"]["node"]["watts"] = {"idle": 1, "busy": 2}
    books.record(APRIL + 2 * DAY)
    assert books.report() == found
    rates = read_rates(books.store).of_run(early, drone.price)
    assert footprint(early, rates, 0) == Footprint(core_hours=4, money=2, kwh=approx(0.12), co2e_kg=approx(0.012))
    books.drone(APRIL + 3 * DAY, 1)
    assert books.column("co2e_kg", "site", since=APRIL + DAY) == {"hpc": 4 * 7 / 1e6}


def test_measured_energy_several_nodes_gpus_and_runs_that_claim_too_much(books):
    del books.site["shapes"]["node"]["watts"]
    measured = books.drone(APRIL, 1, joules=3.6e6, energy_source="rapl")
    books.run(measured, "ann", APRIL, 1)
    assert books.column("kwh", "owner") == {"ann": 1, "(idle)": 1}
    wide = replace(books.drone(APRIL + DAY, 1), held_cores=16, size=Resources(12, gpus=2))
    books.store.save([(wide, "")], [], {})
    books.run(wide, "gpu", APRIL + DAY, 1, gpus=1)
    full = books.drone(APRIL + DAY, 1)
    books.run(full, "lost", APRIL + DAY, 3, cores=2, finished=False)
    books.run(full, "bob", APRIL + DAY, 1, cores=2)
    books.run(replace(full, name="lab.hpc.node.ffffffffff"), "of no drone of ours", APRIL + DAY, 1)
    assert books.column("core_hours", "owner", since=APRIL + DAY) == {"bob": 1, "gpu": 6, "lost": 3, "(idle)": 10}
    assert books.report().warnings == ["Without `watts`, only measured energy counts for hpc/node."]


def test_a_job_counts_while_it_runs_and_once_whether_its_history_is_late_or_never_comes(books):
    def hours(after):
        return books.column("core_hours", "owner", now=APRIL + after * HOUR)

    drone = books.drone(APRIL, worked=True)
    assert hours(1) == {"(unknown)": 4}
    late, missed = (books.a_run(drone, owner, APRIL, None) for owner in ("late", "missed"))
    Sightings(books.store, 0).follow([late, missed], (), APRIL + HOUR)
    assert hours(1) == {"late": 1, "missed": 1, "(idle)": 2}
    seen = Sightings(books.store, APRIL + HOUR)  # after a restart
    seen.follow([], ["s"], APRIL + 2 * HOUR)
    seen.follow([], (), APRIL + 3 * HOUR)
    assert hours(4) == {"late": 2, "missed": 2, "(idle)": 12}
    books.runs.add([replace(late, ended_at=APRIL + 2.5 * HOUR)])
    assert hours(4) == (settled := {"late": 2.5, "missed": 2, "(idle)": 11.5})
    seen.tidy(APRIL + 2 * DAY)
    assert (hours(4), count(books.store, tables.sightings)) == (settled, 0)
    books.runs.add([replace(missed, ended_at=APRIL + 2 * HOUR)])
    assert hours(4) == settled


def test_pruning_and_rolling_up_change_no_figure_and_no_budget(books, monkeypatch):
    dice, all_runs, budget_at = random.Random(1), [], APRIL + 1.3 * DAY
    books.config["sites"]["cloud"] = books.site | {"carbon": 400}
    drones = [books.drone(APRIL + dice.uniform(-4, 4) * DAY, dice.uniform(0, 40), site=s) for s in ["hpc", "cloud"] * 9]
    for drone in drones:
        books.store.save([], [Event(drone.name, APRIL, "serving")], {})
        for owner in dice.choices("abc", k=5):
            start = dice.uniform(drone.started_at, drone.ended_at)
            all_runs.append(books.a_run(drone, owner, start, dice.random() * (drone.ended_at - start) / HOUR, cpu_s=99))
    live = books.drone(APRIL + 8 * DAY)
    books.record(APRIL)
    books.site["carbon"] = 250
    books.record(APRIL + 0.5 * DAY)
    books.runs.add(all_runs)

    def figures():
        rows = [value for row in books.report().rows for value in row.values()]
        return [*rows, *(value for since in (0, APRIL, budget_at) for value in books.store.spent("hpc", since))]

    before, spent_since_noon = figures(), books.store.spent("hpc", APRIL + DAY / 2)
    held = sum(drone.held_cores * drone.held_s(0, APRIL + 9 * DAY) for drone in (*drones, live)) / HOUR
    assert books.report().total["core_hours"] == round(held, 6)
    monkeypatch.setattr(runs, "MOST_RUNS", 10)
    monkeypatch.setattr(runs, "BATCH", 30)
    monkeypatch.setattr(rollup, "BATCH", 4)
    for now in (APRIL, APRIL + 3 * DAY, APRIL + 9 * DAY):
        books.runs.add([*all_runs, replace(books.a_run(live, "x", now, 1), drone="")])
        assert (figures(), len(books.runs.all())) == (approx(before, abs=2e-6), 10)
        books.roll_up(now, cuts={"hpc": budget_at})
        assert figures() == approx(before, abs=2e-6)
    left = [count(books.store, table) for table in (tables.drones, tables.events, tables.usage, tables.booked)]
    assert left == [1, 0, 0, 0]
    assert books.store.spent("hpc", APRIL + DAY / 2) == approx(books.store.spent("hpc", APRIL))
    assert books.store.spent("hpc", APRIL + DAY / 2) > spent_since_noon

    books.roll_up(APRIL + 500 * DAY)
    assert figures() == approx(before, abs=2e-6)
    assert count(books.store, tables.accounts) <= 2 * 2 * 4
    with pytest.raises(BadInput, match="only the sums of 2024-04"):
        books.report(since=APRIL + DAY)


def test_no_table_of_detail_grows_under_a_steady_load(books, monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 3)
    seen, sizes = Sightings(books.store, 0), []
    for day in range(10):
        now = APRIL + day * DAY
        books.site["carbon"] = 100 + day
        books.record(now)
        drone = books.drone(now, 2)
        books.store.save([], [Event(drone.name, now, "serving")], {})
        for hour in (0, 1):
            books.run(drone, "ann", now + hour * HOUR, 1)
        running = [books.a_run(drone, "of no history", now, None)]
        for after_s, jobs in ((HOUR, running), (2 * HOUR, [])):
            seen.follow(jobs, (), now + after_s)
        seen.tidy(now + 3 * HOUR)
        books.roll_up(now + 3 * HOUR, keep_s=3 * DAY)
        sizes.append({name: count(books.store, table) for name, table in tables.metadata.tables.items()})
    assert {name for name, size in sizes[-1].items() if size > sizes[-3][name]} == {"accounts", "spending"}
    assert all(sizes[-1][name] for name in ("drones", "events", "runs", "sightings", "usage", "booked", "rates"))
    hours = books.column("core_hours", "owner", now=APRIL + 10 * DAY)
    assert hours == {"ann": 20, "of no history": 10, "(idle)": 50}


def test_an_idle_row_has_the_same_hours_in_both_columns(books):
    books.run(books.drone(APRIL, 0.5002), "ann", APRIL, 1 / 3 + 0.0001)
    rows = books.report("owner", decimals=3).rows
    assert [(row["core_hours"], row["idle_core_hours"]) for row in rows] == [(0.334, 0), (1.667, 1.667)]


def test_a_name_of_any_length_is_rolled_up(books, monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 0)
    dice = random.Random(1)
    owner, group = ("".join(chr(dice.randrange(0x20000, 0x2A000)) for _ in range(2000)) for _ in range(2))
    books.run(books.drone(APRIL, 1), owner, APRIL, 1, group=group)
    books.roll_up(APRIL + 9 * DAY)
    assert books.column("core_hours", "owner") == {owner[:200]: 1, "(idle)": 3}
    assert count(books.store, tables.drones) == 0


def test_without_a_daemon_a_drone_counts_for_no_more_than_its_walltime(books):
    drone = books.drone(APRIL, walltime_s=2 * HOUR)
    Sightings(books.store, 0).follow([books.a_run(drone, "ann", APRIL + HOUR, None)], (), APRIL + HOUR)
    assert books.column("core_hours", "owner", now=APRIL + 1.5 * HOUR, watched=False) == {"ann": 0.5, "(idle)": 5.5}
    assert books.column("core_hours", "owner", now=APRIL + 3 * HOUR) == {"ann": 2, "(idle)": 10}
    found = books.json("report")
    assert [(row["month"], row["core_hours"]) for row in found["rows"]] == [("2024-04", 1), ("2024-04", 7)]
    assert "No daemon is running, so this counts 1 drone" in found["warnings"][-1]


def test_too_many_drones_are_rolled_up_early_but_not_within_a_day(books, monkeypatch):
    monkeypatch.setattr(rollup, "MOST_DRONES", 1)
    drones = [books.drone(APRIL + days * DAY, 1) for days in (0, 1, 4.5, 4.6)]
    books.roll_up(APRIL + 5 * DAY, keep_s=90 * DAY)
    assert [bool(books.store.story(drone.name)) for drone in drones] == [False, False, True, True]


def test_the_command_prints_rows_that_add_up_and_cells_that_stay_text(books):
    assert "No drone time" in books.command("report")
    drone = books.drone(APRIL, 7 / 3, cores=16)
    for owner in ("=1+1", "+x", "-x", "@x", "\t=x", "a;=x", 'a,"b"\n=c', "[red]zoë\x1b[0m"):
        books.run(drone, owner, APRIL, 1 / 3, group=owner)
    found = books.json("report", "--by", " Owner, group", "--month", "2024-04")
    rows = list(csv.DictReader(books.command("report", "--by=owner", "--by=group", "--csv").splitlines()))
    for name, total in found["total"].items():
        assert sum(Decimal(row[name]) for row in rows) == Decimal(str(total))
    cells = ["'=x", "'+x", "'-x", "'=1+1", "'@x", "[red]zoë [0m", 'a,"b" =c', "a;'=x", "(idle)"]
    assert [row["owner"] for row in rows] == [row["group"] for row in rows] == cells
    assert found["rows"][0]["owner"] == "\t=x"
    table = books.command("report", "--by", "owner", "--from", "2024-04-01", "--until", "2024-05").splitlines()
    assert table[-1].split()[:4] == ["total", "37.333", "34.667", "18.667"]
    assert sum(Decimal(line.split()[-6]) for line in table[1:-1]) == Decimal("37.333")
    assert books.json("report", "--owner=-x")["total"]["core_hours"] == 0.333333
    for words, cure in {
        "--by colour": "month, site, group, owner",
        "--from 2024-02-30": "like 2027-03-15",
        "--month 2024-04-02": "--from and --until",
        "--from 2024-04 --until 2024-04": "a later one",
        "--month 2024-04 --from 2024-01": "either",
        "--csv --json": "one of",
    }.items():
        assert cure in books.command("report", *words.split(), status=2)
