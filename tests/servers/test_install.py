import socket
import sys

import pytest

from sagaflow.servers import Servers, ServersUnavailable


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGAFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("SAGAFLOW_RABBITMQ_VERSION", raising=False)
    return tmp_path


@pytest.fixture
def offline(monkeypatch):
    """Send every download to a proxy that refuses connections."""
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield


def refusal(**options):
    with pytest.raises(ServersUnavailable) as caught, Servers(**options):
        pass
    return str(caught.value)


def test_offline_install_says_what_failed_and_what_to_do(empty_cache, offline):
    lines = []
    message = refusal(progress=lines.append)
    assert message.startswith("Cannot install RabbitMQ 4.2")
    assert "Check the network" in message
    assert "Traceback" not in message
    assert lines[0].startswith("installing RabbitMQ 4.2")


def test_interrupted_install_is_discarded(empty_cache, offline):
    leftover = empty_cache / "rabbitmq-server-4.2" / "half-written"
    leftover.parent.mkdir()
    leftover.touch()
    assert "Cannot install RabbitMQ" in refusal()
    assert not leftover.exists()


def test_missing_extra_is_named(empty_cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert 'pip install ".[servers]"' in refusal()


def test_cache_that_others_can_write_to_is_refused(empty_cache):
    empty_cache.chmod(0o777)
    assert f"Another user can write to {empty_cache}" in refusal()


def test_bad_version_is_named(empty_cache, monkeypatch):
    monkeypatch.setenv("SAGAFLOW_RABBITMQ_VERSION", "../latest")
    assert 'SAGAFLOW_RABBITMQ_VERSION is "../latest"' in refusal()


def test_windows_is_told_the_alternatives(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL" in refusal()
