import pytest

from tests.sites.ec2_rig import moto


@pytest.fixture(scope="session")
def moto_url():
    with moto() as url:
        yield url
