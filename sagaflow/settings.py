"""Connection settings, taken from arguments or else from SAGAFLOW_* environment variables."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from sagaflow.core.protocol.errors import ConfigurationError, InvalidInput

DEFAULT_FILE = Path(".sagaflow", "dev.db")
"""The SQLite file that embedded mode uses when no URL is set. The path is relative to the current folder."""

_BROKER_EXAMPLE = "amqp://user:***@host:5672/"
_DATABASE_EXAMPLE = "postgresql://user:***@host:5432/database"
_URL = re.compile(r"(?P<scheme>[a-z]+)(?:\+\w+)?://(?:(?P<login>[^/?#]*)@)?(?P<rest>[^@]*)", re.IGNORECASE)


class Settings(BaseSettings):
    """The settings. Most are validated only on first use, because a client, for example, needs no database URL."""

    model_config = SettingsConfigDict(env_prefix="SAGAFLOW_", env_ignore_empty=True, str_strip_whitespace=True)

    broker_url: str = Field("", repr=False)
    database_url: str = Field("", repr=False)
    namespace: str = "sagaflow"
    retention: str = "90d"
    migrate: str = "yes"

    from_framework: ClassVar[Callable[[], Mapping[str, str]]] = dict
    """A web framework's own settings, which count where no argument or variable does."""

    @classmethod
    def load(
        cls,
        broker_url: str | Sequence[str] | None = None,
        database_url: str | None = None,
        namespace: str | None = None,
    ) -> "Settings":
        brokers = broker_url if isinstance(broker_url, str | None) else ",".join(broker_url)
        given: dict[str, Any] = {"broker_url": brokers, "database_url": database_url, "namespace": namespace}
        try:
            given = {name: value for name, value in given.items() if value}
            settings = cls(**given)
            if missing := {k: v for k, v in cls.from_framework().items() if k not in settings.model_fields_set}:
                settings = cls(**given, **missing)
        # Do not show pydantic's message, which includes the value and so may include a password.
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise ConfigurationError(
                f"SAGAFLOW_{name.upper()}, or the option in its place, is not UTF-8 text. Check its encoding."
            ) from None
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", settings.namespace) or settings.namespace == "amq":
            raise ConfigurationError(
                f"{settings.namespace!r} cannot be the namespace. "
                "Use 1 to 48 ASCII letters, digits, '_' and '-', and not \"amq\", which RabbitMQ reserves."
            )
        return settings

    def retention_seconds(self) -> float | None:
        if self.retention.lower() == "forever":
            return None
        if (seconds := parse_duration(self.retention)) is None or seconds < 3600 or self.retention.isdigit():
            raise ConfigurationError(
                f'SAGAFLOW_RETENTION is {self.retention!r}. Give an hour or more, as in 12h or 30d, or "forever".'
            )
        return seconds

    def may_migrate(self) -> bool:
        try:
            return TypeAdapter(bool).validate_python(self.migrate)
        except ValidationError:
            raise ConfigurationError(f'SAGAFLOW_MIGRATE is {self.migrate!r}. Give "yes" or "no".') from None

    def sqlite_file(self) -> Path | None:
        """The file that the database URL names, if it is an SQLite URL."""
        if not self.database_url.lower().startswith("sqlite"):
            return None
        if not (match := re.fullmatch(r"sqlite(?:\+\w+)?:///(?!:memory:$)(.+)", self.database_url, re.IGNORECASE)):
            raise ConfigurationError(
                "The database URL names no SQLite file. Write sqlite:///relative.db or sqlite:////absolute/path.db."
            )
        try:
            return Path(match[1]).expanduser()
        except (RuntimeError, ValueError):
            raise ConfigurationError(
                "The SQLite file is in the home folder of an unknown user. Write its whole path."
            ) from None

    def brokers(self) -> list[str]:
        texts = re.split(r"(?<![,;\s])[,;\s]+(?=\w+://)", self.broker_url.rstrip(", "))
        return [_check_broker(_check(text, "broker", ("amqp", "amqps"), _BROKER_EXAMPLE)) for text in texts]

    def database(self) -> str:
        return _check(self.database_url, "database", ("postgresql", "postgres"), _DATABASE_EXAMPLE)


