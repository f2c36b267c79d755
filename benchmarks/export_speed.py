"""`foresift export --to table` as a whole process, beside a process that only parses the same JSON Lines.

python benchmarks/export_speed.py [--rows 100000 1000000]

The verdicts are those of a survey: 50 stations, bursts of three photos, and five scores each. Times are CPU seconds.
"""

import argparse
import os
import random
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from harness import measure, print_table

from foresift.model.verdict import Verdict
from foresift.records import json_bytes
from foresift.sources.item import Origin

SPECIES = ("fox", "badger", "deer", "boar", "hare", "marten", "squirrel", "jay")
PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def write_survey(path: Path, rows: int) -> None:
    draw = random.Random(0)
    with path.open("wb") as file:
        for number in range(rows):
            station, (burst, shot) = f"station{50 * number // rows:02}", divmod(number, 3)
            name = f"cards/{station}/DCIM/100RECNX/IMG_{number:07}.JPG"
            taken = datetime(2024, 5, 1) + timedelta(seconds=600 * burst % 10**7 + shot)
            leaves = draw.sample(SPECIES, 5)
            scores = dict(
                zip(leaves, sorted((round(draw.random(), 6) for _ in leaves), reverse=True), strict=True)
            )
            concept = f"animal/{leaves[0]}"
            verdict = Verdict(
                name,
                leaves[:1],
                concept,
                scores,
                stage=2,
                levels={"animal": 0.99, concept: scores[leaves[0]]},
                leaf_numbers=[SPECIES.index(leaf) + 1 for leaf in leaves],
                origin=Origin(name, station, taken, draw.randbytes(8).hex(), "RECONYX HF2X", source="cards"),
            )
            file.write(json_bytes(verdict.to_dict()) + b"\n")


def cpu_seconds(*arguments: object) -> tuple[float, float]:
    """Those of a Python process, and its peak megabytes."""
    before = sum(os.times()[2:4])
    megabytes = measure(*arguments).megabytes
    return sum(os.times()[2:4]) - before, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in parser.parse_args().rows:
            write_survey(verdicts := Path(folder, "verdicts.jsonl"), rows)
            parsing, _ = cpu_seconds("-c", PARSE, verdicts)
            seconds, megabytes = cpu_seconds("-m", "foresift", "export", verdicts, "--to", "table")
            figures = f"{parsing:.1f}", f"{seconds:.1f}", f"{seconds / parsing:.1f}", f"{rows / seconds:,.0f}"
            table.append((f"{rows:,}", *figures, f"{megabytes:.0f}"))
    print_table(("Rows", "Parsing, s", "`export`, s", "Ratio", "Rows a second", "MB"), table)


if __name__ == "__main__":
    main()
