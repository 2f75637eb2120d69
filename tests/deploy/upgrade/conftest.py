import pytest

from tests.deploy.upgrade.versions import install_released

pytest.register_assert_rewrite(*(f"{__package__}.{name}" for name in ("deployment", "leaving", "finishing")))


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return install_released(tmp_path_factory.mktemp("released"))
