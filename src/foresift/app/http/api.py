"""The routes of `foresift serve`."""

import itertools
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from importlib import resources
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Request, Security, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from foresift import __version__
from foresift.app.http.guard import Guard, Limits
from foresift.errors import ForesiftError, UsageError, first_fault
from foresift.records import json_bytes
from foresift.sources.decoders import Decoders
from foresift.sources.item import Item
from foresift.stream.serving import RequestLoop

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; "
    "img-src blob: data:; media-src blob:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; "
    "form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The server has a token, and the request lacks it."},
    403: {"description": "The server has no token, and the request came by way of another site."},
    413: {"description": "The request is over a limit."},
    429: {"description": "The server is full. Try again after the seconds in Retry-After."},
}
_FORMS = {
    "/classify": "Send files as multipart/form-data in the field 'file', as with curl -F file=@a.jpg.",
    "/feedback": 'Send application/json: a list such as [{"id": "a.jpg", "label": "tennis"}].',
}


@dataclass(frozen=True)
class Answer:
    """One item's verdict. Frames have a `time`, and windows of sound an `end` too, in seconds."""

    id: str
    labels: list[str]
    concept: str | None
    scores: dict[str, float]
    stage: int | None
    unfamiliar: bool
    error: str | None
    status: str
    levels: dict[str, float]
    time: float | None = None
    end: float | None = None
    version: int | None = None


@dataclass(frozen=True)
class Label:
    """The true concept of an item, by the id in its verdict."""

    id: str
    label: str


def create_app(loop: RequestLoop, decoders: Decoders, token: str | None, limits: Limits) -> Guard:
    # FastAPI's own pages at /docs and /redoc would load scripts from a CDN.
    app = FastAPI(title="foresift", version=__version__, docs_url=None, redoc_url=None)
    app.add_exception_handler(RequestValidationError, _malformed)
    guarded = [Security(HTTPBearer(auto_error=False))] if token else []  # For OpenAPI; `Guard` enforces it.
    registry = loop.registry()
    page, script = (
        resources.files(__package__).joinpath(name).read_bytes() for name in ("page.html", "page.js")
    )

    @app.post("/classify", response_model=list[Answer], responses=_REFUSALS, dependencies=guarded)
    def classify(file: list[UploadFile]) -> Response:
        """Classify uploads. A file that cannot be read gets a verdict with an error."""
        try:
            with closing(_items(file, decoders, limits.items)) as items:  # Closing frees its decoder.
                return Response(json_bytes(loop.classify(items)), media_type="application/json")
        except ForesiftError as error:
            raise HTTPException(503, str(error), {"Retry-After": "5"}) from error

    @app.post("/feedback", responses=_REFUSALS | {409: {"description": "No --adapt."}}, dependencies=guarded)
    def feedback(labels: Annotated[list[Label], Body(max_length=limits.items)]) -> dict[str, int]:
        """Give the true labels of items that were classified earlier, for the thresholds to learn from."""
        try:
            accepted = loop.feedback([(each.id, each.label) for each in labels])
        except UsageError as error:
            raise HTTPException(422, str(error)) from error
        if accepted is None:
            raise HTTPException(
                409, "This server's thresholds are fixed. Start it with --adapt to use feedback."
            )
        return {"accepted": accepted}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers while the server is up, however busy."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, dependencies=guarded)
    async def metrics() -> Response:
        """Counts in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", response_class=HTMLResponse)
    async def home() -> Response:
        """A page to drop a photo on."""
        return HTMLResponse(page, headers=_PAGE_HEADERS)

    @app.get("/page.js", include_in_schema=False)
    async def home_script() -> Response:
        return Response(script, media_type="text/javascript", headers=_PAGE_HEADERS)

    return Guard(app, token, limits)


def _items(uploads: list[UploadFile], decoders: Decoders, most: int) -> Generator[Item, None, None]:
    """A video, a sound or a table gives several."""
    count = itertools.count(1)
    for number, upload in enumerate(uploads, 1):
        with closing(decoders.unpack(upload.filename or str(number), upload.file.read())) as pieces:
            for item, _ in pieces:
                if next(count) > most:
                    limit = f"{most:,} frames, windows or rows"
                    raise HTTPException(
                        413, f"The request holds over {limit}. Send less, or use `foresift run`."
                    )
                yield item


def _malformed(request: Request, error: Exception) -> Response:
    """Say what is wrong and what is right, without echoing the body, which may be large or not text."""
    assert isinstance(error, RequestValidationError)
    return JSONResponse({"detail": f"{first_fault(error.errors())}. {_FORMS[request.url.path]}"}, 422)
