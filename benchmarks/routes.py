"""What it costs to read a long queue, and to write routes and reasons on all of it."""

import asyncio
import time

import click
import yaml

from overlay.lab.lab import Lab
from overlay.model.plan import Route
from overlay.pool.client import Pool
from overlay.pool.messages import Interest, Steer
from overlay.pool.offer import offer
from overlay.setup import Setup, load_setup

USERS = 10


async def measure(lab: Lab, setup: Setup) -> None:
    offers = {key: offer(design, {}) for key, design in setup.designs.items()}
    interest = Interest(instance=setup.config.name, offers=offers, default_runtime_s=600)
    async with Pool(setup.config.pool) as pool:
        for what in ("the first look", "a later look"):
            began = time.monotonic()
            view = await pool.observe(interest)
            print(f"{what}: {time.monotonic() - began:.2f} s, {len(view.jobs)} classes")
        routes = tuple(
            Route(job_class=job.id, runtime_s=60 * (1 + n % USERS), sites=("hpc",), reason="")
            for n, job in enumerate(view.jobs)
        )
        reasons = {job.id: "hpc is full" for job in view.jobs}
        for what, steer, undone in (
            ("routing all", Steer(routes, (), ()), "isUndefined(OverlaySites)"),
            ("no change", Steer(routes, (), ()), "false"),
            ("giving all a reason", Steer(routes, (), (), reasons=reasons), "isUndefined(OverlayReason)"),
            ("no change in either", Steer(routes, (), (), reasons=reasons), "false"),
            ("withdrawing all", Steer((), (), ()), "OverlayRouteExpires > 0"),
        ):
            cycles_s: list[float] = []
            while not cycles_s or lab.run("condor_q", "-constraint", undone, "-limit", "1", "-af", "ProcId"):
                began = time.monotonic()
                if problems := await pool.steer(steer):
                    raise click.ClickException(problems[0])
                cycles_s.append(time.monotonic() - began)
            print(f"{what}: {sum(cycles_s):.2f} s in {len(cycles_s)} cycles")
        began = time.monotonic()
        async with Pool(setup.config.pool) as restarted:
            await restarted.observe(interest)
        print(f"the first look at routed jobs: {time.monotonic() - began:.2f} s")


@click.command(help=__doc__)
@click.option("--jobs", default=100_000, show_default=True)
def main(jobs: int) -> None:
    with Lab(extra_condor_config="MAX_JOBS_PER_OWNER = 10000000\nMAX_JOBS_PER_SUBMISSION = 1000000") as lab:
        for user in range(USERS):
            lines = f"executable = /bin/sleep\narguments = $(Process)\naccounting_group_user = user{user}"
            lab.submit(f"{lines}\nqueue {jobs // USERS}")
        (path := lab.dir / "overlay.yaml").write_text(yaml.safe_dump(lab.config()))
        asyncio.run(measure(lab, load_setup(path)))


if __name__ == "__main__":
    main()
