"""Making one cluster of ordinary HTCondor jobs out of a command and its inputs."""

import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from overlay.client import inputs as names
from overlay.client.command import Command, filled, list_item, literal, quoted
from overlay.client.folder import STDERR, STDOUT, Folder, Manifest
from overlay.client.inputs import Name, base_name, is_url
from overlay.client.run import Run
from overlay.config import units
from overlay.model.errors import BadInput, Failure
from overlay.pool import tools
from overlay.pool.leeway import LONGEST_DELAY_S
from overlay.storage.patterns import is_remote

Duration = str | float | timedelta
SUBMIT_TIMEOUT_S = 900
SPARE_DISK_MB = 100
# The run finds its jobs and their files by these.
RESERVED = frozenset(
    {"executable", "arguments", "initialdir", "log", "output", "error", "transfer_input_files", "queue"}
    | {"+overlayrun", "my.overlayrun", "comma", "blank", "nothing", "files", "made", "stored", "words"}
    # A job that the schedd has yet to make could be neither told from a lost one nor cancelled.
    | {"max_idle", "materialize_max_idle", "max_materialize"}
)


def map(
    command: Name | Sequence[Name],
    inputs: Name | Iterable[Name],
    *,
    outputs: Name | Sequence[Name] = (),
    output_to: str | None = None,
    send: Name | Sequence[Name] = (),
    container: Name | None = None,
    token: Name | None = None,
    cores: int = 1,
    gpus: int = 0,
    memory: str = "1GiB",
    disk: str | None = None,
    runtime: Duration | None = None,
    max_delay: Duration | None = None,
    retries: int = 0,
    folder: Name | None = None,
    submit: Mapping[str, str] | None = None,
) -> Run:
    """Submit one job for each input, and return at once.

    command: such as "./analyse {input} {stem}.json". No shell reads it. A program with a relative path is sent along.
    inputs: a pattern such as "images/*.fits" or "root://host//images/*.fits", or a list of files and URLs.
    outputs: the files that each job must make. By default, whatever it makes comes back.
    output_to: a URL under which the outputs are stored, as INDEX/NAME, instead of coming back.
    send: further files that every job gets, such as the script in "python analyse.py {input}".
    token: the file with your bearer token for root:// URLs, which goes with each job. Default: $BEARER_TOKEN_FILE.
    runtime, max_delay: the longest that a job takes, and for how long it may wait for cleaner or cheaper power.
    retries: how often a job that fails is run again.
    folder: a new folder for the run's files, by which `attach` finds it again.
    submit: further commands of a submit file, as they would stand there.
    """
    parsed, found = Command(command), names.expand(inputs, token)
    shared = [names.checked(name) for name in names.listed("send", send)]
    wanted = names.listed("outputs", outputs)
    if odd := [name for name in wanted if "*" in name or not base_name(name)]:
        raise BadInput(f"outputs: {odd[0]!r} names no one file. Name each, or leave outputs out to get all.")
    if output_to is not None and not (is_url(output_to) and wanted):
        raise BadInput('output_to takes a URL such as "root://host//results", and needs the names in outputs.')
    if token is None and any(is_remote(name) for name in (*found, *shared, output_to or "")):
        token = os.environ.get("BEARER_TOKEN_FILE")
    shared += [bearer := names.checked(os.fspath(token))] if token else []
    program, prefix, sent = _program(parsed.program)
    _refuse_equal_names(found, [*shared, *sent])
    serial = secrets.token_hex(4)
    home = Folder(Path(folder or f"overlay-runs/{time.strftime('%Y%m%d-%H%M%S')}-{serial}").expanduser().absolute())
    lines = {
        "comma": ",",
        "blank": "$(nothing) $(nothing)",
        **program,
        "arguments": '"$(words)"',
        "initialdir": f"{list_item(str(home.path))}/results/$(Process)",
        "log": f"{literal(str(home.path))}/{home.events.name}",
        "output": STDOUT,
        "error": STDERR,
        "ulog_execute_attrs": "OverlayDrone",
        "should_transfer_files": "YES",
        "transfer_input_files": "$(files)",
        "request_cpus": _count("cores", cores, 1),
        "request_memory": f"{_read('memory', memory, units.size)}MB",
        "request_disk": f"{_read('disk', disk, units.size) if disk else _disk_mb(found, shared)}MB",
        "batch_name": literal(home.path.name),
        "max_retries": _count("retries", retries, 0),
        "+OverlayRun": f'"{serial}"',
    }
    if wanted:
        # A job that fails would otherwise be held for its missing outputs, and its exit code be lost.
        lines |= {"transfer_output_files": "$(made)", "when_to_transfer_output": "ON_SUCCESS", "success_exit_code": "0"}
        # HTCondor 23.9 then brings back nothing of it, not even these two.
        lines |= {"stream_output": "true", "stream_error": "true"}
    if output_to:
        lines["transfer_output_remaps"] = '"$(stored)"'
    if container:
        lines["container_image"] = list_item(_image(os.fspath(container), submit or {}))
    if token:
        lines["scitokens_file"] = literal(bearer)
    if gpus:
        lines["request_gpus"] = _count("gpus", gpus, 0)
    if runtime is not None:
        lines["+MaxRuntime"] = _seconds("runtime", runtime, units.duration)
    if max_delay is not None:
        lines["+OverlayMaxDelay"] = _seconds("max_delay", max_delay, units.delay)
        if int(lines["+OverlayMaxDelay"]) > LONGEST_DELAY_S:
            raise BadInput("max_delay: no job may allow more than 30d.")
    lines |= _further(submit or {})
    manifest = Manifest(serial=serial, inputs=found, outputs=wanted, output_to=output_to)
    with home.made():
        everyones = [_carried(name, home.path / "inputs" / f"all-{n}") for n, name in enumerate(shared)]
        rows = [_row(home, manifest, index, parsed, prefix, everyones) for index in range(len(found))]
        text = "".join(f"{key} = {value}\n" for key, value in lines.items())
        home.description.write_text(f"{text}queue files,made,stored,words from (\n{''.join(rows)})\n", "utf-8")
        home.save(manifest)
    try:
        tools.call("condor_submit", "-terse", home.description.name, cwd=home.path, timeout_s=SUBMIT_TIMEOUT_S)
    except tools.Silent as error:
        raise Failure(f"{error} The jobs may have arrived: see client.attach({str(home.path)!r}).") from None
    except Failure as error:
        shutil.rmtree(home.path)
        if isinstance(error, tools.Refused) and _schedd_answers():
            raise BadInput(f"condor_submit refused the jobs: {error.said}") from None
        raise
    return Run(home.path)


