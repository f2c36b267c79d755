"""The routes of the labelling page. They are the page's own, and may change with it."""

import shutil
import tempfile
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import foresift
from foresift.app.http.guard import Guard, Limits
from foresift.app.label import answers, pictures
from foresift.app.label.cards import Card, Dealer, card_of, result_card
from foresift.errors import ForesiftError, ItemError, UsageError, first_fault
from foresift.review.editing import Line, Settings, settings_of, with_outline, with_settings
from foresift.review.folder import UnknownItem
from foresift.review.results import Query
from foresift.review.session import Session
from foresift.review.work import Change
from foresift.sources.item import Item
from foresift.sources.origin import described

MAX_CARDS = 200
_STATIC = Path(__file__).with_name("static")
_LIMITS = Limits(requests=32, upload_bytes=4 * 2**20)
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; frame-ancestors 'none'; "
    b"media-src blob:; base-uri 'none'; form-action 'none'",
    b"cross-origin-resource-policy": b"same-origin",  # Another site's page may not even show a picture.
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-cache",
}
_KEPT = {"Cache-Control": "private, max-age=600"}
_STATUSES = {UnknownItem: 404, ItemError: 422, UsageError: 422, ForesiftError: 500, OSError: 500}
_EXPORTS = {
    "results.csv": ("table", "A table with one row for each item and label"),
    "results.xlsx": ("table", "The same, for Excel"),
    "visits.csv": ("visits", "One row for each independent detection"),
    "megadetector.json": ("megadetector", "For Timelapse"),
    "raven.zip": ("raven", "A selection table for each recording"),
}
_FILES = {
    "verdicts.jsonl": "The results in full, for foresift export",
    "model.sift": "The model, for foresift run",
    "labels.csv": "Only the labels that you gave",
}


