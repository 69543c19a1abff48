"""The dashboard in Chromium. test_watched.py has it on a real pool."""

import re
import time

import pytest
from playwright.async_api import expect

from overlay.daemon.live import Live
from overlay.model.drone import Outcome
from overlay.model.sickness import SickNode
from overlay.web.tokens import Tokens
from tests.web.browser import act, opened, shows, visit
from tests.web.stage import KINDS, PLAIN, Stage, many_sites

pytestmark = pytest.mark.timeout(900)  # the first test on a machine fetches its programs

MARKUP = """<img src=x onerror="document.title='run'"><b>&amp;</b></svg><script>alert(1)</script>"""
LONG = "x" * 300


async def test_a_new_installation_from_signing_in_to_an_outage(tmp_path):
    async with Stage(tmp_path, PLAIN) as stage, opened(stage.url) as page:
        response = await page.goto(stage.url)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        token, link = page.get_by_label("Token"), await stage.link()
        expired, _ = await Tokens(Live(stage.setup)).make(None, admin=True, expires_at=int(time.time()) - 3600)
        for typed, answer in (
            ("nonsense", "not a well-formed"),
            ("zoë", "not a token"),
            (expired, "Your token has expired"),
        ):
            await token.fill(typed)
            await token.press("Enter")
            await shows(page, answer)

        stage.warnings["cycle"] = "planning failed: the disk is full"
        await token.fill(f" {link} ")
        await token.press("Enter")
        await shows(page, "Waiting for the first cycle", "the disk is full")
        stage.warnings.clear()
        await stage.turn()
        await page.reload()
        await shows(page, "All is well", "Nothing in this period", "No job is waiting", "No budget is set", "No carbon")
        for tab, text in (("Drones", "No drones yet"), ("Jobs", "No job is in the queue"), ("Sites", "No cores held")):
            await visit(page, tab)
            await shows(page, text)
            await expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined|null|false"))
        await page.goto(f"{stage.url}/#/drones/%zz")
        await shows(page, "Not found")

        await page.goto(f"{stage.url}/#/sites")
        await shows(page, "campus")
        await stage.stop()
        await shows(page, "The daemon cannot be reached", "This is what was known at", "campus")
        await page.get_by_role("button", name="Pause campus").click()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("may or may not have been done")
        await page.keyboard.press("Escape")
        await stage.start()
        await stage.turn()
        await expect(page.locator("main")).not_to_contain_text("cannot")

        await stage.ask("DELETE", "tokens")
        await shows(page, "revoked")
        await expect(page.locator("body")).not_to_contain_text("campus")
        await page.goto(await stage.link())
        await shows(page, "All is well")
        assert "token" not in page.url
        await page.get_by_role("button", name="Sign out").click()
        await page.reload()
        await shows(page, "Sign in")


