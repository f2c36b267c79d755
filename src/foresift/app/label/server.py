"""Open the work folder, take in what the command line brings, and serve the page."""

from __future__ import annotations

import logging
import os
import sys
import threading
import webbrowser
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foresift.errors import UsageError, import_extra
from foresift.project.schema import LAYOUT_KEYS, Project, read_project
from foresift.review.editing import add_concepts, concept_of
from foresift.review.folder import Folder
from foresift.review.jobs import TRAINING_LOG, jobs_end_within
from foresift.review.labels import Label, cells_of
from foresift.review.session import Session
from foresift.review.work import Work
from foresift.sources.labelled import read_labelled
from foresift.tree.taxonomy import split_label
from foresift.views.catalogue import choose_views

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_EXIT_SECONDS = 2.0


@dataclass(frozen=True)
class Start:
    """What the command line brings. `layout` holds the project keys that say how `labels` is laid out."""

    project: Path | None = None
    concepts: str | None = None
    views: str | None = None
    labels: Path | None = None
    layout: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def open_session(photos: Path, work_path: Path, start: Start) -> Iterator[Session]:
    """The work folder's own project wins over a given one, so that the same command resumes the work."""
    given, own = read_project(start.project), work_path / "project.yaml"
    project = read_project(own) if (resumed := own.exists()) else _portable(given, start.project)
    if start.views:
        project = _portable(project.changed(views=start.views), None)
    folder = Folder(photos, project.views)
    choose_views(project.views, folder.reading.kind, folder=work_path)
    named = [path for path in map(split_label, (start.concepts or "").split(",")) if path]
    if not resumed:
        project = add_concepts(project, named)
    with closing(Work(work_path, folder, project)) as work:
        if work.project.views != project.views:
            work.save(work.project.changed(views=project.views))
        if resumed and start.project and not start.project.samefile(own):
            log.info(
                "Going on with %s, which holds your changes. To start over from %s, delete it.",
                own,
                start.project,
            )
        if resumed and (new := [path for path in named if concept_of(work.project, path) is None]):
            work.save(add_concepts(work.project, new))
        if start.labels:
            _bring_in(work, start.labels, given.changed(**start.layout))
        with closing(Session(work)) as session:
            yield session


def _portable(project: Project, source: Path | None) -> Project:
    """A project for the work folder: with whole paths to its networks, and no layout, as labels.csv has its own."""

    def whole(view: str) -> str:
        kind, _, path = view.partition(":")
        home = source.parent if source else Path()
        return (
            f"onnx:{(home / Path(path.strip()).expanduser()).resolve()}" if kind.lower() == "onnx" else view
        )

    return project.changed(
        views=project.views and list(map(whole, project.views)), **dict.fromkeys(LAYOUT_KEYS)
    )


def _bring_in(work: Work, data: Path, project: Project) -> None:
    labelled = read_labelled(data, layout=project.layout)
    if labelled.kind.tabular:
        raise UsageError(
            f"{data} names no files. Give --labels a folder tree, or a table with a 'path' column."
        )
    rows = []
    for example in labelled.examples:
        if isinstance(path := example.item.content, str):
            item = work.folder.item_at(path, example.item.part)
            cells = cells_of(item, example.group, rest_unknown=example.rest_unknown)
            rows.append(Label(item, example.labels, "imported", cells))
        else:
            work.folder.leave_out(example.place, str(example.item.error))
    log.info("Took %s new labels from %s.", f"{work.bring_in(rows):,}", data)


def serve(photos: Path, work: Path, start: Start, port: int, browser: bool) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    import_extra("fastapi", "serve")
    import_extra("uvicorn", "serve")

    from foresift.app.http.server import Server, listen
    from foresift.app.label.api import create_app

    # A download goes by way of a temporary file.
    logging.getLogger("foresift.exports").setLevel(logging.WARNING)
    training_log = logging.getLogger(TRAINING_LOG)
    training_log.propagate = False
    training_log.addHandler(logging.NullHandler())
    with listen(HOST, port) as listener, open_session(photos, work, start) as session:
        address = f"http://{HOST}:{listener.getsockname()[1]}/"
        log.info("Label at %s (Ctrl-C to stop). Your work is kept in %s.", address, work)
        if browser and sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        Server(create_app(session)).run_until_signal(listener)
    if not jobs_end_within(_EXIT_SECONDS):
        # Training cannot be interrupted, and Python cannot shut down under it. Every file is whole at any moment.
        os._exit(0)
