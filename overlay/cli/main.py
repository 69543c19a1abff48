"""The `overlay` command. Each subcommand imports what it needs, so that `--help` stays quick."""

import logging
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from overlay.cli.accounts import migrate, report
from overlay.cli.admin import drain, pause, resume, token
from overlay.cli.bench import bench, compare
from overlay.cli.completion import completion, drones, names, nodes
from overlay.cli.forecast import forecast
from overlay.cli.importing import importing
from overlay.cli.init import init
from overlay.cli.learn import learn
from overlay.cli.model import model
from overlay.cli.nodes import clear, print_node
from overlay.cli.options import DURATION, config_option, json_option
from overlay.cli.probe import probe
from overlay.cli.researcher import admins_setup, estimate, instance_option
from overlay.cli.simulate import simulate
from overlay.cli.solvers import solvers
from overlay.cli.submit import submit
from overlay.cli.tune import tune
from overlay.model.errors import BadInput, Failure


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, Failure) as error:
            if ctx.meta.get("logs_errors"):
                logging.getLogger("overlay").error("%s", error)
            else:
                click.echo(error, err=True)
            ctx.exit(2 if isinstance(error, BadInput) else 1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="overlay")
def main() -> None:
    """Lend an HTCondor pool other people's machines."""
    # Raised when asyncssh is imported, about key types that nobody chose.
    warnings.filterwarnings("ignore", module=r"asyncssh\.")


bench.add_command(solvers)
bench.add_command(learn)
main.add_command(tune)
for command in (init, probe, estimate, simulate, bench, compare, model, forecast, importing, report, migrate, submit):
    main.add_command(command)
for command in (pause, resume, drain, clear, completion, token):
    main.add_command(command)


@main.command()
def demo() -> None:
    """Start a real pool and Slurm on this machine, run jobs through the daemon, and clean up."""
    from overlay.cli.demo import show_demo

    show_demo()


@main.command()
@config_option
@click.option("--connect", is_flag=True, help="Also try the pool's rights and each site, launching nothing.")
@json_option
def check(path: Path, connect: bool, as_json: bool) -> None:
    """Validate the configuration."""
    import asyncio

    from overlay.cli.printing import print_check
    from overlay.daemon.rehearsal import rehearse
    from overlay.setup import load_setup

    setup = load_setup(path)
    rights = asyncio.run(rehearse(setup)) if connect else []
    if connect and setup.config.web:
        from overlay.web.issuers import rehearse_issuers

        rights += asyncio.run(rehearse_issuers(setup.config.web))
    print_check(setup, rights, as_json)
    sys.exit(1 if any(right.problem for right in rights) else 0)


@main.command()
@config_option
@click.option(
    "--record", type=click.Path(path_type=Path), metavar="FILE", help="Append snapshots here, to replay later."
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"], False), default="text", help="json: one object on each line."
)
@click.option(
    "--dry-run", is_flag=True, help="Only log what it would do. Changes nothing, so it may run beside another."
)
def run(path: Path, record: Path | None, log_format: str, dry_run: bool) -> None:
    """Run the daemon. SIGHUP reloads; SIGTERM stops it and leaves the drones running."""
    import asyncio
    import faulthandler
    import signal

    # systemd's watchdog ends a daemon that hangs with SIGABRT, and the log then shows where it hung.
    faulthandler.enable(sys.__stderr__ or 2)
    # Until the daemon listens for it, a reload must not be fatal. It is about to read the file anyway.
    signal.signal(signal.SIGHUP, lambda *_: None)
    from overlay.daemon import logs
    from overlay.setup import load_setup

    click.get_current_context().meta["logs_errors"] = logs.set_up(log_format)
    if dry_run:
        from overlay.daemon.dry_run import dry_run as serve
    else:
        from overlay.web.server import serve
    asyncio.run(serve(load_setup(path, credentials=not dry_run), record))


