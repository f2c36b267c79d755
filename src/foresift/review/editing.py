"""The edits that the page makes to a project: its concepts, and what its mistakes cost."""

from __future__ import annotations

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from foresift.errors import UsageError
from foresift.project.meaning import stated_concept
from foresift.project.schema import Project, nest
from foresift.tree.taxonomy import Concept, Taxonomy, fold_path, split_label
from foresift.tuning.targets import WANTED

MAX_NAME = 200
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff]")
_FOR_ALL = {"costs": "default", "targets": WANTED}
"""The names under which these keys speak of every concept that is not ignored."""
_BY_CONCEPT = ("costs", "targets", "shares", "descriptions")


@dataclass(frozen=True)
class Line:
    """A line of the outline of concepts. `was` is the path that it had, or None if it is new."""

    path: str
    description: str = ""
    was: str | None = None


@dataclass(frozen=True)
class Rule:
    """What is stated for one concept."""

    ignore: bool = False
    miss: float | None = None
    false_alarm: float | None = None
    recall: float | None = None
    precision: float | None = None


@dataclass(frozen=True)
class Settings:
    """`rules` go by each concept's path, and by "" for all together. `budget` is in milliseconds."""

    revision: str
    rules: dict[str, Rule]
    budget: float | None = None


@lru_cache(4)
def _taxonomy(concepts: str) -> Taxonomy:
    return Project.model_construct(concepts=json.loads(concepts)).taxonomy or Taxonomy(())


def taxonomy_of(project: Project) -> Taxonomy:
    """The project's taxonomy, which may be empty."""
    return _taxonomy(json.dumps(project.concepts))


def exact_concept(project: Project, path: Concept) -> Concept:
    """The project's own spelling of a whole path."""
    return taxonomy_of(project).spellings[fold_path(path)]


def concept_of(project: Project, written: Concept) -> Concept | None:
    """The concept that a label in a table means, or None."""
    with contextlib.suppress(KeyError):
        return exact_concept(project, written)
    with contextlib.suppress(UsageError):
        found = taxonomy_of(project).find(written)
        # `vehicle/other` is a new concept beside `animal/other`, not another way to write it.
        return (
            found if len(written) == 1 or fold_path(found)[-2:-1] in ((), fold_path(written)[-2:-1]) else None
        )
    return None


def _extended(taxonomy: Taxonomy, paths: Sequence[Concept]) -> Taxonomy:
    """`Taxonomy.extended`, for names that were typed on the page and must fit in a cell of labels.csv."""
    for path in paths:
        if not path or any(";" in name or len(name) > MAX_NAME or _CONTROL.search(name) for name in path):
            raise UsageError(
                f"{'/'.join(path)!r:.60} cannot name a concept. A name has 1 to {MAX_NAME} printable characters, "
                "and no semicolon."
            )
    return taxonomy.extended(paths)


def _stated(project: Project, key: str) -> dict[Concept, Any]:
    """A key's entries by concept, with those for all concepts under the root."""
    taxonomy = taxonomy_of(project)
    stated = project.to_dict().get(key, {}) if taxonomy.concepts else {}
    return {
        stated_concept(key, name, taxonomy, project.place(key, name)): value for name, value in stated.items()
    }


def _named(key: str, stated: Mapping[Concept, Any]) -> dict[str, Any]:
    return {"/".join(concept) or _FOR_ALL[key]: value for concept, value in stated.items()}


def check_names(project: Project) -> None:
    """Raise `UsageError` if a key speaks of a concept that the project lacks."""
    for key in _BY_CONCEPT:
        _stated(project, key)


def add_concepts(project: Project, paths: Iterable[Concept]) -> Project:
    """The project with these concepts; itself if it has them all."""
    taxonomy = taxonomy_of(project)
    if not (new := [path for path in paths if fold_path(path) not in taxonomy.spellings]):
        return project
    # A new concept may share its last name with an old one, so the old ones are named by their paths.
    keys = {key: _named(key, _stated(project, key)) for key in _BY_CONCEPT if taxonomy.concepts}
    return project.changed(concepts=nest(_extended(taxonomy, new)), **keys)


def descriptions_of(project: Project) -> dict[Concept, str]:
    stated = _stated(project, "descriptions")
    return {concept: "; ".join(texts) for concept, texts in stated.items()}


def with_outline(
    project: Project, lines: Sequence[Line], context: str
) -> tuple[Project, dict[Concept, Concept]]:
    """The project with these concepts, and what each old concept has become.

    Two lines of one path merge. The concept then has the descriptions of both, and the costs of the one that stayed.
    """
    outline = _extended(Taxonomy(()), [split_label(line.path) for line in lines])
    concepts = [outline.spellings[fold_path(split_label(line.path))] for line in lines]
    moves = {split_label(line.was): now for line, now in zip(lines, concepts, strict=True) if line.was}
    keys = {}
    described = {now for line, now in zip(lines, concepts, strict=True) if line.description.strip("; ")}
    for key in _BY_CONCEPT if project.concepts else ():
        kept = {(): ()} | moves
        stated = sorted(_stated(project, key).items(), key=lambda pair: kept.get(pair[0]) == pair[0])
        keys[key] = _named(key, {kept[old]: value for old, value in stated if old in kept})
    texts: dict[Concept, dict[str, None]] = defaultdict(dict)
    for line, now in zip(lines, concepts, strict=True):
        own = [text.strip() for text in line.description.split(";") if text.strip()]
        # A description stands in for the name, so in a merge a line that has none gives its name.
        texts[now] |= dict.fromkeys(own or split_label(line.was or line.path)[-1:] * (now in described))
    keys["descriptions"] = _named("descriptions", {now: list(own) for now, own in texts.items() if own})
    return project.changed(concepts=nest(outline) or None, context=context or None, **keys), moves


def settings_of(project: Project, revision: str, price: float) -> Settings:
    """`price` is that of all views, in milliseconds."""
    costs, targets = (_stated(project, key) for key in ("costs", "targets"))
    rules = {}
    for concept in costs | targets:
        stated = costs.get(concept, {}) | targets.get(concept, {})
        rules["/".join(concept)] = Rule(**{key: stated[key] for key in stated.keys() - {"confidence"}})
    share = project.budget_share(price)
    return Settings(revision, rules, share and round(share * price, 2))


def with_settings(project: Project, settings: Settings) -> Project:
    """An ignored concept keeps no costs and no target. A target keeps its confidence, which the page leaves out."""
    costs, targets, old = {}, {}, _stated(project, "targets")
    for path, rule in settings.rules.items():
        concept, stated = split_label(path), {key: at for key, at in vars(rule).items() if at is not None}
        if cost := {key: stated[key] for key in ("miss", "false_alarm") if key in stated} or rule.ignore:
            costs[concept] = "ignore" if rule.ignore else cost
        if not rule.ignore and (
            target := {key: stated[key] for key in ("recall", "precision") if key in stated}
        ):
            targets[concept] = target | {"confidence": old.get(concept, {}).get("confidence")}
    budget = None if settings.budget is None else f"{settings.budget:f}ms"
    return project.changed(costs=_named("costs", costs), targets=_named("targets", targets), budget=budget)
