"""How many of a search's top ten are right, and how long a second search of a large archive takes.

python benchmarks/search.py FOLDER [PHOTOS]

FOLDER has a folder of photos for each concept, whose name is the query. The large archive holds PHOTOS (100,000) hard
links to copies of them, so its first search only hashes. The peer walks that archive and asks for each file's times.
"""

from __future__ import annotations

import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import foresift_process, measure, print_table

import foresift
from foresift.views.words import as_words

_WALK = "import os, sys; [os.stat(os.path.join(top, name)) for top, _, names in os.walk(sys.argv[1]) for name in names]"


def main(folder: str, photos: str = "100000") -> None:
    concepts = [path for path in sorted(Path(folder).iterdir()) if path.is_dir()]
    right = [
        sum(
            Path(hit.id).parent == concept
            for hit in foresift.search(folder, text=as_words(concept.name), n=10)
        )
        for concept in concepts
    ]
    print(f"Right among the top ten: {np.mean(right):.2f} on average, and at least {min(right)}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        smallest = sorted(Path(folder).glob("*/*.jpg"), key=os.path.getsize)[:100]
        copies = [shutil.copy(path, f"{scratch}/{number}.jpg") for number, path in enumerate(smallest)]
        archive = Path(scratch, "archive")
        for number in range(int(photos)):
            (archive / str(number // 500)).mkdir(parents=True, exist_ok=True)
            os.link(copies[number % len(copies)], archive / f"{number // 500}/{number}.jpg")
        foresift_process("search", archive, "--text", "tennis")
        runs = {
            "Walking the folders": measure("-c", _WALK, archive),
            "Words as before": foresift_process("search", archive, "--text", "tennis"),
            "New words": foresift_process("search", archive, "--text", f"kayak {secrets.token_hex(3)}"),
            "`--like`": foresift_process("search", archive, "--like", copies[0]),
        }
    print_table(
        ("Search", "Seconds", "MB"),
        [(name, f"{run.seconds:.1f}", f"{run.megabytes:.0f}") for name, run in runs.items()],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
