"""What the user has said about how their folders and tables are laid out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from foresift.errors import UsageError, suggest
from foresift.tree.taxonomy import Taxonomy, fold, split_label

ROLES = (
    *("path", "folder", "label", "id", "group", "sequence", "split"),
    *("start", "end", "rest", "x", "y", "width", "height"),
    *("features", "ignore"),
)
"""What a column can be for. The last two take several names, joined by commas."""
BACKGROUND = ("background",)
"""The label of what has none of the others: a row of zeros in a one-hot sheet, or the rest of a recording."""
MIN_CONFIDENCE = 0.2
"""MegaDetector's own usual threshold for version 5."""


@dataclass(frozen=True)
class Layout:
    """Whatever is left at its default here is told from the data.

    `columns` maps a role to a column's name. `folders` says what each level of folders means, as in
    `group/label`. `taxonomy` is the declared one, if any. Detections below `min_confidence` are passed over.
    With `name_tables`, a row without an id is `a.csv#1`, not `1`, which keeps the rows of several tables apart.
    """

    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    folders: str | None = None
    keywords: bool = False
    several_labels: bool | None = None
    taxonomy: Taxonomy | None = None
    min_confidence: float = MIN_CONFIDENCE
    name_tables: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", {fold(role): name for role, name in self.columns.items()})
        for role in self.columns:
            if role not in ROLES:
                raise UsageError(
                    f"A column cannot have the role {role!r}.{suggest(role, ROLES)} The roles are: {', '.join(ROLES)}."
                )
        if not set(self.levels) <= {"group", "-", "label"} or self.levels.count("label") > 1:
            raise UsageError(
                f"folders is {self.folders!r}. Write 'group' or '-' for each level of folders and 'label' for the "
                "last, as in group/label."
            )

    @property
    def names(self) -> frozenset[str]:
        """The folded names of the declared concepts."""
        return self.taxonomy.names if self.taxonomy else frozenset()

    @property
    def levels(self) -> tuple[str, ...]:
        """The parts of `folders`."""
        return tuple(map(fold, split_label(self.folders or "")))


AUTOMATIC = Layout()
