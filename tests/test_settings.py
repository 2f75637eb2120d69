import pytest

from sagaflow import ConfigurationError
from sagaflow.settings import Settings, address


def test_arguments_come_before_the_environment(monkeypatch):
    monkeypatch.setenv("SAGAFLOW_BROKER_URL", " amqp://one, amqps://u:a,b@two:5671/v \n")
    monkeypatch.setenv("SAGAFLOW_NAMESPACE", "shop")
    settings = Settings.load()
    assert (settings.brokers(), settings.namespace) == (["amqp://one", "amqps://u:a,b@two:5671/v"], "shop")
    assert Settings.load(["amqp://a", "amqp://b"], namespace="x").brokers() == ["amqp://a", "amqp://b"]


@pytest.mark.parametrize("password", ["se#cret", "se/cret", "se?cret", "se%cret", "123#cret", "s@e/cret", "se[cret"])
def test_malformed_password_is_named_and_never_shown(password):
    settings = Settings.load(f"amqp://me:{password}@host/", f"postgresql://me:{password}@host/db")
    for check in (settings.brokers, settings.database):
        with pytest.raises(ConfigurationError, match="Percent-encode") as caught:
            check()
        assert "cret" not in str(caught.value) + repr(settings)


def test_urls_as_people_write_them_are_understood():
    url = Settings.load(database_url="postgresql+asyncpg://me:p@ss@[::1]:5432/db?sslmode=require").database()
    assert url == "postgresql://me:p%40ss@[::1]:5432/db?sslmode=require"
    assert address(url) == "postgresql://[::1]:5432/db"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:5672", "does not start with amqp://"),
        ("amqp://h1:5672,h2:5672", "whole URLs with commas"),
        ("amqp://h1,h2", "whole URLs with commas"),
        ("amqp://host:port", "malformed host or port"),
        ("amqp://host:99999", "malformed host or port"),
        ("amqp://host:0", "one host and port"),
        ("amqp://host?heartbeat=30s", "whole seconds"),
        ("amqps://host?no_verify_ssl=false", "Give 0"),
    ],
)
def test_broker_url_that_would_be_misread_is_refused(url, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Settings.load(url).brokers()


def test_missing_url_names_its_variable(monkeypatch):
    monkeypatch.setenv("SAGAFLOW_DATABASE_URL", "")
    with pytest.raises(ConfigurationError, match="Set SAGAFLOW_DATABASE_URL"):
        Settings.load().database()
