"""`foresift init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    data: Annotated[Path, Argument(help="A folder tree whose folders name the concepts, or a table.")],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("project.yaml"),
) -> None:
    """Write a commented project file for labelled data."""
    from collections import Counter

    from foresift.errors import UsageError
    from foresift.files import write_atomically
    from foresift.model.labels import match_labels
    from foresift.project.template import project_template
    from foresift.sources.labelled import read_labelled
    from foresift.tree import Taxonomy
    from foresift.views.catalogue import choose_views, table_columns

    if output.exists():
        raise UsageError(
            f"{output} exists, and may hold your edits. Delete it, or give another name with -o."
        )
    labelled = read_labelled(data)
    taxonomy = Taxonomy.from_labels(example.label for example in labelled.examples)
    counts = Counter(match_labels(labelled.examples, taxonomy))
    families = dict.fromkeys(
        view.family for view in choose_views(None, labelled.kind, table_columns(labelled))
    )
    write_atomically(output, project_template(taxonomy, counts, list(families)).encode())
    print(
        f"Wrote {output} with {len(taxonomy.leaves):,} leaves. Edit it, then give it to `foresift train` with -c."
    )