def _schedd_answers() -> bool:
    try:
        tools.call("condor_q", "-limit", "1", "-af", "ClusterId")
    except Failure:
        return False
    return True


def _image(name: str, further: Mapping[str, str]) -> str:
    if is_url(name) or name.startswith("/cvmfs/") or "transfer_container" in (key.lower() for key in further):
        return name
    try:
        return names.checked(name)
    except BadInput as error:
        raise BadInput(f"container: {error} An image in a registry begins with docker://.") from None


def _row(home: Folder, manifest: Manifest, index: int, command: Command, prefix: list[str], shared: list[str]) -> str:
    source = manifest.inputs[index]
    name = base_name(source)
    literal(source)
    home.results(index).mkdir()
    made = [filled(output, name, index) for output in manifest.outputs]
    if len({base_name(output) for output in made}) < len(made):
        raise BadInput(f"The outputs {made} would come back under one name. Name them apart.")
    stored = zip(made, manifest.stored(index), strict=True) if manifest.output_to else ()
    cells = (
        ",".join([_carried(source, home.path / "inputs" / str(index)), *shared]),
        ",".join(list_item(output) for output in made) or "-",
        ";".join("=".join(list_item(end, ';="\\') for end in (base_name(a), b)) for a, b in stored) or "-",
    )
    # A row is split at commas and blanks, but for its last cell.
    safe = (cell.replace(",", "$(comma)").replace(" ", "$(blank)") for cell in cells)
    return f"{' '.join(safe)} {quoted([*prefix, *command.arguments(name, index)])}\n"


def _carried(name: str, links: Path) -> str:
    """HTCondor's lists have no quoting, so a file with an awkward name travels as the content of a folder."""
    if is_url(name) or re.fullmatch(r"[\w./+-]+", name) or Path(name).is_dir():
        return list_item(name)
    literal(base_name(name))
    links.mkdir(parents=True)
    (links / base_name(name)).symlink_to(name)
    return f"../../inputs/{links.name}/"


def _program(word: str) -> tuple[dict[str, str], list[str], list[str]]:
    """Its submit commands, the words that go before the arguments, and the file that is sent."""
    if "/" in word and not word.startswith("/"):
        # Or else condor_submit takes an absolute path to be inside the container.
        return {"executable": list_item(path := names.checked(word)), "transfer_executable": "true"}, [], [path]
    if "/" in word:
        return {"executable": list_item(word), "transfer_executable": "false"}, [], []
    if "=" in word or word.startswith("-"):
        raise BadInput(f'{word!r} is no program. Set variables with submit={{"environment": "NAME=VALUE"}}.')
    return {"executable": "/usr/bin/env", "transfer_executable": "false"}, [word], []


def _refuse_equal_names(inputs: Sequence[str], shared: Sequence[str]) -> None:
    taken = {STDOUT: f"the job's {STDOUT}", STDERR: f"the job's {STDERR}"}
    for at, name in enumerate((*shared, *inputs)):
        if (other := taken.get(base_name(name), name)) != name:
            raise BadInput(f"{name!r} and {other!r} would have the same name in a job's folder. Rename one.")
        if at < len(shared):
            taken[base_name(name)] = name


def _disk_mb(inputs: Sequence[str], shared: Sequence[str]) -> int:
    """The same for all, or else the negotiator would match each job apart."""

    def size(name: str) -> int:
        if is_url(name):
            return 0
        path = Path(name)
        return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())

    largest = max(size(name) for name in inputs)
    return SPARE_DISK_MB + math.ceil((2 * largest + sum(size(name) for name in shared)) / 2**20)


def _further(given: Mapping[str, str]) -> dict[str, str]:
    for key, value in given.items():
        if key.lower() in RESERVED or not re.fullmatch(r"\+?[A-Za-z_][\w.]*", key):
            raise BadInput(f"submit: {key!r} is no command that can be set here. Use the arguments of map.")
        if not str(value).isprintable() or str(value).rstrip().endswith("\\"):
            raise BadInput(f"submit: the value of {key} must be one line.")
    return dict(given)


def _read(what: str, given: object, parse: Callable[[str], int]) -> int:
    try:
        return parse(str(given).strip())
    except ValueError as error:
        raise BadInput(f"{what}: {error}.") from None


def _count(what: str, given: int, least: int) -> str:
    return str(_read(what, given, units.positive if least else units.count))


def _seconds(what: str, given: Duration, parse: Callable[[str], int]) -> str:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    return str(_read(what, seconds if isinstance(seconds, str) else f"{seconds:.0f}s", parse))
