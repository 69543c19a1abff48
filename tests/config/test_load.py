import pytest

from overlay.config.schema import Signal
from overlay.config.token import read_tokens
from overlay.setup import load_setup
from tests.config.files import TOKEN, VALID, changed, loaded, save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = changed("idle_exit: 10s", "setup: |\n    one\n    two")
    clean = loaded(tmp_path, text)
    saved = loaded(tmp_path, f"\ufeff{text}".replace("\n", newline).encode(encoding))
    assert (saved.config, saved.source.lines) == (clean.config, clean.source.lines)
    assert saved.config.drone.setup == ("one\ntwo\n",)


def test_a_token_file_may_have_comments_and_windows_line_ends(tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n# old\r\n{TOKEN} \r\n".encode())
    assert read_tokens(tmp_path / "token") == f"{TOKEN}\n{TOKEN}"


def test_yaml_guesses_nothing(tmp_path):
    more = """\
        attributes: {Country: NO, Build: "010", Fast: true}
        options: {qos: 010, time-min: 1:30, exclusive: True}
"""
    design = loaded(tmp_path, changed("1h", "24:00:00").replace("hpc", "NO") + more).designs["NO/node"]
    assert design.shape.walltime_s == 86400
    assert design.advertised == {"Country": "NO", "Build": "010", "Fast": True}
    assert design.options == {"qos": "010", "time-min": "1:30", "exclusive": "true"}


def test_own_keys_beat_merged_ones_and_the_first_merge_beats_the_second(tmp_path):
    text = changed("node:", "node: &node") + "      big: {cores: 8, <<: [{walltime: 2h}, *node]}\n"
    big = loaded(tmp_path, text).config.sites["hpc"].shapes["big"]
    assert (big.cores, big.walltime_s, big.memory_mb) == (8, 7200, 8192)


def test_a_section_of_defaults_may_be_empty(tmp_path):
    assert loaded(tmp_path, VALID + "policy:\n  # theta: 2\n").config == loaded(tmp_path, VALID).config


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    (folder := tmp_path / "etc").mkdir()
    save(folder, changed("overlay.token", "~/etc/overlay.token"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    setup = load_setup(folder.relative_to(tmp_path) / "overlay.yaml")
    assert setup.state_file == folder / "state.db"
    assert setup.config.drone.token_file == folder / "drone.token"
    assert setup.config.pool.token_file == folder / "overlay.token"
    relative = changed("drone.token", "drone.token\n  condor_dir: condor/usr")
    assert loaded(folder, relative).config.drone.condor_dir == str(folder / "condor/usr")
    assert str(loaded(folder, changed("///state", "////srv/state")).state_file) == "/srv/state.db"
    assert loaded(folder, changed("state:", "#")).state_file == tmp_path / ".local/state/overlay/test.db"


def test_the_innermost_drone_setting_wins(tmp_path):
    text = f"""
name: test
pool: {{collector: cm.example.org}}
drone: {{idle_exit: 1m, boot_timeout: 2m, condor_dir: /opt, setup: [top], condor_config: {{A: top, B: top, C: top}}}}
sites:
  plain:
    backend: slurm
    shapes: {{node: &node {{cores: 1, memory: 1G, walltime: 1h}}}}
  own:
    backend: slurm
    options: {{account: site, qos: site}}
    drone:
      idle_exit: 3m
      setup: site
      condor_tarball: {{url: "https://example.org/c.tar", sha256: {"a" * 64}}}
      condor_config: {{B: site, C: site}}
    shapes:
      node: *node
      odd:
        <<: *node
        options: {{qos: shape}}
        drone: {{idle_exit: 4m, setup: [], condor_dir: /odd, condor_config: {{C: shape}}}}
"""
    designs = loaded(tmp_path, text).designs
    assert [
        (d.shape.idle_exit_s, d.boot_timeout_s, d.setup, d.condor_dir, bool(d.condor_tarball), d.condor_config)
        for d in designs.values()
    ] == [
        (60, 120, ("top",), "/opt", False, {"A": "top", "B": "top", "C": "top"}),
        (180, 120, ("site",), None, True, {"A": "top", "B": "site", "C": "site"}),
        (240, 120, (), "/odd", False, {"A": "top", "B": "site", "C": "shape"}),
    ]
    assert designs["own/odd"].options == {"account": "site", "qos": "shape"}


def test_a_signal_is_a_constant_or_a_series(tmp_path):
    (series := tmp_path / "grid.csv").touch()
    lines = "carbon: {file: grid.csv, column: NO}\n    twin: {queue_wait: 5m}"
    site = loaded(tmp_path, changed("limits: {cores: 32}", lines)).config.sites["hpc"]
    assert (site.carbon, site.twin.queue_wait) == (Signal(file=series, column="NO"), 300)
    assert loaded(tmp_path, changed("limits: {cores: 32}", "carbon: 30")).config.sites["hpc"].carbon == 30
