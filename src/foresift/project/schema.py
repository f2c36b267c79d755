"""The keys of a project, checked once, here."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    ValidationError,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from foresift.errors import UsageError, suggest
from foresift.project.document import Places, read_document
from foresift.sources.layout import MIN_CONFIDENCE, Layout
from foresift.tree.taxonomy import MAX_DEPTH, Concept, Taxonomy, fold, split_label

MAX_AMOUNT = 1e12
LAYOUT_KEYS = ("columns", "folders", "keywords", "min_confidence")
"""The keys that say how some data is laid out, and so may differ from one data set to the next."""


def _word(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else value


def _percent(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT), BeforeValidator(_percent)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_percent)]
Probability = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_percent)]


def _budget(value: Any, check: Callable[[Any], float]) -> float | str:
    """A share stays a number, and a time becomes text such as `40ms`."""
    time = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s)", fold(value)) if isinstance(value, str) else None
    if time and float(time[1]):
        return f"{float(time[1]) * (1000 if time[2] == 's' else 1):g}ms"
    try:
        return check(value)
    except ValidationError:
        if "," in str(value):
            raise ValueError(f"write {value!r:.60} with a decimal point") from None
        raise ValueError(
            f"expected a share above 0 and up to 1, or a time such as 40ms, not {value!r:.60}"
        ) from None


Budget = Annotated[Share, WrapValidator(_budget), PlainSerializer(lambda budget: budget)]
Texts = Annotated[
    list[str], BeforeValidator(lambda texts: texts if isinstance(texts, list | tuple) else [texts])
]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Match keys whatever their case, drop empty ones, and refuse unknown ones."""
        if not isinstance(given, Mapping):
            raise ValueError(
                f"expected keys such as {' or '.join(list(cls.model_fields)[:2])}, not {given!r:.60}"
            )
        known = {}
        for key, value in given.items():
            name = fold(str(key)).replace(" ", "_").replace("-", "_")
            if name not in cls.model_fields:
                message = f"unknown key {key!r}.{suggest(name, cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "{message}", {"message": message, "key": str(key)})
            if value is not None:
                known[name] = value
        return known


class CostRule(_Section):
    """The costs stated for one concept. What it leaves out comes from the concept above."""

    miss: Amount | None = None
    false_alarm: Amount | None = None
    ignore: bool = False


def _cost_rule(value: Any) -> Any:
    if _word(value) == "ignore":
        return {"ignore": True}
    if isinstance(value, str):
        raise ValueError(f"expected 'ignore' or costs such as {{miss: 5, false_alarm: 1}}, not {value!r:.60}")
    return value


class TargetRule(_Section):
    """A least precision or recall, and the confidence with which it is held. `none` takes a model's target back."""

    precision: Probability | None = None
    recall: Probability | None = None
    confidence: Probability = 0.9
    none: bool = False

    @model_validator(mode="after")
    def _names_a_measure(self) -> Self:
        if self.precision is None and self.recall is None and not self.none:
            raise ValueError("a target needs a precision or a recall, such as {precision: 0.95}")
        return self


def _target_rule(value: Any) -> Any:
    return {"none": True} if _word(value) == "none" else value


