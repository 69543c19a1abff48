"""Command lines, checked without being run."""

import importlib
import re
import shlex
import subprocess
import tomllib
from functools import cache
from unittest.mock import patch

import click

from overlay.cli.main import main
from tests.docs.pages import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OURS = ("overlay", "make", "python", "python3", "pytest", "pip")
CONDOR = ("condor_history", "condor_q", "condor_rm", "condor_status", "condor_submit", "condor_submit_dag")
# Of these, only the syntax of the line is checked, and the files that it takes from the clone.
OTHERS = """
$EDITOR . ./fit cat cd chown cobald condor_drain cp createdb createuser curl echo git grep head install journalctl jq ln
loginctl mv pg_dump pg_restore rm sacct scancel sed snakemake sqlite3 squeue ssh systemctl umask useradd
"""
KEYWORDS = ("if", "then", "else", "fi", "do", "done", "exec", "eval", "{", "}")
IN_THE_CLONE = re.compile(r"(benchmarks|docs|drones|examples|monitoring|overlay|site-configs|systemd|tests)/[\w./-]*")
SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
VARIABLE = re.compile(r"\w+=")


def lines_of(block):
    """Those of a `console` block follow a prompt."""
    lines = block.text.replace("\\\n", " ").splitlines()
    if block.tag == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return [code for line in lines if (code := re.sub(r"(^|\s)#.*", "", line).strip())]


def commands_in(line):
    """The words of each, without redirections, variables and `sudo`."""
    line = "; ".join([SUBSTITUTION.sub("", line), *SUBSTITUTION.findall(line)])
    lexer = shlex.shlex(re.sub(r"^\w+\(\)", "", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters, commands = True, "", [[]]
    for word in lexer:
        if word in (";", "&&", "||", "|", "&", "(", ")", ");"):
            commands.append([])
        elif word in (">", ">>", "<"):
            next(lexer)
        elif commands[-1] or not (word in KEYWORDS or VARIABLE.match(word)):
            commands[-1].append(word)
    commands = [words[3 if words[1:2] == ["-u"] else 1 :] if words[:1] == ["sudo"] else words for words in commands]
    return [words for words in commands if words]


def program_of(words):
    return words[0].rpartition("bin/")[2]


def check_shell(block):
    lines = lines_of(block)
    assert lines, "it holds no command"
    done = subprocess.run(["bash", "-n"], input="\n".join(lines), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    functions = re.findall(r"(?m)^(\w+)\(\)", block.text)
    for words in (words for line in lines for words in commands_in(line)):
        known = (*OURS, *CONDOR, *OTHERS.split(), *functions)
        assert program_of(words) in known, f"{words[0]} is unknown to tests/docs/commands.py"
        _check(words, whole=True)
    _check_names(" ".join(lines))


def check_span(text):
    """In a sentence, a command may lack arguments, and have `[--options]` and PLACEHOLDERS."""
    if re.match(rf'(eval "\$\(|\w+=\S+ )?(\S*bin/)?({"|".join(OURS)}) ', text):
        for words in commands_in(re.sub(r"[][]|\.\.\.|(?<= )\((--.*?) \| (--.*?)\)", r"\1 \2", text)):
            _check(words, whole=False)
        _check_names(text)
    elif re.match(r"(benchmarks|monitoring|site-configs|systemd|tests)/", text):
        _check_names(text)


def _check_names(text):
    for word in text.split():
        assert not IN_THE_CLONE.fullmatch(word) or (ROOT / word).exists(), f"the clone has no {word}"
    for name in re.findall(r"\b((?:OVERLAY|FUZZ)_\w+)=", text):
        assert f'"{name}"' in source(), f"nothing reads ${name}"


@cache
def source():
    files = [file for folder in ("overlay", "benchmarks", "tests") for file in ROOT.glob(f"{folder}/**/*.py")]
    return "".join(file.read_text() for file in files if "tests/docs" not in str(file))


def _check(words, *, whole):
    match program_of(words), words[1:]:
        case "overlay", arguments:
            _parse(main, arguments, whole)
        case "make", arguments:
            done = subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        case ("python" | "python3", ["-m", "venv" | "ipykernel", *_] | ["-c", *_]):
            pass
        case ("python" | "python3", ["-m", "pip", *arguments]) | ("pip", arguments):
            _check_pip(arguments)
        case ("python" | "python3", ["-m", module, *arguments]):
            _check_script(words[0], module, arguments, whole)
        case ("python" | "python3", [file, *arguments]):
            assert (ROOT / file).is_file(), f"the clone has no {file}"
            assert not re.search(r"(?m)^from (tests|benchmarks)\b", (ROOT / file).read_text()), "it needs `python -m`"
            _check_script(words[0], file.removesuffix(".py").replace("/", "."), arguments, whole)
        case "pytest", ["-m", marker, *_]:
            assert f"{marker}:" in str(PROJECT["tool"]["pytest"]["ini_options"]["markers"]), f"no marker {marker}"


def _check_script(python, name, arguments, whole):
    assert python == ".venv/bin/python", "only .venv/bin/python has overlay"
    module = importlib.import_module(f"{name}.__main__" if (ROOT / name.replace(".", "/")).is_dir() else name)
    if isinstance(command := getattr(module, "main", None), click.Command):
        _parse(command, arguments, whole)
    else:
        assert not arguments, "to have its arguments checked, make `main` a click command"


def _check_pip(arguments):
    for word in arguments:
        assert not re.match(r"overlay\b", word), "that name is not ours at the package index. Install from the clone"
        for extra in "".join(re.findall(r"^\.\[(.*)\]", word)).replace(",", " ").split():
            assert extra in PROJECT["project"]["optional-dependencies"], f"there is no extra {extra}"


def _parse(command, arguments, whole):
    """By the real command, but for whether the files exist."""
    context = click.Context(command)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        command = command.get_command(context, name)
        assert command, f"there is no command {name}"
    flags = {flag for param in command.get_params(context) for flag in (*param.opts, *param.secondary_opts)}
    unknown = [word for word in arguments if re.match("--?[a-z]", word) and word.partition("=")[0] not in flags]
    assert not unknown, f"{command.name} has no {unknown[0]}"
    if {"--help", "--version"} & set(arguments) or not (whole or (arguments and " ".join(arguments).islower())):
        return
    with patch.object(click.Path, "convert", _as_given), patch.object(click.File, "convert", _as_given):
        try:
            command.make_context(command.name, list(arguments))
        except click.UsageError as error:
            is_short = isinstance(error, click.MissingParameter | click.BadOptionUsage)
            assert is_short and not whole, error.format_message()


def _as_given(_, value, *__):
    return value
