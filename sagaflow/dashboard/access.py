"""Access control for the dashboard: authentication, allowed host names, cross-site checks and read-only mode."""

import inspect
import os
from base64 import b64decode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self, TypeAlias
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from sagaflow.client.arguments import whoami
from sagaflow.core.protocol.errors import ConfigurationError

USERS_VARIABLE = "SAGAFLOW_DASHBOARD_USERS"
HOST_IS_CHECKED = "sagaflow.host_is_checked"
"""A key of the ASGI scope. Django sets it, having compared the host with ALLOWED_HOSTS."""
Authenticate: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # Under no-referrer, browsers send our own forms with `Origin: null`.
    "Cache-Control": "no-store",
}
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


class BasicAuth:
    """HTTP Basic authentication against a mapping from user names to passwords."""

    def __init__(self, users: Mapping[str, str]) -> None:
        self._logins = {name: sha256(f"{name}:{password}".encode()).digest() for name, password in users.items()}

    @classmethod
    def from_environment(cls) -> Self | None:
        if not (text := os.environ.get(USERS_VARIABLE, "").strip()):
            return None
        users: dict[str, str] = {}
        for number, entry in enumerate(text.split(","), 1):
            name, _, password = entry.strip().partition(":")
            if not name or not password or name in users:
                # The message does not include the entry, because any part of it may be a password.
                raise ConfigurationError(
                    f"Entry {number} of {USERS_VARIABLE} lacks a name or a password, or repeats a name. "
                    'Write it as "name:password,name:password", with no comma in a password.'
                )
            users[name] = password
        return cls(users)

    def __call__(self, request: Request) -> str | None:
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        try:
            given = sha256(b64decode(encoded, validate=True)).digest()
        except ValueError:
            return None
        # Compare digests, and compare all of them, so that timing reveals neither a user name nor a password's length.
        names = [name for name, login in self._logins.items() if compare_digest(given, login)]
        return names[0] if names and scheme.lower() == "basic" else None


@dataclass(frozen=True)
class Access:
    authenticate: Authenticate | None
    hosts: frozenset[str]
    read_only: bool

    @classmethod
    def checked(cls, authenticate: Authenticate | None, hosts: Iterable[str], read_only: bool) -> Self:
        names = frozenset(_host_name(host) for host in ([hosts] if isinstance(hosts, str) else hosts))
        if not authenticate and (public := sorted(name for name in names if not is_loopback(name))):
            raise ConfigurationError(_needs_authentication(f'under the name "{public[0]}"'))
        return cls(authenticate, names - {""}, read_only)

    async def admit(self, request: Request) -> str:
        """Return the operator's name, or raise `HTTPException` if the request is not allowed."""
        host = _host_name(request.headers.get("host", ""))
        # Check the Host header to prevent DNS rebinding, in which another site points its own domain name at this
        # server. An IP address is always allowed, because that attack needs a domain name.
        if not (request.scope.get(HOST_IS_CHECKED) or host in self.hosts or is_loopback(host) or _address(host)):
            raise HTTPException(
                400, f'The dashboard is not served as "{host}". If that name is yours, allow it with --allow-host.'
            )
        operator = await self._identify(request, host)
        if request.method not in ("GET", "HEAD"):
            if _is_cross_site(request):
                raise HTTPException(403, "This request came from another site. Use the dashboard's own pages.")
            self.check_may_act()
        return operator

    def check_may_act(self) -> None:
        if self.read_only:
            raise HTTPException(403, "This dashboard is read-only. Act from the command line, or from another one.")

    async def _identify(self, request: Request, host: str) -> str:
        if self.authenticate is None:
            is_proxied = any(header.startswith(_PROXY_HEADERS) for header in request.headers)
            if is_proxied or not (request.client and is_loopback(request.client.host) and is_loopback(host)):
                raise HTTPException(403, _needs_authentication("to another machine or through a proxy"))
            return whoami()
        answer = self.authenticate(request)
        name = await answer if inspect.isawaitable(answer) else answer
        if name and isinstance(name, str):
            return name
        if isinstance(self.authenticate, BasicAuth):
            challenge = {"WWW-Authenticate": 'Basic realm="sagaflow", charset="UTF-8"'}
            raise HTTPException(401, "The name or the password is missing or wrong. Sign in.", challenge)
        raise HTTPException(403, "You are not signed in as an operator. Sign in to the site, and come back.")


def check_binding(host: str, authenticate: Authenticate | None) -> None:
    if not authenticate and not is_loopback(host):
        raise ConfigurationError(_needs_authentication(f"on {host}"))


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _needs_authentication(where: str) -> str:
    return (
        f"The dashboard is not served {where} without authentication. "
        f'Set {USERS_VARIABLE}="name:password", or pass authenticate= where it is mounted.'
    )


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_cross_site(request: Request) -> bool:
    """Return whether a browser sent this request on behalf of another site.

    A request with neither Sec-Fetch-Site nor Origin does not come from a browser. It is allowed, because it cannot
    be borrowing the credentials that a browser has stored.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower()