async def test_a_busy_federation_for_an_admin_and_a_user(tmp_path):
    async with Stage(tmp_path) as stage, opened(stage.url) as page:
        for site in ("campus", "national", "nordic"):
            stage.launch(site, 9000)
        stage.launch("nordic", 900, lived_s=350, joined_at=None, outcome=Outcome.FAILED, detail=MARKUP + LONG)
        drone = stage.launch("campus", 1360, lived_s=1300, jobs=False)
        stage.run(drone, ("ada", 4, 0), drone.joined_at, 500, name=MARKUP + LONG)
        stage.run(drone, ("boris", 2, 0), drone.joined_at, 500, exit_code=1)
        unfit, others = stage.submit(("ada", 96, 0), 1, fits=False), stage.submit(KINDS[2], 30)
        stage.fleet.notes.sites["nordic"].error = MARKUP + LONG
        stage.fleet.notes.sick_nodes["national/n7"] = SickNode(
            site="national", node="n7", symptom="eats jobs", cause=MARKUP, since=stage.now, until=stage.now + 3600
        )
        await stage.turn()
        await page.goto(await stage.link())

        await shows(page, "2 problems need attention", MARKUP, "n7 eats jobs", "Unreachable", "30 jobs of boris")
        await shows(page, (await stage.ask("GET", "jobs", others))["reason"])
        await shows(page, "Fits no shape", "of 60,000 core-hours", "Naive guess")
        await expect(page).to_have_title("(2) Overview · physics · Overlay")
        await page.get_by_role("group", name="Queue and supply").press("End")
        await expect(page.locator(".tip").first).to_contain_text("Wanted by waiting jobs60")
        await expect(page.get_by_role("region", name="Carbon").locator("path.line")).to_have_count(3)

        # By keyboard, and what the page redraws meanwhile must not take the focus away.
        await page.get_by_role("button", name="Pause campus").press("Enter")
        await page.keyboard.type(MARKUP)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("button", name="Resume campus")).to_be_focused()
        assert stage.fleet.notes.holds.sites["campus"].reason == MARKUP
        await act(page, "Drain national")
        await shows(page, "Draining")
        assert all(drone.retiring for drone in stage.fleet.live("national"))
        await act(page, "Resume national")
        await visit(page, "Sites")
        await act(page, "Clear n7")
        assert not stage.fleet.notes.sick_nodes
        live = stage.fleet.live("campus")[0].name
        await page.goto(f"{stage.url}/#/drones/{live}")
        await act(page, f"Pause {live}")
        await shows(page, "paused by")
        await act(page, f"Resume {live}")
        assert live not in stage.fleet.notes.holds.drones

        # Of 8 cores for 1,000 s, jobs had 6 for half of that time.
        await page.goto(f"{stage.url}/#/drones/{drone.name}")
        await shows(page, "Utilisation38%")
        boxes = [await page.locator(f"rect.{kind}").bounding_box() for kind in ("idle", "succeeded", "failed")]
        shares = [box[side] / boxes[0][side] for box in boxes[1:] for side in ("width", "height")]
        assert shares == pytest.approx([500 / 940, 0.5, 500 / 940, 0.25], abs=0.03)

        await page.set_viewport_size({"width": 360, "height": 700})
        for view, own_text in {
            "": "Queue and supply",
            "sites": "Power, at most",
            f"drones/{drone.name}": "Jobs and gaps",
            "drones?show=failed": "1 drone",
            "jobs?state=ended&owner=ada": "exited with status",
        }.items():
            await page.goto(f"{stage.url}/#/{view}")
            await shows(page, own_text, MARKUP + LONG)
            assert await page.locator("main img, main script").count() == 0
            assert await page.evaluate("() => document.documentElement.scrollWidth") == 360, view

        body, light, dark = page.locator("body"), "rgb(245, 246, 248)", "rgb(14, 18, 24)"
        await expect(body).to_have_css("background-color", light)
        await page.emulate_media(color_scheme="dark")
        await expect(body).to_have_css("background-color", dark)
        await page.get_by_role("button", name="light and dark").click()
        await page.reload()
        await expect(body).to_have_css("background-color", light)

        await page.goto(await stage.link("ada"))
        await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["My jobs", "Sites"])
        too_wide = "It asks for 96 cores, and no shape has more than 32 cores.It asks for 192 GiB, and"
        for job, answer in ((unfit.removesuffix(".0"), too_wide), (others, "No job of yours")):
            await page.get_by_label("Job id").fill(job)
            await page.get_by_role("button", name="Why is it waiting?").click()
            await shows(page, answer)
            await visit(page, "My jobs")
        await shows(page, unfit)
        await expect(body).not_to_contain_text("boris")
        await stage.turn(stale="the collector is away")
        await visit(page, "Sites")
        await shows(page, "Paused by an admin", "Carbon now and forecast", "may be out of date")
        await expect(page.locator("main").get_by_role("button")).to_have_count(0)
        await expect(body).not_to_contain_text(re.compile(f"Budget|{LONG}"))


async def test_ten_thousand_drones_and_many_sites_are_paged_and_searched(tmp_path):
    async with Stage(tmp_path, PLAIN + many_sites(30).removeprefix("sites:\n")) as stage, opened(stage.url) as page:
        drones = [stage.launch("campus", 1000 + n, jobs=False) for n in range(10_000)]
        for n in range(150):
            stage.run(drones[0], KINDS[0], drones[0].joined_at + n, 1)
        stage.fleet.notes.sites["site-29"].error = "timed out"
        await stage.turn()
        await page.goto(await stage.link())
        await shows(page, "Drones10,000", "0 of 80,000 cores", "The 4 most spent of 30", "site-00 and 9 more")
        sites = page.get_by_role("region", name="Sites").locator("tbody th")
        await expect(sites).to_have_text([re.compile(name) for name in ("site-29", "campus", *["site-"] * 6)])
        await page.get_by_role("link", name="site-29", exact=True).click()
        await expect(page.locator("h2")).to_have_text(["site-29Unreachable", "Carbon now and forecast"])

        await visit(page, "Drones")
        await shows(page, "1 to 25 of 10,000 drones")
        await expect(page.locator(".timeline path.busy")).to_have_count(1)  # too many jobs to draw each
        await page.get_by_role("button", name="Next").click()
        await expect(page.locator("tbody th a")).to_have_text([drone.name for drone in drones[25:50]])
        await page.goto(f"{stage.url}/#/drones?page=400")
        await shows(page, "9,976 to 10,000", drones[-1].name)
        await expect(page.get_by_role("button", name="Next")).to_be_disabled()

        search = page.get_by_role("searchbox")
        await search.press_sequentially(f"serving {drones[7777].name[-10:].upper()}")
        await expect(page.locator("tbody th a")).to_have_text([drones[7777].name])
        await expect(search).to_be_focused()
        await search.fill("%")
        await shows(page, "No drone matches")
        async with stage.http.get("/metrics") as response:
            assert 'overlay_drones{site="campus",state="serving"} 10000.0' in await response.text()
