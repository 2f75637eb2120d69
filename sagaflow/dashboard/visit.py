"""An HTTP request that has passed the access checks, with helpers to read its fields and to build a response."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.dashboard.access import Access
from sagaflow.dashboard.backend import Backend
from sagaflow.dashboard.templating import TEMPLATES


@dataclass
class Visit:
    request: Request
    backend: Backend
    access: Access
    operator: str

    @property
    def query(self) -> dict[str, str]:
        return _fields(self.request.scope["query_string"])

    async def form(self) -> dict[str, str]:
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > MAX_MESSAGE:
                raise InvalidInput(f"The form is over {MAX_MESSAGE:,} bytes. Send a smaller value.")
        return _fields(bytes(body))

    def url(self, path: str, **query: object) -> str:
        """Build a dashboard URL.

        User-supplied values, such as run ids, go in the query string, because a browser or proxy could rewrite
        their slashes and dots in a path.
        """
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        prefix = quote(self.request.scope.get("root_path", "").rstrip("/"))
        return f"{prefix}{path}{'?' if given else ''}{given}"

    def render(self, template: str, code: int = 200, **values: Any) -> Response:
        html = TEMPLATES.get_template(f"{template}.html").render(
            url=self.url,
            page=template,
            now=self.backend.clock(),
            namespace=self.backend.settings.namespace,
            operator=self.operator,
            may_act=not self.access.read_only,
            **values,
        )
        return HTMLResponse(html.encode(errors="replace"), code)

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)


def _fields(encoded: bytes) -> dict[str, str]:
    """Parse a query string or a form body, leaving out empty fields."""
    try:
        fields = dict(parse_qsl(encoded.decode(), errors="strict", max_num_fields=50))
    except ValueError:
        raise InvalidInput("The request is not a form in UTF-8. Use the dashboard's own pages.") from None
    for name, value in fields.items():
        if "\0" in value:
            raise InvalidInput(f"The field {name!r} has a NUL character, which cannot be stored. Remove it.")
    return fields
