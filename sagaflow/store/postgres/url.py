"""Database URLs as providers and other libraries print them, put in the form that asyncpg reads.

asyncpg parses what it knows, and sends every other option to the server as a setting. So this module takes out the
options that are meant for a client. No message shows a value, because a value may be part of a password.
"""

import os
import socket
import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

from sagaflow.core.protocol.errors import ConfigurationError

CONNECT_TIMEOUT = 10
CONNECT_TIMEOUT_OF_SEVERAL = 5

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_TLS_TUNING = ("sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version")
_FOR_ASYNCPG = {
    *("user", "password", "passfile", "dbname", "database", "service", "krbsrvname", "gsslib"),
    *("sslmode", "sslpassword", "sslnegotiation", *_TLS_FILES, *_TLS_TUNING),
}
_MAY_BE_EMPTY = ("password", "sslpassword", "options", "application_name", "host", "port")
_FOR_OTHER_CLIENTS = ("connection_limit", "pool_timeout", "async_fallback", "supa", "workaround")
"""They size another library's pool, or label the URL for its provider."""
_HONOURED_ONLY_AS = {
    "target_session_attrs": ("any", "primary", "read-write"),
    "gssencmode": ("disable", "prefer"),
    "load_balance_hosts": ("disable",),
    "sslsni": ("1",),
    "sslcompression": ("0",),
    "schema": ("public",),
    **dict.fromkeys(("hostaddr", "require_auth", "requirepeer", "requiressl", "replication"), ()),
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


class DatabaseUrl:
    def __init__(self, url: str) -> None:
        """`url` has passed `Settings.database`."""
        parts = urlsplit(url)
        if parts.fragment:
            raise ConfigurationError("The database URL has a '#', which would hide what follows it. Write it as %23.")
        pairs = parse_qsl(parts.query, keep_blank_values=True)
        self._names = [name for name, _ in pairs]
        for name, value in pairs:
            if not value and name not in _MAY_BE_EMPTY:
                raise self.refusal(name, "has no value. Give it one, or leave it out")
            if "\0" in name + value:
                raise self.refusal(name, "has a NUL character. Remove it")
        self._options = options = {name: value for name, value in pairs if value and name not in _FOR_OTHER_CLIENTS}

        login, at, netloc = parts.netloc.rpartition("@")
        hosts = self._hosts(netloc, [value for name, value in pairs if name == "host" and value])
        default_timeout = CONNECT_TIMEOUT if len(hosts) == 1 else CONNECT_TIMEOUT_OF_SEVERAL
        self.connect_timeout = (
            max(self._number("connect_timeout") or 0, self._number("timeout") or 0) or default_timeout
        )
        """It applies to each host."""
        self.is_pooled = bool(self._flag("pgbouncer"))
        self.may_prepare = 0 not in [self._number(f"{kind}statement_cache_size") for kind in ("", "prepared_")]
        self.socket_options = self._socket_options()
        self.wants_channel_binding = self._choice("channel_binding", ("disable", "prefer", "require")) == "require"
        self.tls = self._tls()
        """None if asyncpg is to set up TLS from the URL."""
        for name, values in _HONOURED_ONLY_AS.items():
            self._choice(name, values)
        options.setdefault("application_name", options.pop("fallback_application_name", "sagaflow"))
        self.settings = [name for name in options if name not in _FOR_ASYNCPG]
        """The options that go to the server."""
        for name in self.settings:
            if name.lower().startswith(("ssl", "tls", "gss")):  # The server would refuse it only after the login.
                raise self.refusal(name, "is not supported. Set up TLS with sslmode and sslrootcert")
        self.dsns = [
            f"postgresql://{login}{at}{host}{parts.path or '/'}?{urlencode(options | more)}" for host, more in hosts
        ]
        """One for each host."""

    def refusal(self, name: str, problem: str) -> ConfigurationError:
        earlier = self._names[: self._names.index(name)] if name in self._names else []
        if name not in _FOR_ASYNCPG and any("password" in one for one in earlier):
            return ConfigurationError(
                f"Option {len(earlier) + 1} of the database URL {problem}. In a password, write & as %26."
            )
        return ConfigurationError(f"The database URL's option {name[:60]!r} {problem}.")

    def _hosts(self, netloc: str, in_query: list[str]) -> list[tuple[str, dict[str, str]]]:
        """Each host as it is written before the path, or else as options. SQLAlchemy repeats `host` for several."""
        if self._options.pop("host", None) and netloc:
            raise self.refusal("host", "is given as well as a host before the path. Leave one of them out")
        hosts, ports = (netloc or ",".join(in_query)).split(","), self._options.pop("port", "").split(",")
        if len(ports) not in (1, len(hosts)) or not all(_is_port(port) for port in ports if port):
            raise self.refusal("port", "is not one port, or one for each host. Give numbers with commas between them")
        found: list[tuple[str, dict[str, str]]] = []
        for host, port in zip(hosts, ports * len(hosts), strict=False):
            has_port = ":" in host.rpartition("]")[2] and not host.startswith("/")
            if netloc:
                found.append((host if has_port or not port else f"{host}:{port}", {}))
            else:
                given = {"host": host, "port": "" if has_port else port}
                found.append(("", {name: value for name, value in given.items() if value}))
        return found

    def _socket_options(self) -> list[tuple[int, int, int]]:
        """As in libpq, keepalives are on by default, and an option that the system lacks has no effect."""
        found = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(self._flag("keepalives") is not False))]
        for name, constant in _TCP_OPTIONS.items():
            if (value := self._number(name)) and hasattr(socket, constant):
                found.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
        return found

    def _tls(self) -> ssl.SSLContext | None:
        options, mode = self._options, self._choice("sslmode", _TLS_MODES)
        if alias := self._choice("ssl", (*_TLS_MODES, *_FLAGS)):
            alias = ("require" if _FLAGS[alias] else "disable") if alias in _FLAGS else alias
            if mode not in (None, alias) and (alias != "require" or not mode.startswith("verify")):
                raise self.refusal("ssl", "contradicts sslmode. Leave one of them out")
            mode = mode or alias
        roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
        if self.wants_channel_binding:
            # asyncpg has no channel binding. Its purpose is to prove who the server is, which a certificate also does.
            if mode == "disable":
                raise self.refusal("channel_binding", "needs TLS, which the URL turns off. Use sslmode=verify-full")
            mode, roots = "verify-full", roots or "system"
        if roots == "system" and (mode := mode or "verify-full") != "verify-full":
            raise self.refusal("sslrootcert", "trusts the system's authorities. That needs sslmode=verify-full")
        if mode:
            options["sslmode"] = mode
        for name in _TLS_FILES:
            is_unused = mode == "disable" or options.get(name, "system") == "system"
            if not is_unused and not os.access(options[name], os.R_OK):
                raise self.refusal(name, "names a file that cannot be read. Check its path and its permissions")
        return self._system_tls() if roots == "system" else None

    def _system_tls(self) -> ssl.SSLContext:
        options, context = self._options, ssl.create_default_context()
        context.set_alpn_protocols(["postgresql"])
        for name in options.keys() & _TLS_TUNING:
            raise self.refusal(name, "cannot be used with the system's authorities. Give sslrootcert a file")
        if "sslcert" in options:
            try:
                context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword", ""))
            except OSError:
                raise self.refusal("sslcert", "cannot be loaded. Check it, sslkey and sslpassword") from None
        return context

    def _choice(self, name: str, values: tuple[str, ...]) -> str | None:
        if (value := self._options.pop(name, None)) is None or (value := value.lower()) in values:
            return value
        fix = f"Give it one of: {', '.join(values)}" if values else "Leave it out"
        raise self.refusal(name, f"cannot be honoured. {fix}")

    def _flag(self, name: str) -> bool | None:
        return _FLAGS.get(self._choice(name, tuple(_FLAGS)) or "")

    def _number(self, name: str) -> int | None:
        if (value := self._options.pop(name, None)) is None:
            return None
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise self.refusal(name, "is not a whole number. Give one, or leave it out")
        return int(value)


def _is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 6 and int(text) < 65536