class _WithHeaders:
    """ASGI middleware that adds `_HEADERS` to each answer that lacks them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list((_HEADERS | dict(message["headers"])).items())
            await send(message)

        await self._app(scope, receive, add)


def create_app(session: Session) -> Guard:
    work, folder = session.work, session.folder

    async def same_work(request: Request) -> None:
        if request.method == "POST" and request.headers.get("foresift-work") != work.id:
            raise HTTPException(409, "This page belongs to another folder than the server's. Reload it.")

    app = FastAPI(openapi_url=None, dependencies=[Depends(same_work)])
    for failure in (*_STATUSES, RequestValidationError):
        app.add_exception_handler(failure, _refuse)
    app.mount("/static", StaticFiles(directory=_STATIC))
    unfit = "megadetector.json" if folder.is_sound else "raven.zip"
    downloads = {name: purpose for name, (_, purpose) in _EXPORTS.items() if name != unfit} | _FILES

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/api/state")
    def state() -> Response:
        return JSONResponse(answers.state(session) | {"downloads": downloads})

    @app.post("/api/labels")
    def change_labels(changes: Annotated[list[Change], Body(embed=True)]) -> dict[str, Any]:
        """The answer comes once the changes are on disk."""
        return {"refused": list(map(asdict, work.change(changes)))}

    @app.post("/api/concepts")
    def change_concepts(
        revision: Annotated[str, Body()], context: Annotated[str, Body()], concepts: list[Line]
    ) -> dict[str, str]:
        with work.lock:
            project, moves = with_outline(work.project, concepts, context)
            work.edit_concepts(revision, project, moves)
            session.trend.rename(moves)
            return {"revision": work.revision}

    @app.post("/api/concepts/undo")
    def undo_concepts() -> dict[str, str]:
        session.trend.rename(work.undo_edit())
        return {"revision": work.revision}

    @app.post("/api/rescue")
    def settle_rescue(keep: Annotated[bool, Body(embed=True)]) -> dict[str, int]:
        work.settle_rescue(keep)
        return {"rescued": work.rescued}

    @app.get("/api/groups")
    def groups() -> list[dict[str, Any]]:
        return Dealer(work, session.learner).groups()

    @app.post("/api/cards")
    def cards(
        name: Annotated[str, Body(alias="list")],
        count: Annotated[int, Body(ge=0, le=MAX_CARDS)],
        without: Annotated[frozenset[str], Body()] = frozenset(),
    ) -> list[Card]:
        return list(islice(Dealer(work, session.learner, without, session.rehearsal.last).cards(name), count))

    @app.get("/api/neighbours/{id}")
    def neighbours(id: str) -> list[Card]:
        def card(item: Item) -> Card:
            taken = described(item).origin.taken
            return card_of(item, folder, work.labels, taken=taken and taken.isoformat(" ", "seconds"))

        return list(map(card, folder.neighbours(folder.find(id))))

    @app.get("/pictures/{size}/{id}")
    def picture(size: Literal["small", "large", "full"], id: str, whole: bool = False) -> Response:
        item, sampler = folder.find(id), session.sampler
        drawn = pictures.draw(item, sampler.reading, size, None if whole else sampler.subject(item))
        may_get_a_box = sampler.reading.detail and not sampler.ready
        return Response(drawn, 200, None if may_get_a_box else _KEPT, "image/jpeg")

    @app.get("/sounds/{id}")
    def sound(id: str) -> Response:
        if not folder.is_sound:
            raise UnknownItem("The folder holds pictures.")
        return Response(pictures.record(folder.find(id), session.sampler.reading), 200, _KEPT, "audio/wav")

    @app.get("/api/figures")
    def figures() -> dict[str, Any]:
        return answers.figures(session)

    @app.get("/api/settings")
    def settings() -> Settings:
        with work.lock:
            return settings_of(work.project, work.revision, session.pricing.full_price)

    @app.post("/api/effect")
    def effect(settings: Settings, train: bool = True) -> dict[str, Any]:
        return answers.effect(session, with_settings(work.project, settings), train)

    @app.post("/api/settings")
    def change_settings(settings: Settings) -> dict[str, str]:
        session.check(with_settings(work.project, settings))
        with work.lock:
            work.check_revision(settings.revision)
            work.save(with_settings(work.project, settings))
            return {"revision": work.revision}

    @app.post("/api/finish")
    def finish() -> dict[str, Any]:
        session.results.start()
        return session.results.state()

    @app.post("/api/finish/stop")
    def stop() -> dict[str, Any]:
        session.results.cancel()
        return session.results.state()

    @app.post("/api/results")
    def results(query: Query) -> dict[str, Any]:
        if not 0 <= query.count <= MAX_CARDS:
            raise UsageError(f"A page holds 0 to {MAX_CARDS} results.")
        page = session.results.browse(query)
        return page | {"cards": [result_card(each, work) for each in page["cards"]]}

    @app.get("/downloads/{name}")
    def download(name: str) -> Response:
        session.results.merge()
        if (
            name not in downloads
            or not (work.path / name if name in _FILES else session.results.file).exists()
        ):
            raise HTTPException(404, "There is no such download yet.")
        content = (work.path / name).read_bytes() if name in _FILES else _exported(session.results.file, name)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, 200, headers, "application/octet-stream")

    return Guard(_WithHeaders(app), None, _LIMITS)


def _exported(verdicts: Path, name: str) -> bytes:
    """An export that is a folder comes as a zip archive."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, name.removesuffix(".zip"))
        try:
            foresift.export(verdicts, to=_EXPORTS[name][0], output=output)
        except ForesiftError as error:
            raise ForesiftError(str(error).replace(str(output), name)) from error
        if name.endswith(".zip"):
            output.mkdir(exist_ok=True)
            output = Path(shutil.make_archive(str(output), "zip", output))
        return output.read_bytes()


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # The body is not echoed, as it may be large or not text.
        return JSONResponse({"detail": f"{first_fault(error.errors())}."}, 422)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": answers.plain(str(error))}, status)
