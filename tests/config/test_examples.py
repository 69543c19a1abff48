"""The examples and the reference page stay true."""

import re
from typing import get_args

import pytest
from click.testing import CliRunner
from msgspec import Struct
from msgspec.structs import fields

from overlay.cli.main import main
from overlay.config import reader
from overlay.config.schema import WrittenConfig
from tests.config.files import ROOT, loaded, save

PAGE = (ROOT / "docs/configuration.md").read_text()
FILES = {path.name: path.read_text() for path in sorted(ROOT.glob("site-configs/*.yaml"))}
BLOCKS = {f"block {n}": text for n, text in enumerate(re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))}


@pytest.mark.parametrize("name", FILES | BLOCKS)
def test_an_example_passes_the_check(tmp_path, name, monkeypatch):
    (tmp_path / "pyslurm.py").touch()  # the one extra that cannot be installed without its Slurm
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(main, ["check", "-c", str(save(tmp_path, (FILES | BLOCKS)[name]))])
    assert result.exit_code == 0, result.output


def test_the_policy_in_the_comment_works_too(tmp_path):
    text = re.sub(r"(?m)^policy:\n(  .*\n)+", "", FILES["federation.yaml"])
    policy = loaded(tmp_path, re.sub(r"(?m)^# (?=policy:|  )", "", text)).policy
    assert (policy.name, policy.theta) == ("threshold", 4)


def keys_in(kind) -> set[str]:
    if isinstance(kind, type) and issubclass(kind, Struct):
        return {key for field in fields(kind) for key in (field.encode_name, *keys_in(field.type))}
    return {key for argument in get_args(kind) for key in keys_in(argument)}


def test_the_tables_have_every_key_and_no_other():
    tables = PAGE.partition("## Keys")[2].partition("## Values")[0]
    cells = " ".join(re.findall(r"(?m)^\|([^|]*)", tables))
    listed = {key for name in re.findall(r"`(.+?)`", cells) for key in name.split(".")}
    assert listed | set(re.findall(r"(\w+): [A-Z]{4}", tables)) == keys_in(WrittenConfig)


def test_the_page_has_the_examples_and_the_limits():
    assert FILES and BLOCKS
    limits = (f"{reader.MOST_BYTES:,} bytes", f"{reader.MOST_VALUES:,} keys", f"{reader.MOST_DEPTH} levels")
    assert [words for words in (*FILES, *limits) if words not in PAGE] == []
