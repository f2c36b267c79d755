"""`foresift demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

_MARK = ".foresift-demo"
_STEPS = (
    "train train -c project.yaml -o digits.sift",
    "eval digits.sift test --report report.html",
    "run digits.sift test -o verdicts.jsonl --overwrite",
    "run digits.sift digits.mp4 --events",
)


def command(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to put its files.")] = Path(
        "foresift-demo"
    ),
) -> None:
    """Train, evaluate, report and stream on bundled handwritten digits, offline."""
    import contextlib
    import shlex

    from foresift.app.demo_data import write_demo_data
    from foresift.app.main import app
    from foresift.errors import UsageError

    made = ("train", "test", "project.yaml", "digits.mp4", "digits.sift", "report.html", "verdicts.jsonl")
    if not (folder / _MARK).exists() and (taken := [name for name in made if (folder / name).exists()]):
        raise UsageError(
            f"{folder} already holds {taken[0]}, which the demo would replace. Name another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    shown = write_demo_data(folder)
    print(f"Wrote handwritten digits, a project file and a video. The video shows: {', '.join(shown)}.")
    print(f"\n$ cd {shlex.quote(str(folder))}")
    with contextlib.chdir(folder):
        for step in _STEPS:
            print(f"\n$ foresift {step}", flush=True)
            if status := app(step.split(), standalone_mode=False):
                raise SystemExit(status)
    print(f"\nOpen {folder / 'report.html'} to see the report.")
