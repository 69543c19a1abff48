"""The questions of `overlay init`. Each answer is checked as the configuration would check it."""

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import click

from overlay.cli.first_config import Answers, describe, first_config
from overlay.config import values
from overlay.config.reader import suggest
from overlay.config.ssh import SshConfig
from overlay.config.token import read_tokens
from overlay.model.errors import BadInput, Failure
from overlay.setup import load_setup
from overlay.sites.backend import SiteError
from overlay.sites.discovery import Caps, Cluster, Partition, discover, least
from overlay.sites.shell import LocalShell, Shell
from overlay.sites.ssh import SshShell, ssh_problems
from overlay.sites.ssh_account import FOLDER

USUAL_LIMIT = 256
TIMEOUT_S = 60


class _Interview:
    def __init__(self, flags: Mapping[str, Any], silent: bool) -> None:
        self._flags, self._silent = flags, silent

    def ask(self, key: str, question: str | None, kind: Any, default: str | None = "") -> Any:
        """`kind` is a type of config/values.py, or a function. With a default of "", the answer may be empty."""
        check: Callable[[str], Any] = _check(kind) if get_args(kind) else kind
        flag, text = f"--{key.replace('_', '-')}", self._flags[key]
        asking = text is None and question and not self._silent
        while True:
            if asking:
                text = click.prompt(str(question), default=default, show_default=bool(default), err=True)
            if (text := (text or "").strip() or default) is None and not asking:
                raise BadInput(f"{flag} has no default. Give it.")
            try:
                return check(text or "") if text != "" else ""
            except ValueError as error:
                if not asking:
                    raise BadInput(f"{flag}: {error}.") from None
                click.echo(f"Try again: {error}.", err=True)


def write_first_config(path: Path, flags: Mapping[str, Any], silent: bool) -> None:
    if os.path.lexists(path):
        raise BadInput(f"{path} exists, and stays as it is. Name a new file with -c.")
    if not os.access(path.absolute().parent, os.W_OK):
        raise BadInput(f"Cannot write in {path.absolute().parent}. Make that folder, or name another file with -c.")
    text = first_config(answers := _answers(_Interview(flags, silent), _settings(flags["condor_config"])))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Name another file with -c.") from None
    click.echo(f"Wrote {path}.")
    load_setup(path)
    option = f"-c {shlex.quote(str(path))}"
    click.echo(f"Next:\n  overlay check --connect {option}\n  overlay probe {answers.site} {option}")
    click.echo(f"  overlay run {option}")


def _answers(interview: _Interview, settings: dict[str, str]) -> Answers:
    ask = interview.ask
    name = ask("name", "A name for this instance", values.Name, "overlay")
    collector = ask("collector", "The pool's collector, as the workers reach it", values.Collectors, None)
    pool_token = ask("pool_token", "The file with the daemon's token (empty: this machine's HTCondor settings)", _token)
    drone_token = ask("drone_token", "The file with the drones' token", _token)
    site = ask("site", "A name for the site", values.Name, "hpc")
    backend = ask("backend", "Its batch system, slurm or pbs", _backend, "slurm")
    host = ask("host", "Its login node (empty: this machine)", values.Host)
    login = {
        "host": host,
        "port": ask("port", None, values.Port),
        "user": ask("user", host and "The account there (empty: as here)", values.Line),
        "key_file": ask("key_file", host and "The file with its SSH key (empty: the usual ones)", _file),
        "known_hosts": ask("known_hosts", None, _file),
    }
    ssh = {key: value for key, value in login.items() if value}
    if ssh and not host:
        raise BadInput(f"--{next(iter(ssh)).replace('_', '-')} is for SSH. Give --host too.")
    command_dir = ask("command_dir", None, values.Folder) or None
    cluster = asyncio.run(_read_site(backend, ssh, command_dir))
    click.echo("\n  ".join(["The site offers:", *map(describe, cluster.partitions)]), err=True)
    by_name = {partition.name: partition for partition in cluster.partitions}
    usual = max(cluster.partitions, key=lambda partition: (partition.default, not partition.gpus, partition.nodes))
    chosen: list[Partition] = ask("partitions", "Which to use", lambda text: _some(text, by_name), usual.name)
    known = f" ({', '.join(cluster.accounts)})" if cluster.accounts else ""
    only = next(iter(cluster.accounts)) if len(cluster.accounts) == 1 else ""
    account = ask("account", f"The project to charge{known}, if any", values.Line, only)
    caps = cluster.accounts.get(account, Caps())
    there = sum(partition.nodes * partition.cores for partition in chosen)
    widest = max(partition.cores if partition.exclusive else 1 for partition in chosen)
    most = max(widest, least(USUAL_LIMIT, there, caps.cores, *(partition.caps.cores for partition in chosen)) or 1)
    return Answers(
        name=name,
        collector=collector,
        pool_token=str(pool_token),
        drone_token=str(drone_token),
        site=site,
        backend=backend,
        ssh=ssh,
        command_dir=command_dir,
        account=account,
        caps=caps,
        chosen=chosen,
        others=[partition for partition in cluster.partitions if partition not in chosen],
        cores=ask("cores", "The most cores to hold at once", lambda text: _cores(text, widest), str(most)),
        condor_dir=ask("condor_dir", "HTCondor's folder on the workers (empty: on their PATH)", values.Folder),
        condor_config=settings,
    )


