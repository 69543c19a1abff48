import pytest

from overlay.config.reader import ConfigError
from overlay.pool.offer import offer
from overlay.setup import load_setup
from tests.twin.worlds import a_site, write_config


def loaded(folder, data, **rest):
    return load_setup(write_config(folder, {"a": a_site(data=data), "b": a_site()}, **rest), credentials=False)


def test_only_a_site_with_data_and_a_working_xrdcp_is_offered_root_urls(tmp_path):
    data = {"storage": ["*.Example.org", "ROOT://se.example.org/"], "caches": "xcache:1095", "far": "1 Gbit/s"}
    sites = {"a": a_site(data=data), "b": a_site()}
    setup = load_setup(write_config(tmp_path, sites, data={"redirectors": "roots://Top"}), credentials=False)
    a, b = setup.designs.values()
    assert a.mover.redirectors == ("roots://top:1094",)
    assert a.mover.nearby == ("root://xcache:1095", "root://se.example.org:1094")
    assert setup.config.sites["a"].data.link.far == 125e6
    offers = offer(a, {}), offer(b, {}), offer(a, {"OverlayHasXRootD": False})
    assert ["root" in each.attributes["HasFileTransferPluginMethods"] for each in offers] == [True, False, False]


@pytest.mark.parametrize(
    ("data", "cure"),
    [
        ({"far": "10Mb/s"}, "Write it like 50MB/s or 1Gbit/s"),
        ({"near": "0MB/s"}, "at least 1kB/s"),
        ({"caches": ["root://cache//store?authz=secret"]}, "with no path or token"),
        ({"caches": ["https://cache"]}, "not an XRootD server"),
        ({"caches": ["cache"]}, "Give data.redirectors"),
        ({"storage": ["se:70000"]}, "not a server"),
        ({"storage": ["se; rm"]}, "not a server"),
    ],
)
def test_mistakes_are_named(tmp_path, data, cure):
    with pytest.raises(ConfigError, match=cure) as refusal:
        loaded(tmp_path, data)
    assert "sites.a.data" in str(refusal.value) and "secret" not in str(refusal.value)