@main.command()
@config_option
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C. Into a pipe, print each change.")
@click.option("--every", "every_s", type=DURATION, help="With --watch: how often to look. Default: 2s.")
@json_option
def status(path: Path, watch: bool, every_s: float | None, as_json: bool) -> None:
    """Show the sites, and the drones that have not ended."""
    import asyncio

    from overlay.cli.printing import print_status
    from overlay.cli.tables import print_json
    from overlay.daemon import queries
    from overlay.setup import load_setup

    if every_s is not None and not (watch and every_s):
        raise click.BadParameter("it goes with --watch, and is 1s or more.", param_hint="--every")
    if watch:
        from overlay.cli.watch import watch_status

        watch_status(path, every_s or 2, as_json=as_json)
    else:
        (print_json if as_json else print_status)(asyncio.run(queries.status(load_setup(path, credentials=False))))


@main.command()
@config_option
@click.option("--json", is_flag=True, expose_value=False, help="A snapshot is always JSON.")
def snapshot(path: Path) -> None:
    """Print all that a policy would be told now, as JSON."""
    import asyncio

    from overlay.cli.tables import print_json
    from overlay.daemon import queries
    from overlay.setup import load_setup

    print_json(asyncio.run(queries.snapshot(load_setup(path))))


@main.command()
@config_option
@click.option("--snapshot", "saved", type=click.File("rb"), metavar="FILE", help="A saved snapshot, not the live one.")
@json_option
def plan(path: Path, saved: Any, as_json: bool) -> None:
    """Show what the configured policy would do, and why. Changes nothing."""
    import asyncio

    from msgspec.structs import replace

    from overlay.cli.printing import print_plan
    from overlay.cli.tables import print_json
    from overlay.daemon import queries
    from overlay.model.snapshot import read_snapshot
    from overlay.policy.decide import decide
    from overlay.setup import load_setup

    setup = load_setup(path, credentials=saved is None)
    taken = replace(read_snapshot(saved), policy=setup.policy) if saved else asyncio.run(queries.snapshot(setup))
    if as_json:
        print_json(decide(taken))
    else:
        print_plan(decide(taken), taken)


@main.command()
@config_option
@click.argument("subject", metavar="JOB_DRONE_OR_NODE", shell_complete=names(drones, nodes))
@instance_option
@json_option
def explain(path: Path, subject: str, instance: str | None, as_json: bool) -> None:
    """Say why a job (12, 12.3 or SCHEDD#12.3) waits or ran where it did, or tell of a drone or a SITE/NODE.

    For a job it needs no configuration.
    """
    import asyncio

    from overlay.cli.printing import print_jobs, print_story
    from overlay.cli.tables import print_json
    from overlay.client import explain, sources
    from overlay.daemon import queries

    if job := re.fullmatch(r"(?:([^#]+)#)?([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:#[0-9]+)?", subject):
        which = job[1], int(job[2]), int(job[3]) if job[3] else None
        if setup := admins_setup(path):
            if not (jobs := asyncio.run(queries.explain_jobs(setup, *which))):
                raise Failure(f"No schedd has job {subject} in its queue or its history.")
        elif not (jobs := explain.explain_jobs(sources.of_researcher(instance), *which)):
            raise Failure(f"The schedd has no job {subject} in its queue or its history. Name another as SCHEDD#ID.")
        (print_json if as_json else print_jobs)(jobs)
    elif not (setup := admins_setup(path, credentials=False)):
        raise BadInput(f"{subject!r} is no job id like 12.3. For a drone's story, name the configuration with -c.")
    elif "/" in subject:
        if (node := queries.sick_node(setup, subject.strip())) is None:
            raise Failure(f"Node {subject!r} has not been found sick. `overlay status` lists those that are.")
        (print_json if as_json else print_node)(node)
    elif story := queries.story(setup, subject):
        (print_json if as_json else print_story)(story)
    else:
        raise Failure(f"No drone is called {subject!r}. Give a name from `overlay status`, or a job id like 12.3.")
