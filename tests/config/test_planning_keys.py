"""The keys that prediction, routing and backfill read, and ranges."""

import msgspec
import pytest

from overlay.config.schema import SiteConfig
from overlay.model.resources import ANY_DISK_MB, Resources
from tests.config.files import VALID, changed, loaded

PLAIN = """\
name: t
pool: {collector: cm.example.org}
sites:
  hpc:
    backend: slurm
    groups: [cms]
    shapes:
      node: {cores: 4, memory: 8GiB, walltime: 1h, price: 0.01, os: AlmaLinux9, options: {partition: short}}
"""


def shape_with(folder, keys: str, text: str = PLAIN):
    return loaded(folder, text.replace("price: 0.01", keys)).designs["hpc/node"]


def test_switches_are_on_and_energy_is_free_unless_the_file_says_otherwise(tmp_path):
    def settings(text):
        policy = loaded(tmp_path, VALID + text).policy
        return policy.prediction, policy.routing, policy.backfill, policy.energy_price

    assert settings("") == (True, True, True, 0)
    assert settings("policy: {prediction: false, routing: Yes, prices: {energy: 0.3}}") == (False, True, True, 0.3)
    assert settings("policy: {prediction: on, routing: NO, backfill: True}") == (True, False, True, 0)
    assert settings("policy: {backfill: off}") == (True, True, False, 0)


def test_only_given_speeds_are_hints(tmp_path):
    shape = "cores: 1, memory: 1GiB, walltime: 1h"
    setup = loaded(
        tmp_path,
        f"{PLAIN}    twin: {{speed: 3}}\n  fast:\n    backend: slurm\n    speed: 2\n"
        f"    shapes: {{usual: {{{shape}}}, old: {{{shape}, speed: 1}}}}\n",
    )
    assert setup.speed_hints == {"fast/usual": 2, "fast/old": 1}
    assert [design.shape.speed for design in setup.designs.values()] == [1, 2, 1]


@pytest.mark.parametrize(
    ("keys", "kwh"),
    [
        ("price: 0", None),
        ("watts: {idle: 0, busy: 0}", None),
        ("watts: {idle: 2, busy: 10}", 0.01),
        ("watts: {idle: 2, busy: 10}, fill_energy: 500Wh", 0.5),
        ("fill_energy: 1.5 kwh", 1.5),
        ("watts: {idle: 2, busy: 10}, fill_energy: 0Wh", 0),
    ],
)
def test_the_threshold_for_fillers(tmp_path, keys, kwh):
    assert shape_with(tmp_path, keys).shape.fill_kwh == pytest.approx(kwh)


@pytest.mark.parametrize(
    ("walltime", "expected"),
    [
        ("{min: 2h, max: 24h}", (86400, 7200, 86400 - 120 - 30)),
        ("{min: 1m, max: 1h}", (3600, 60, 3600 - 15 - 10)),
        ("{min: 1h, max: 60m}", (3600, None, 3600 - 120 - 30)),
    ],
)
def test_a_range_of_walltime_has_an_overhead_that_suits_its_shortest(tmp_path, walltime, expected):
    setup = loaded(tmp_path, changed("1h", walltime))
    shape = setup.designs["hpc/node"].shape
    assert (shape.walltime_s, shape.least_walltime_s, shape.usable_s) == expected
    assert setup.config.sites["hpc"].shapes["node"].walltime_s == expected[0]


def test_a_range_of_cores_becomes_ordinary_shapes(tmp_path):
    text = changed("cores: 4", "cores: {min: 4, max: 24}\n        disk: 240GiB\n        speed: 2")
    setup = loaded(tmp_path, text.replace("8GiB", "48GiB"))
    assert {key: design.shape.size for key, design in setup.designs.items()} == {
        f"hpc/node-{cores}": Resources(cores, cores * 2048, cores * 10240) for cores in (4, 8, 16, 24)
    }
    assert setup.speed_hints == dict.fromkeys(setup.designs, 2)
    site = setup.config.sites["hpc"]
    assert [shape.cores for shape in site.shapes.values()] == [4, 8, 16, 24]
    assert msgspec.to_builtins(site.shapes["node-8"], enc_hook=str)["cores"] == 8

    setup = loaded(tmp_path, changed("cores: 4", "cores: {min: 1, max: 2}").replace("8GiB", "1MiB"))
    assert [design.shape.size for design in setup.designs.values()] == [Resources(n, 1, ANY_DISK_MB) for n in (1, 2)]


def test_the_digest_is_the_released_one_whatever_only_planning_reads(tmp_path):
    released = "857ac7832786"
    planning = "price: 7, speed: 2, fill_energy: 1kWh, watts: {idle: 1, busy: 9}"
    assert shape_with(tmp_path, "price: 0.01").digest == shape_with(tmp_path, planning).digest == released
    assert shape_with(tmp_path, "gpus: 1").digest != released
    assert shape_with(tmp_path, "price: 0", PLAIN.replace("1h", "{min: 30m, max: 1h}")).digest != released


def test_a_site_that_was_stored_without_these_keys_decodes(tmp_path):
    site = loaded(tmp_path, PLAIN).config.sites["hpc"]
    stored = msgspec.to_builtins(site)
    del stored["speed"]
    for key in ("speed", "fill_energy", "least_walltime_s"):
        del stored["shapes"]["node"][key]
    assert (stored["shapes"]["node"]["cores"], stored["shapes"]["node"]["walltime"]) == (4, 3600)
    assert msgspec.convert(stored, SiteConfig) == site
