"""Photograph each view of the dashboard, wide and narrow."""

import asyncio
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from overlay.model.drone import Outcome
from overlay.model.sickness import SickNode
from overlay.web.history import Chronicle
from tests.web.browser import go, opened
from tests.web.stage import FEDERATION, KINDS, PLAIN, Stage, many_sites


def empty(stage):
    pass


def typical(stage):
    for site, live, ended in (("campus", 30, 0), ("national", 27, 0), ("nordic", 14, 6)):
        for _ in range(live):
            stage.launch(site, stage.random.uniform(2000, 13000))
        for _ in range(ended):
            stage.launch(site, age_s := stage.random.uniform(2500, 9000), lived_s=age_s * 0.7)
        stage.launch(site, 200)
    for site, drones in (("campus", 900), ("national", 1850), ("nordic", 2500)):
        for _ in range(drones):
            stage.launch(site, stage.random.uniform(86400, 24 * 86400), lived_s=14400, jobs=False)
    stage.launch("national", 1900, lived_s=350, joined_at=None, outcome=Outcome.FAILED, detail="NODE_FAIL on n0412")
    stage.fleet.notes.sick_nodes["national/n0412"] = SickNode(
        site="national",
        node="n0412",
        symptom="eats jobs",
        cause="6 jobs failed within seconds, and their like succeed elsewhere",
        since=stage.now - 1500,
        until=stage.now + 3600,
    )
    for kind, jobs, waited_s in ((KINDS[0], 420, 1500), (KINDS[3], 36, 800), (KINDS[2], 60, 200)):
        stage.submit(kind, jobs, waited_s)
    stage.submit(("dara", 96, 0), 2, fits=False)
    for ago_s in range(86400, 0, -300):
        peaks = ((68000, 1400), (37000, 900), (-500, 1000))
        busy, wanted = (
            sum(top * math.exp(-(((ago_s - at - lead_s) / wide_s) ** 2)) for at, top in peaks)
            for lead_s, wide_s in ((0, 7000), (4500, 4000))
        )
        busy = min(1500, 200 + busy) * stage.random.uniform(0.95, 1.05)
        cores = {"busy": busy, "idle": busy * 0.12, "pending": wanted * 0.15, "waiting": 20 + wanted * 1.2}
        stage.application.kept[Chronicle].add(stage.now - ago_s, stage.now - ago_s + 300, cores)


def huge(stage):
    sites = list(stage.setup.config.sites)
    for n in range(10_000):
        drone = stage.launch(sites[n % len(sites)], 300 + n * 1.3, jobs=n % 400 == 60)
        if drone.joined_at and n % 400 != 60 and n % 9:
            stage.run(drone, ("chen", 8, 3300), drone.joined_at + 5, 20_000)
    for n in range(40):
        stage.submit(KINDS[n % 5], 2500, 90 * n)
    for site in sites[3:9]:
        stage.fleet.notes.sites[site].error = "ssh: connect to login.example.org port 22: Connection timed out"


SCENES = {"empty": (empty, PLAIN), "typical": (typical, FEDERATION), "huge": (huge, many_sites(40))}


async def photograph(name, folder):
    fill, sites = SCENES[name]
    with TemporaryDirectory() as state:
        async with Stage(Path(state), sites) as stage, opened(stage.url) as page:
            fill(stage)
            await stage.turn()
            views = ["overview", "sites", "drones", "jobs?state=ended", "jobs?state=waiting"]
            views += [f"drones/{run.drone}" for run in stage.running[:1]]
            views += [f"jobs/{job.id}.0" for job, _ in stage.waiting[:1]]
            for owner, its in ((None, views), ("ada", ["jobs", "sites"])):
                await page.goto(await stage.link(owner))
                for view in its:
                    await go(page, f"{stage.url}/#/{view}")
                    title = view.replace("?state=", "-").replace("s/", "/").partition("/")[0]
                    for width in (390, 1360):
                        await page.set_viewport_size({"width": width, "height": 800})
                        file = folder / f"{name}-{owner or 'admin'}-{title}-{width}.png"
                        await page.screenshot(path=file, full_page=True)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("scenes", nargs=-1, type=click.Choice(list(SCENES)))
def main(folder, scenes):
    for scene in scenes or SCENES:
        asyncio.run(photograph(scene, folder))


if __name__ == "__main__":
    main()
