"""What the page is told of a session, as plain data."""

from __future__ import annotations

import re
from collections import Counter
from statistics import fmean
from typing import Any

from foresift.app.label.cards import result_card
from foresift.errors import ForesiftError
from foresift.project.meaning import empty_leaves, leaf_costs
from foresift.project.schema import Project
from foresift.review.corrections import Corrections
from foresift.review.editing import descriptions_of, taxonomy_of
from foresift.review.folder import is_reserved
from foresift.review.measuring import checks_of, measure
from foresift.review.prediction import predict
from foresift.review.results import UNFINISHED
from foresift.review.session import Session
from foresift.review.work import label_of
from foresift.sources.labelled.sheets import RANDOM
from foresift.tuning.targets import WANTED

_EXAMPLES = 200
_PLACE = re.compile(
    r"(?:the project|.*?(project\.yaml(?:, line \d+)?))(?: \(.*?\))?: (.)|(?:targets|budget): (.)"
)
_SCRATCH = re.compile(rf"{re.escape(UNFINISHED)}\w+[/\\]")


def plain(message: str | None, by_hand: bool = False) -> str | None:
    """A message with no path of keys and no temporary folder. Only of a slip made `by_hand` is the line kept."""
    message = message and _SCRATCH.sub("", message)
    if not (message and (found := _PLACE.match(message))):
        return message
    first = found[2] or found[3]
    return (f"{found[1]}: {first}" if by_hand and found[1] else first.upper()) + message[found.end() :]


def effect(session: Session, project: Project, train: bool = True) -> dict[str, Any]:
    """What finishing would give under this project, or what that is `waiting` for."""
    work = session.work
    if session.learner.latest.model is None:
        return {"waiting": session.learner.latest.need}
    if (trial := session.rehearsal.trial(project, train)) is None:
        return {"waiting": "Training the full model", "pace": session.rehearsal.pace.to_dict()}
    corrections = Corrections(trial.model, taxonomy_of(project), work.labels)
    pairs = sorted(zip(trial.items, trial.verdicts, strict=True), key=lambda pair: pair[0].id)
    refusal, proven = trial.refusal, {}
    if refusal and refusal.support and refusal.target and refusal.target.concept == WANTED:
        proven = {"highest": refusal.support.highest}
    free = [(item, each) for item, each in pairs if not (is_reserved(item.id) or corrections.label_of(item))]
    prices = [each.trace.price for each in trial.verdicts if each.trace]
    return {
        "model": session.rehearsal.version,
        "refusal": refusal and plain(str(refusal)),
        **proven,
        "checks": len(free),
        "notes": list(map(plain, trial.notes)),
        "figures": predict(trial, corrections),
        "price": fmean(prices) * trial.model.trained.full_price if project.budget and prices else None,
        "examples": [
            result_card(corrections.result(verdict, item), work) for item, verdict in free[:_EXAMPLES]
        ],
    }


def figures(session: Session) -> dict[str, Any]:
    latest, labels, project = session.learner.latest, session.work.labels, session.work.project
    if (model := latest.model) is None:
        return {"checks": 0}
    checks = checks_of(labels, taxonomy_of(project))
    costs = leaf_costs(model.project, model.taxonomy, model.taxonomy.leaves)
    return measure(model, latest.verdicts, checks, costs) | {
        "trend": session.trend.measured(checks),
        "too_broad": sum(label.how == RANDOM for label in labels.values()) - len(checks),
    }


def state(session: Session) -> dict[str, Any]:
    work, folder = session.work, session.folder
    problems = session.problems()
    try:
        work.refresh()
    except ForesiftError as error:
        slip = str(error).replace(str(work.labels_file), work.labels_file.name)
        problems.insert(0, f"{slip} Until then, nothing is changed.")
    with work.lock:
        labels, project, revision, memo = work.labels, work.project, work.revision, work.memo
    running = session.is_sampling
    behind, latest, finish = session.learner.behind, session.learner.latest, session.results.state()
    descriptions, checks = descriptions_of(project), (id for id in latest.items if is_reserved(id))
    taxonomy = taxonomy_of(project)
    blanks = empty_leaves(Project(), taxonomy, taxonomy.concepts)
    counts = Counter(concept for label in labels.values() for concept in label.concepts)
    return {
        "work": work.id,
        "revision": revision,
        "reshaped": work.reshaped,
        "can_undo": work.can_undo,
        "rescued": work.rescued,
        "problem": plain(next(filter(None, problems), None), by_hand=True),
        "checks_left": running or behind or any(id in folder and not label_of(labels, id) for id in checks),
        "folder": folder.name,
        "sound": folder.is_sound,
        "noun": "sound" if folder.is_sound else "photo",
        "words": session.words,
        "subjects": session.sampler.has_subjects,
        "price": session.pricing.full_price if len(session.pricing.levels) > 1 else None,
        "files": len(folder.files),
        "listed": folder.listed.is_set(),
        "left_out": len(folder.left_out),
        "labelled": sum(bool(label.concepts) for label in labels.values()),
        "context": project.to_dict().get("context", ""),
        "concepts": [
            {
                "path": "/".join(concept),
                "name": taxonomy.name(concept),
                "leaf": not taxonomy.children[concept],
                "description": descriptions.get(concept, ""),
                "count": counts[concept],
                "blank": bool(blank),
                "key": memo.keys.get("/".join(concept)),
            }
            for concept, blank in zip(taxonomy.concepts, blanks, strict=True)
        ],
        "views": session.sampler.pace.to_dict() | {"running": running, "grouped": bool(latest.clusters)},
        "model": {
            "version": latest.version if latest.model else 0,
            "labels": latest.taught,
            "training": behind and bool(session.sampler.ready),
            "leaves": list(map("/".join, latest.suggested)),
            "need": latest.need,
        },
        "finish": finish | {"error": plain(finish["error"])},
    }
