"""The commands that ask the running daemon, over its Unix socket."""

from pathlib import Path
from typing import Any

import click

from overlay.cli.completion import drones, names, sites
from overlay.cli.options import DURATION, config_option, json_option
from overlay.model.errors import BadInput, Failure
from overlay.model.wording import moment

subjects_argument = click.argument(
    "subjects", metavar="SITE_OR_DRONE...", nargs=-1, required=True, shell_complete=names(sites, drones)
)
reason_option = click.option("--reason", default="", help="Shown in `status` and the log. Researchers may see it.")


@click.command()
@config_option
@subjects_argument
@reason_option
@json_option
def pause(path: Path, subjects: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Give a site no new drone, or a drone no new job, until it is resumed. What runs goes on."""
    _order(path, "pause", subjects, {"reason": reason}, as_json)


@click.command()
@config_option
@subjects_argument
@json_option
def resume(path: Path, subjects: tuple[str, ...], as_json: bool) -> None:
    """Undo the pause of a drone, or the pause or drain of a site."""
    _order(path, "resume", subjects, {}, as_json)


@click.command()
@config_option
@subjects_argument
@reason_option
@json_option
def drain(path: Path, subjects: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Have a drone, or all of a site's, leave when their jobs have ended. A site then stays paused."""
    _order(path, "drain", subjects, {"reason": reason}, as_json)


@click.command()
@config_option
@click.option("--owner", metavar="NAME", help="For this account, which sees only its own jobs.")
@click.option("--admin", is_flag=True, help="For an admin, who sees and steers everything.")
@click.option("--for", "for_s", type=DURATION, default="12h", show_default=True, help="How long it holds, up to 366d.")
@click.option("--link", is_flag=True, help="Print a link that opens the dashboard with it.")
@click.option("--revoke-all", is_flag=True, help="Instead, revoke every token and link made so far.")
@json_option
def token(
    path: Path, owner: str | None, admin: bool, for_s: float, link: bool, revoke_all: bool, as_json: bool
) -> None:
    """Print a token for the API, or a link to the dashboard."""
    import re

    from overlay.cli.tables import print_json
    from overlay.config.web import OWNER
    from overlay.setup import load_setup
    from overlay.web.remote import ask

    if revoke_all == bool(owner or admin):
        raise click.UsageError("Give --owner NAME or --admin. Or give --revoke-all alone: it cannot pick tokens.")
    if owner is not None and not re.fullmatch(OWNER, owner, re.ASCII):
        raise click.BadParameter("give the account's name as condor_q shows it, without @domain.", param_hint="--owner")
    if not 1 <= for_s <= 366 * 86400:
        raise click.BadParameter("give a time from 1s to 366d.", param_hint="--for")
    query = {"admin": str(admin).lower(), "for_s": int(for_s), **({"owner": owner} if owner else {})}
    setup = load_setup(path, credentials=False)
    answer = ask(setup, "DELETE", "tokens") if revoke_all else ask(setup, "POST", "tokens", query=query)
    if as_json:
        print_json(answer)
    elif revoke_all:
        click.echo(answer["message"])
    else:
        click.echo(answer["link" if link else "token"])
        click.echo(f"It holds until {moment(answer['expires_at'])}. Treat it as a password.", err=True)


def _order(path: Path, verb: str, subjects: tuple[str, ...], query: dict[str, str], as_json: bool) -> None:
    """A drone may end while a list of them is typed, which must not spare the others."""
    from overlay.cli.tables import print_json
    from overlay.setup import load_setup
    from overlay.web.remote import ask

    setup, done = load_setup(path, credentials=False), dict[str, Any]()
    errors: list[BadInput | Failure] = []
    for name in map(str.strip, subjects):
        try:
            # A site's name has no dot, and a drone's has three.
            done[name] = ask(setup, "POST", "drones" if "." in name else "sites", name, verb, query=query)
        except (BadInput, Failure) as error:
            errors.append(error)
    if as_json:
        print_json(done)
    for answer in () if as_json else done.values():
        click.echo(answer["message"])
    if errors:
        raise type(errors[0])("\n".join(dict.fromkeys(map(str, errors))))
