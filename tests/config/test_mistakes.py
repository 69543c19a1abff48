"""Every bad file gets its name, the line, a cause and a cure, with exit status 2."""

import os
import re

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.config.bounded import MOST_BYTES
from overlay.config.reader import MOST_PROBLEMS
from tests.config.files import KEY, TOKEN, VALID, changed, save


def refusal(path) -> str:
    result = CliRunner().invoke(main, ["check", "-c", str(path)], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr.replace(f"{path.parent}/", "")


def in_drone(line: str) -> str:
    return changed("idle_exit: 10s", line)


def in_site(line: str) -> str:
    return changed("limits: {cores: 32}", line)


def in_shape(line: str) -> str:
    return f"{VALID}        {line}\n"


def merge_bomb(leaf: str) -> str:
    levels = [f"&m{n + 1} {{<<: [{', '.join([f'*m{n}'] * 9)}]}}" for n in range(9)]
    return in_drone(f"condor_config: {{<<: [&m0 {leaf}, {', '.join(levels)}]}}")


CHAIN = "".join(f", &d{n + 1} [*d{n}]" for n in range(40))
RANGED = changed("cores: 4", "cores: {min: 4, max: 32}")
MISTAKES = {
    "typo": (changed("walltime", "waltime"), 19, 'unknown key "waltime". Did you mean "walltime"?'),
    "wrong level": (in_site("cores: 32"), 13, 'Move it under "limits:"'),
    "repeated key": (in_shape("cores: 8"), 21, "first given on line 17"),
    "missing key": (changed("        memory: 8GiB\n", ""), 16, '"memory" is missing'),
    "no unit": (changed("8GiB", "8"), 18, "Write 8MiB or 8GiB"),
    "wrong unit": (changed("1h", "1GB"), 19, "not a duration"),
    "minutes or hours": (changed("1h", "24:00"), 19, "could be hours or minutes"),
    "clock as count": (changed("cores: 4", "cores: 24:00:00"), 17, "not a count"),
    "NO as count": (changed("cores: 4", "cores: NO"), 17, '"NO" is not a count'),
    "octal": (changed("cores: 4", "cores: 010"), 17, "Remove the leading 0"),
    "too large a shape": (changed("cores: 4", "cores: 64"), 17, "more than the site's limit of 32"),
    "too many standing": (in_site("limits: {cores: 8}\n    min_drones: 3"), 14, "that takes 12 cores"),
    "no usable time": (in_drone("boot: 2h"), 19, "leaves no time for jobs"),
    "list for value": (changed("cores: 4", "cores: [4]"), 17, "expected one value"),
    "value for section": (in_site("limits: 32"), 13, 'expected "key: value"'),
    "no value": (changed("cores: 4", "cores:"), 17, "no value is given"),
    "empty budget": (changed(" {amount: 5000, per: month}", ""), 14, "the section is empty"),
    "empty ssh": (re.sub("ssh: .*", "ssh:", VALID), 12, "the section is empty"),
    "empty sites": (VALID.partition("  hpc")[0], 9, "the section is empty"),
    "empty groups": (in_site("groups:"), 13, "the list is empty"),
    "no shapes": (VALID.partition("shapes")[0] + "shapes: {}", 15, "there is no shape"),
    "empty file": ("# nothing\n", 1, "the file is empty"),
    "thousands comma": (changed("5000", "5,000"), 14, "quote text that holds a comma"),
    "no space": (in_site("limits: {cores:32}"), 13, "Put a space after each colon"),
    "groups in one": (in_site("groups: cms, atlas"), 13, "like [a, b]"),
    "tab": (changed("  idle", "\tidle"), 8, "Use spaces instead of tabs"),
    "no-break space": (changed("name: ", "# fine\xa0here\nname:\xa0"), 2, "U+00A0"),
    "endless version": (in_shape("os: a" + "9" * 5000), 21, "up to 64"),
    "two documents": (f"{VALID}---\n{VALID}", 21, "one document"),
    "open bracket": (in_site("limits: {cores: 32"), 14, "from line 13"),
    "tag": (changed("name: test", "name: !env NAME"), 1, "tags such as"),
    "python tag": (in_site("limits: !!python/object:dict {}"), 13, "tags such as"),
    "shell negation": (in_drone("setup: ! false"), 8, "quote text that starts with !"),
    "unknown alias": (in_site("limits: *big"), 13, "Define it with &name"),
    "recursive merge": (in_site("limits: &a {<<: *a}"), 13, "refer to itself"),
    "recursive list": (in_site("groups: &a [*a]"), 13, "refer to itself"),
    "repeated merge": (in_site("limits: {<<: {cores: 8}, <<: {cores: 9}}"), 13, 'repeated key "<<"'),
    "merge bomb": (merge_bomb("{A: b}"), 8, "Use fewer aliases"),
    "empty merge bomb": (merge_bomb("{}"), 8, "Use fewer aliases"),
    "text bomb": (in_drone(f"setup: [&a {'x' * 20_000}{', *a' * 1500}]"), 8, "Use fewer aliases"),
    "deep": (in_site("groups: " + "[" * 5000), 13, "nested more than 40 deep"),
    "deep by aliases": (in_drone(f"setup: [&d0 a{CHAIN}]"), 8, "40 deep once aliases are expanded"),
    "huge": (VALID + "#" * MOST_BYTES, 1, "larger than"),
    "long value": (changed("8GiB", "8 " * 5000), 18, 'memory: "..." is not a size'),
    "latin-1": (VALID.encode("latin-1"), 12, "Save the file as UTF-8"),
    "control character": (("# " + "é" * 99 + "\n" + in_shape("\x07")).encode("utf-16"), 22, "U+0007"),
    "escape too large": (in_drone(r'setup: "\UFFFFFFFF"'), 8, "out of range"),
    "surrogate": (in_drone(r'setup: "\ud800"'), 8, "half a character"),
    "backslash": (in_drone(r'setup: "grep \d"'), 8, "single quotes"),
    "missing file": (changed("drone.token", "nope"), 7, "cannot read nope: No such file"),
    "unknown home": (changed("drone.token", "~nobody-at-all/x"), 7, "cannot read"),
    "folder as file": (changed("drone.token", "ssh"), 7, "Name a plain file"),
    "NUL in path": (changed("drone.token", r'"a\0b"'), 7, "not a path"),
    "no token": (changed("drone.token", "ssh/known_hosts"), 7, "holds no token"),
    "no key": (changed("ssh/id_ed25519", "drone.token"), 12, "Name a private key"),
    "folder as state": (changed("state.db", "ssh"), 2, "Add a file name"),
    "variable": (in_drone("scratch_dir: /scratch/$USER"), 8, "not expanded"),
    "tilde": (in_site("command_dir: ~/bin"), 13, "not expanded"),
    "case twins": (in_drone("condor_config: {Start: a, START: b}"), 8, "ignores letter case"),
    "reserved attribute": (in_shape("attributes: {Memory: 1}"), 21, "sets this itself"),
    "escaped quote": (in_shape("attributes: {Dir: a\\}"), 21, "escaped quote"),
    "back end": (changed("slurm", "Slurm"), 11, 'Did you mean "slurm"?'),
    "period": (changed("month", "monthly"), 14, 'Did you mean "month"?'),
    "two units": (changed("5000", "5000, core_hours: 1"), 14, "either money or core-hours"),
    "no window": (changed(", per: month", ""), 14, "either renews or ends"),
    "backwards": (changed("per: month", "from: 2027-02-01, until: 2027-01-01"), 14, "correct the dates"),
    "money without price": (changed("0.01", "0"), 14, "no shape has a price"),
    "switch": (f"{VALID}policy: {{routing: maybe}}", 21, "Write true or false"),
    "energy price": (f"{VALID}policy: {{prices: {{energy: -1}}}}", 21, "out of range"),
    "no speed": (in_shape("speed: 0"), 21, "Give 0.001 to 1000"),
    "no speed at a site": (in_site("speed: 0"), 13, "Give 0.001 to 1000"),
    "energy without unit": (in_shape("fill_energy: 2"), 21, "Write 2Wh or 2kWh"),
    "power for energy": (in_shape("fill_energy: 2kW"), 21, "not an amount of energy"),
    "half a range": (changed("1h", "{min: 1h}"), 19, '"max" is missing'),
    "backward walltime": (changed("1h", "{min: 2h, max: 1h}"), 19, "Swap them"),
    "backward cores": (changed("cores: 4", "cores: {min: 8, max: 4}"), 17, "Swap them"),
    "range as list": (changed("cores: 4", "cores: [4, 8]"), 17, "like {min: ..., max: ...}"),
    "range with a dash": (changed("cores: 4", "cores: 4-8"), 17, "like {min: ..., max: ...}"),
    "walltimes with a dash": (changed("1h", "2h - 24h"), 19, "like {min: ..., max: ...}"),
    "too large a range": (RANGED.replace("max: 32", "max: 128"), 17, "node.cores: 128 cores are more"),
    "too short a range": (
        RANGED.replace("1h", "{min: 5m, max: 1h}").replace("idle_exit: 10s", "boot: 5m"),
        19,
        "node.walltime: 5m leaves no time",
    ),
    "option in a range": (f"{RANGED}        options: {{time: 5}}", 21, "shapes.node.options.time: overlay sets"),
    "long made name": (RANGED.replace("node", "n" * 30), 16, "Shorten it by 1"),
    "made name taken": (f"{RANGED}      Node-8: {{cores: 8, memory: 1GiB, walltime: 1h}}", 16, '"Node-8" has too'),
}


@pytest.mark.parametrize(("content", "line", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_line_with_place_cause_and_cure(tmp_path, content, line, words):
    message = refusal(save(tmp_path, content))
    assert re.fullmatch(rf"overlay\.yaml:{line}: .+\. [A-Z].+[.?]\n", message)
    assert words in message


def test_problems_come_together_in_the_order_of_the_file(tmp_path):
    path = save(tmp_path, changed("8GiB", "8").replace("10s", "10") + "colour: red\n")
    assert re.findall(r"yaml:(\d+):", refusal(path)) == ["8", "18", "21"]
    path = save(tmp_path, VALID + "".join(f"key{n}: 1\n" for n in range(100)))
    assert len(refusal(path).splitlines()) == MOST_PROBLEMS


@pytest.mark.parametrize(("name", "cause"), [("nope", "No such file or directory"), ("ssh", "Is a directory")])
def test_the_configuration_is_no_file(tmp_path, name, cause):
    save(tmp_path, VALID)
    assert refusal(tmp_path / name) == f"{name}: {cause}. Name the configuration with -c FILE.\n"


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "Name a plain file" in refusal(save(tmp_path, changed("drone.token", "pipe")))


LEAKS = {
    "state": changed("sqlite:///state.db", "postgresql://me:hunter2@db.example.org/overlay"),
    "state on two lines": changed("sqlite:///state.db", r'"postgresql://db.example.org/?password=hunter2\n"'),
    "url as file": changed("drone.token", "https://me:hunter2@example.org/token"),
    "url": in_drone("condor_tarball: {url: 'ftp://me:hunter2@example.org/c.tar'}"),
    "host": changed("login.example.org", "me:hunter2@login.example.org"),
    "collector": changed("cm.example.org", "me:hunter2@cm.example.org"),
    "password": changed("user: zoë", "password: hunter2, pass:hunter2"),
    "setup": in_drone(r'setup: "export KEY=hunter2\r"'),
    "token as file": changed("drone.token", TOKEN),
    "wrapped token": changed("drone.token", f"{TOKEN[:20]}\n    {TOKEN[20:]}"),
    "token as key": in_drone(f"{TOKEN}: 1"),
    "cut token": changed("10s", TOKEN[:40]),
    "token as configuration": TOKEN,
    "key as file": changed("ssh/id_ed25519", repr(KEY).replace("'", '"')),
    "key as size": changed("8GiB", repr(KEY).replace("'", '"')),
}


@pytest.mark.parametrize("content", LEAKS.values(), ids=LEAKS)
def test_no_secret_is_echoed(tmp_path, content):
    message = refusal(save(tmp_path, content))
    for secret in ("hunter2", TOKEN[22:38], TOKEN[-12:], KEY.splitlines()[2]):
        assert secret not in message