class Project(_Section):
    """A checked project. docs/project-file.md describes each key."""

    concepts: Any = None
    costs: dict[str, Annotated[CostRule, BeforeValidator(_cost_rule)]] = {}
    targets: dict[str, Annotated[TargetRule, BeforeValidator(_target_rule)]] = {}
    shares: dict[str, Amount] = {}
    views: list[str] | None = Field(default=None, min_length=1)
    prices: dict[str, Amount] = {}
    budget: Budget | None = None
    scoring: Annotated[Literal["joint", "local"], BeforeValidator(_word)] = "joint"
    strategy: Annotated[
        Literal["auto", "myopic", "foresighted", "centralized", "exact"], BeforeValidator(_word)
    ] = "auto"
    coalitions: dict[str, Annotated[int, Field(ge=0)] | list[str]] = {}
    capacities: dict[str, Share] = {}
    unfamiliar: bool = True
    one_label: bool = False
    several_labels: bool | None = None
    context: str = "a photo"
    descriptions: dict[str, Texts] = {}
    columns: dict[str, str] = {}
    folders: str | None = None
    keywords: bool = False
    min_confidence: Annotated[float, Field(ge=0, le=1), BeforeValidator(_percent)] = MIN_CONFIDENCE

    _places: Places = PrivateAttr(default_factory=Places)

    @field_validator("views", mode="before")
    @classmethod
    def _split_views(cls, views: Any) -> Any:
        return (
            [name.strip() for name in views.split(",") if name.strip()] if isinstance(views, str) else views
        )

    @field_validator("concepts")
    @classmethod
    def _nest_concepts(cls, concepts: Any) -> dict[str, Any]:
        return nest(Taxonomy(tuple(_paths(concepts, ()))))

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.coalitions and self.strategy != "foresighted":
            raise ValueError(f"coalitions need 'strategy: foresighted', not {self.strategy!r}")
        try:
            _ = self.layout
        except UsageError as error:
            raise ValueError(str(error)) from None
        return self

    def place(self, *keys: str | int) -> str:
        """Name the file, the line and the keys that lead to a value, for an error message."""
        return self._places.place(*keys)

    @property
    def taxonomy(self) -> Taxonomy | None:
        """The declared taxonomy, if there is one."""
        return Taxonomy(tuple(_paths(self.concepts, ()))) if self.concepts else None

    @property
    def layout(self) -> Layout:
        """What the project says of how its folders and tables are laid out."""
        return Layout(
            self.columns, self.folders, self.keywords, self.several_labels, self.taxonomy, self.min_confidence
        )

    def budget_share(self, full_price: float) -> float | None:
        """The budget as a share of `full_price`, the milliseconds of all views; None if it caps nothing."""
        budget: float | str = self.budget or 1.0
        share = float(budget.removesuffix("ms")) / (full_price or 1e-9) if isinstance(budget, str) else budget
        return share if share < 1 else None

    def to_dict(self) -> dict[str, Any]:
        """The project as plain data, without the keys that are at their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, **changes: Any) -> Project:
        """A copy with some keys replaced; None restores a key's default."""
        if _word(changes.get("strategy", "foresighted")) != "foresighted":
            changes.setdefault("coalitions", None)
        return _check(self.to_dict() | changes, self._places) if changes else self


ProjectLike = str | os.PathLike[str] | Mapping[str, Any] | Project | None


def read_project(project: ProjectLike) -> Project:
    """Check a project given as a file, as a dict with the same keys, or as None for all the defaults."""
    if isinstance(project, Project):
        return project
    given, places = read_document(project) if isinstance(project, str | os.PathLike) else (project, Places())
    return _check({} if given is None else given, places)


def _check(given: Any, places: Places) -> Project:
    try:
        project = Project.model_validate(given)
    except ValidationError as failure:
        error = failure.errors()[0]
        context, where, seen = error.get("ctx", {}), error["loc"], error["input"]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "unknown_key":
            where = (*where, context["key"])
        elif error["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, not {seen!r:.60}."
            if error["type"] == "literal_error":
                message += suggest(str(seen), context["expected"].split("'")[1::2])
            elif error["type"] == "float_parsing" and "," in str(seen):
                message += " Write numbers with a decimal point and no thousands mark."
        raise UsageError(f"{places.place(*where)}: {message.rstrip('.')}.") from None
    project._places = places
    return project


def _paths(concepts: Any, parent: Concept) -> list[Concept]:
    """Flatten nested dicts, lists and names into paths, parents first."""
    if len(parent) > MAX_DEPTH:
        raise ValueError(f"concepts are nested more than {MAX_DEPTH} levels deep, the limit")
    if concepts is None or concepts == "":
        return []
    if isinstance(concepts, list | tuple):
        return [path for entry in concepts for path in _paths(entry, parent)]
    if isinstance(concepts, str) and not parent[-1:] and "," in concepts:
        raise ValueError(f"write several concepts as a list: [{concepts:.60}]")
    paths = []
    for name, below in concepts.items() if isinstance(concepts, Mapping) else [(concepts, None)]:
        if len(split_label(str(name))) != 1:
            raise ValueError(f"{name!r} cannot name a concept: a name is not empty and holds no '/'")
        if isinstance(below, str) and "," in below:
            raise ValueError(f"write the concepts under {name!r} as a list: [{below:.60}]")
        concept = (*parent, *split_label(str(name)))
        paths += [concept, *_paths(below, concept)]
    return paths


def nest(taxonomy: Taxonomy, top: Concept = ()) -> dict[str, Any]:
    """Write a taxonomy as nested dicts, with None under each leaf."""
    return {child[-1]: nest(taxonomy, child) or None for child in taxonomy.children[top]}
