"""The dashboard as a Django view. It is an ASGI app, so each process runs it on a thread with an event loop."""

import os
import threading
from collections.abc import Callable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.urls import NoReverseMatch, URLPattern, re_path, reverse
from django.views.decorators.csrf import csrf_exempt
from starlette.types import Message, Scope

from sagaflow.concurrency.loop_thread import LoopThread, call_on
from sagaflow.dashboard import Dashboard
from sagaflow.dashboard.access import HOST_IS_CHECKED

_OPERATOR = "sagaflow.operator"


def _is_staff(user: Any) -> bool:
    return bool(user.is_active and user.is_staff)


def dashboard(*, allow: Callable[[Any], bool] = _is_staff, read_only: bool = False) -> list[URLPattern]:
    """For `path("sagas/", include(dashboard()))`. `allow` takes a user who is signed in, and by default wants staff."""
    lock = threading.Lock()
    running: dict[int, tuple[Dashboard, LoopThread]] = {}

    def for_this_process() -> tuple[Dashboard, LoopThread]:
        with lock:
            if (pid := os.getpid()) not in running:
                app = Dashboard(authenticate=_operator, read_only=read_only)
                running[pid] = app, LoopThread("sagaflow-dashboard", app.aclose)
            return running[pid]

    @csrf_exempt  # The dashboard refuses other sites' requests by itself.
    def view(request: Any, page: str) -> HttpResponse:
        if not request.user.is_authenticated:
            return redirect_to_login(request.get_full_path(), _login_url())
        if not allow(request.user):
            raise PermissionDenied("This user may not open sagaflow's dashboard.")
        app, thread = for_this_process()
        scope, body = _scope(request, page), request.body
        return call_on(thread.loop, lambda: _respond(app, scope, body))

    return [re_path(r"^(?P<page>.*)$", view, name="sagaflow-dashboard")]


def _operator(request: Any) -> str:
    return str(request.scope[_OPERATOR])


def _login_url() -> str | None:
    """None stands for settings.LOGIN_URL."""
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


def _scope(request: Any, page: str) -> Scope:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).rstrip("/"),
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
        _OPERATOR: request.user.get_username(),
        HOST_IS_CHECKED: True,
    }


async def _respond(app: Dashboard, scope: Scope, body: bytes) -> HttpResponse:
    response = HttpResponse()

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[name.decode("latin-1")] = value.decode("latin-1")
        else:
            response.write(message.get("body", b""))

    await app(scope, receive, send)
    return response
