"""The examples and the reference page stay true."""

import re

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.config import bounded
from tests.config.files import ROOT, loaded, save
from tests.docs.settings import all_sections, keys_of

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


def test_the_keys_of_each_section_stand_in_one_table_and_no_other_does():
    def keys_in(tables):
        cells = " ".join(re.findall(r"(?m)^\|([^|]*)", tables))
        return {key for name in re.findall(r"`(.+?)`", cells) for key in name.split(".")}

    listed = [keys_in(part) for part in PAGE.partition("## Keys")[2].partition("## Values")[0].split("###")]
    sections = {section.__name__: set(keys_of(section)) for section in all_sections()}
    missing = {name: min((keys - part for part in listed), key=len) for name, keys in sections.items()}
    assert {name: keys for name, keys in missing.items() if keys} == {}
    assert set().union(*listed) == set().union(*sections.values())


def test_the_page_has_the_examples():
    assert FILES and BLOCKS
    assert [name for name in FILES if name not in PAGE] == []


def test_the_limits_are_stated():
    limits = (f"{bounded.MOST_BYTES:,} bytes", f"{bounded.MOST_VALUES:,} keys", f"{bounded.MOST_DEPTH} levels")
    assert [words for words in limits if words not in (ROOT / "docs/limits.md").read_text()] == []
