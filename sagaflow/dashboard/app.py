"""The dashboard's ASGI app: its routes, and the access checks and error handling that its pages share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sagaflow.core.protocol.errors import InvalidInput, NotFound, Refused, SagaflowError, WaitTimeout
from sagaflow.dashboard import actions, overview, pages, search
from sagaflow.dashboard.access import HEADERS, Access, Authenticate
from sagaflow.dashboard.backend import Backend
from sagaflow.dashboard.visit import Visit
from sagaflow.settings import Settings

_Page = Callable[[Visit], Awaitable[Response]]

_ROUTES: list[tuple[str, str, _Page]] = [
    ("GET", "/", overview.page),
    ("GET", "/runs", search.page),
    ("GET", "/run", pages.run),
    ("POST", "/run", actions.act),
    ("GET", "/retry", actions.confirm_retry),
    ("POST", "/retry", actions.retry),
    ("GET", "/queues", pages.queues),
    ("GET", "/dead-letters", pages.letters),
    ("POST", "/dead-letters", actions.clear_letter),
    ("GET", "/audit", pages.audit),
]
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_ERROR_RESPONSES: dict[type[SagaflowError], tuple[int, str]] = {
    NotFound: (404, "Not found"),
    InvalidInput: (400, "That cannot be used"),
    Refused: (409, "Refused"),
    WaitTimeout: (504, "No answer"),
}


class Dashboard:
    """An ASGI app, to serve or to mount under any prefix. Settings that are left out come from SAGAFLOW_*.

    `authenticate` takes a Starlette request and returns the operator's name, or None to refuse. It may be async.
    Without it, only direct requests from this machine are served. `allow_hosts` are the names that it is served
    under, besides localhost and IP addresses. `read_only` hides and refuses every action.
    """

    def __init__(
        self,
        broker_url: str | Sequence[str] | None = None,
        *,
        database_url: str | None = None,
        namespace: str | None = None,
        authenticate: Authenticate | None = None,
        allow_hosts: Iterable[str] = (),
        read_only: bool = False,
    ) -> None:
        self._access = Access.checked(authenticate, allow_hosts, read_only)
        self._backend = Backend(Settings.load(broker_url, database_url, namespace))
        routes = [
            Route("/healthz", PlainTextResponse("ok\n", headers=HEADERS)),
            *(self._route(method, path, page) for method, path, page in _ROUTES),
            *(self._route("GET", f"/static/{name}", _file(name, kind)) for name, kind in _STATIC.items()),
            self._route("GET", "/{rest:path}", pages.missing),
        ]
        self._app = Starlette(routes=routes, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def aclose(self) -> None:
        """Close the dashboard's connections. If it is mounted in another app, call this when that app shuts down."""
        await self._backend.aclose()

    @asynccontextmanager
    async def _lifespan(self, _app: Starlette) -> AsyncIterator[None]:
        yield
        await self.aclose()

    def _route(self, method: str, path: str, page: _Page) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                visit = Visit(request, self._backend, self._access, await self._access.admit(request))
                response = await _answer(page, visit)
            except HTTPException as refusal:
                response = PlainTextResponse(f"{refusal.detail}\n", refusal.status_code, refusal.headers)
            response.headers.update(HEADERS)
            return response

        return Route(path, endpoint, methods=[method])


async def _answer(page: _Page, visit: Visit) -> Response:
    try:
        return await page(visit)
    except SagaflowError as error:
        known = (fault for kind, fault in _ERROR_RESPONSES.items() if isinstance(error, kind))
        code, title = next(known, (503, "Unavailable"))
        is_action = visit.request.method == "POST"
        id = visit.request.query_params.get("id") if is_action else None
        back = visit.url("/run", id=id) if id else visit.url("/")
        may_be_temporary = code in (404, 503) and not is_action
        return visit.render(
            "fault", code, title=title, message=str(error), back=back, may_be_temporary=may_be_temporary
        )
    finally:
        if visit.request.method == "POST":
            visit.backend.clear_cache()


def _file(name: str, kind: str) -> _Page:
    content = files("sagaflow.dashboard").joinpath("static", name).read_bytes()

    async def page(_visit: Visit) -> Response:
        return Response(content, media_type=kind)

    return page