def parse_duration(text: str) -> float | None:
    """Seconds, from text such as "90", "45s", "15m", "12h" or "30d". None if it is not like that."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip(), re.ASCII)
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1) if match else None


def parse_age(age: str) -> float:
    if (seconds := parse_duration(age)) is None:
        raise InvalidInput(f"{age!r} is not an age. Write it as in 90s, 15m, 12h or 30d.")
    return seconds


def is_host(text: str) -> bool:
    """Return whether the text is a well-formed host name or address.

    Callers check this first, because for malformed text the socket module raises errors other than OSError.
    """
    try:
        return re.fullmatch(r"[\w.:%-]{1,255}", text) is not None and bool(text.encode("idna"))
    except UnicodeError:
        return False


def address(url: str) -> str:
    """The part of a checked URL that is safe to show."""
    scheme, netloc, path, *_ = urlsplit(url)
    return f"{scheme}://{netloc.rpartition('@')[2]}{path}"


def _check(url: str, what: str, schemes: tuple[str, ...], example: str) -> str:
    """Validate a server URL and return it in normal form.

    The error messages never include the URL, because any part of a malformed URL may be the password.
    """
    if not url:
        raise ConfigurationError(
            f"No {what} URL is set. Set SAGAFLOW_{what.upper()}_URL, as in {example}. "
            "`sagaflow servers` starts local servers and prints their URLs, and `sagaflow dev` needs none."
        )
    if not re.match(rf"({'|'.join(schemes)})(\+\w+)?://", url, re.IGNORECASE):
        raise ConfigurationError(f"The {what} URL does not start with {schemes[0]}://. Write it as {example}.")
    parts = _URL.fullmatch(url)
    if not parts or re.search(r"[\[\]\s\\]|%(?![0-9A-Fa-f]{2})", parts["login"] or ""):
        raise ConfigurationError(
            f"The {what} URL has a special character in its user name or password, or an '@' after its host. "
            "Percent-encode it: # is %23, / is %2F, ? is %3F, % is %25 and @ is %40."
        )
    hosts = re.split(r"[/?]", parts["rest"])[0].split(",")
    login = parts["login"].replace("@", "%40") + "@" if parts["login"] else ""
    url = f"{parts['scheme'].lower()}://{login}{parts['rest']}"
    if not all(map(_is_host_and_port, hosts)):
        raise ConfigurationError(f"The {what} URL has a malformed host or port. Write it as {example}.")
    try:
        urlsplit(url)
    except ValueError:
        raise ConfigurationError(
            f"The {what} URL is malformed. Percent-encode any special character, and write it as {example}."
        ) from None
    return url


def _is_host_and_port(text: str) -> bool:
    if not (match := re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.%-]*))(?::([0-9]{1,5}))?", text)):
        return False
    host = match[1] or match[2]
    # For a Unix socket, a PostgreSQL URL has an empty host or a percent-encoded folder as its host.
    return (not host or host.upper().startswith("%2F") or is_host(host)) and int(match[3] or 0) < 65536


def _check_broker(url: str) -> str:
    """Reject broker URLs that the AMQP library would silently misinterpret."""
    parts = urlsplit(url)
    try:
        one_host = parts.hostname and "," not in parts.hostname and parts.port != 0
    except ValueError:
        one_host = False
    if not one_host:
        raise ConfigurationError(
            f"The broker URL {address(url)} does not name one host and port. "
            "For several brokers, give whole URLs with commas between them."
        )
    for option, value in parse_qsl(parts.query, keep_blank_values=True):
        if option == "heartbeat" and not (re.fullmatch("[0-9]{1,5}", value) and int(value) < 65535):
            raise ConfigurationError(f"The broker URL has heartbeat={value}. Give whole seconds, as in heartbeat=10.")
        if option == "no_verify_ssl" and value not in ("0", "1"):
            raise ConfigurationError(f"The broker URL has no_verify_ssl={value}. Give 0, or 1 to turn TLS checks off.")
    return url