async def _read_site(backend: str, ssh: dict[str, Any], command_dir: str | None) -> Cluster:
    shell: Shell = LocalShell(TIMEOUT_S)
    state_dir = Path.home() / ".local/state/overlay"
    if ssh:
        for keys, message in ssh_problems(config := SshConfig(**ssh)):
            raise BadInput(f"--{keys[-1].replace('_', '-')}: {message}.")
        shell = SshShell(config, TIMEOUT_S, state_dir)
    place = ssh.get("host", "this machine")
    try:
        cluster = await discover(backend, shell, command_dir)
    except SiteError as error:
        # There is no daemon yet to reload.
        cause = str(error).rstrip(".").replace("on a reload", f"once {state_dir / FOLDER} is removed")
        raise Failure(f"{place}: {cause}. Nothing was written.") from None
    finally:
        await shell.close()
    if not cluster.partitions:
        raise Failure(f"{place} shows no partition or queue that is open to this account. Nothing was written.")
    return cluster


def _check(kind: Any) -> Any:
    return get_args(kind)[1]


def _file(text: str) -> Path:
    path = Path(os.path.expanduser(_check(values.Line)(text))).absolute()  # noqa: PTH111 (Path's can raise)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 (likewise)
        raise ValueError(f"{path} is no file that can be read")
    return path


def _token(text: str) -> Path:
    read_tokens(path := _file(text))
    return path


def _backend(text: str) -> str:
    if text.lower() not in ("slurm", "pbs"):
        raise ValueError("only slurm and pbs can be asked. For another, start from its file in site-configs/")
    return text.lower()


def _some(text: str, partitions: Mapping[str, Partition]) -> list[Partition]:
    names = dict.fromkeys(text.replace(",", " ").split() or [text])
    for name in (name for name in names if name not in partitions):
        raise ValueError(f"{name!r} is not open to this account. {suggest(name, partitions).rstrip('.')}")
    return [partitions[name] for name in names]


def _cores(text: str, widest: int) -> int:
    if (cores := int(_check(values.Positive)(text))) < widest:
        raise ValueError(f"the site gives only whole nodes. Allow at least {widest} cores")
    return cores


def _settings(pairs: tuple[str, ...]) -> dict[str, str]:
    try:
        split = [pair.split("=", 1) for pair in pairs]
        return {_check(values.Knob)(key.strip()): _check(values.Line)(text.strip()) for key, text in split}
    except ValueError:
        raise BadInput("--condor-config: not a setting. Write it like NETWORK_INTERFACE=10.0.0.1.") from None
