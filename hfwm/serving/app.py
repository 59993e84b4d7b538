"""The routes of `hfwm serve`. None of them stores a text, logs one, or sends one back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from hfwm.secrecy import hide_keys
from hfwm.serving.access import Access, client_of
from hfwm.serving.desk import Desk, Finding
from hfwm.serving.queues import Queues
from hfwm.signing.results import SignedResult
from hfwm.version import __version__

if TYPE_CHECKING:
    from hfwm.serving.chat import ChatServer

UPLOAD_SECONDS = 60
USAGE = 'Send {"text": "..."} as application/json, or one "file" as multipart/form-data.'
PAGE = {"/": "index.html", "/page.css": "page.css", "/page.js": "page.js"}
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
BEARER = HTTPBearer(
    auto_error=False, description="Optional. It adds scores, passages and payloads."
)


class Text(BaseModel):
    """The request of vLLM's detection server."""

    text: str


_FILE = {"file": {"type": "string", "contentMediaType": "application/octet-stream"}}
_BODIES = {
    "application/json": {"schema": Text.model_json_schema()},
    "multipart/form-data": {
        "schema": {"type": "object", "properties": _FILE, "required": ["file"]}
    },
}
_REFUSALS = {
    401: "The token is not known.",
    408: "The request took too long to arrive.",
    413: "The request is too large.",
    415: USAGE,
    422: "The request is malformed, or the file cannot be read.",
    429: "Too many requests.",
    503: "Too many files are waiting.",
}


def build_app(desk: Desk, access: Access, chat: "ChatServer | None" = None) -> ASGIApp:
    """The detection desk and, with `chat`, the chat API beside it."""
    # FastAPI's pages of documentation load their scripts from other hosts.
    app = FastAPI(
        title="hfwm",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=access.max_bytes)
    # It would log each malformed form, with some of its bytes.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    queues = Queues(desk)

    @app.post(
        "/detect",
        response_model=SignedResult,
        responses={code: {"description": reason} for code, reason in _REFUSALS.items()},
        openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
    )
    async def detect(
        request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]
    ) -> Response:
        """Check a text or a file against the current and the retired keys.

        With a token, the result also has the fields of `Detection.to_dict()`. Those include vLLM's
        `score` and `p_value`, and `num_scored_tokens` is added. They are not signed.
        """
        is_trusted = access.admit(request, bearer.credentials if bearer else None)
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                check = await _receive(request, queues, access.max_bytes)
            finding = await check
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"A request must arrive within {UPLOAD_SECONDS} s.") from None
        except (ValidationError, MultiPartException):  # their own messages quote the request
            raise HTTPException(422, f"The request is malformed. {USAGE}") from None
        except ValueError as error:
            raise HTTPException(422, hide_keys(f"This cannot be checked: {error}")) from None
        return JSONResponse(finding.detailed() if is_trusted else finding.signed, headers=HEADERS)

    @app.get("/.well-known/jwks.json")
    async def public_keys() -> Response:
        """The keys that verify results: the current one, and then the retired ones."""
        return JSONResponse(desk.keys.public())

    @app.get("/health")
    async def health() -> Response:
        """200 while the server can answer, and 503 once its model has died."""
        is_dead = chat is not None and chat.engine.is_dead
        return JSONResponse({"status": "unhealthy" if is_dead else "ok"}, 503 if is_dead else 200)

    for path, name in PAGE.items():
        content = (files(__package__) / "page" / name).read_bytes()
        media_type = MEDIA_TYPES[name.partition(".")[2]]
        app.add_route(path, Response(content, 200, HEADERS, media_type), ["GET"], name, False)  # type: ignore[arg-type]
    for path in chat.PATHS if chat else ():
        app.add_route(path, chat, include_in_schema=False)  # type: ignore[arg-type]
    return _behind_gate(app, access)


async def _receive(request: Request, queues: Queues, max_bytes: int) -> Awaitable[Finding]:
    """Read the request's body, and return its check, which has yet to be awaited."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/json":
        text = Text.model_validate_json((await request.body()).removeprefix(b"\xef\xbb\xbf")).text
        return queues.check_text(text, client_of(request))
    if kind != "multipart/form-data":
        raise HTTPException(415, USAGE)
    parser = MultiPartParser(request.headers, request.stream(), max_files=1, max_fields=0)
    parser.spool_max_size = max_bytes  # above this size, it would write the file to disk
    form = await parser.parse()
    try:
        if not isinstance(file := form.get("file"), UploadFile):
            raise MultiPartException(USAGE)
        return queues.check_file(await file.read(), file.filename or "", client_of(request))
    finally:
        await form.close()


def _behind_gate(app: ASGIApp, access: Access) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    """Refuse what the headers alone rule out. Starlette's own refusals do not name the cause."""

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] == "http":
            request = Request(scope)
            length = request.headers.get("content-length", "")
            if access.hosts and request.url.hostname not in access.hosts:
                reason = "This server does not answer under this name. See --allow-host."
                answer = JSONResponse({"detail": reason}, 400)
            elif length.isdecimal() and int(length) > access.max_bytes:
                reason = f"A request may have {access.max_bytes / 1e6:g} MB at most. Split it."
                answer = JSONResponse({"detail": reason}, 413)
        await answer(scope, receive, send)

    return gate
