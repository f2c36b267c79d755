"""Time the labelling page in Chromium on a large folder, and a retrain on many labels.

    python benchmarks/label_speed.py LABELLED_FOLDER_OR_TABLE... [--photos 50000]

The large folder is made of hard links to copies of the labelled photos, and is opened with the
classic views, which are computed all the while. The retrain uses SigLIP 2 and the first 2,000 labels.
"""

from __future__ import annotations

import argparse
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from harness import print_table
from playwright.sync_api import Page, sync_playwright

from foresift.app.label import answers
from foresift.app.label.server import Start, open_session
from foresift.review.labels import Label
from foresift.review.session import Session
from foresift.sources.item import Example
from foresift.sources.labelled import read_labelled

FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
LABELS = 2_000
PAGES = 15
TIME_KEYS = """addEventListener("keydown", (event) => requestAnimationFrame(() => setTimeout(() =>
  (window.delays ??= []).push(performance.now() - event.timeStamp))), true)"""
"""From a key's press until the next frame has been drawn. The page acts on a key within that frame."""


def fill_folder(folder: Path, examples: list[Example], count: int) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"{number:06}.jpg" for number in range(count)]
    for number, (path, example) in enumerate(zip(paths, cycle(examples))):
        if number < len(examples):
            shutil.copy(str(example.item.content), path)
        else:
            os.link(paths[number % len(examples)], path)
    return paths


def page_size(page: Page) -> str:
    tools = page.context.new_cdp_session(page)
    tools.send("HeapProfiler.collectGarbage")
    heap, nodes = tools.send("Runtime.getHeapUsage")["usedSize"], tools.send("Memory.getDOMCounters")["nodes"]
    return f"{heap / 1e6:.1f} MB of heap, {nodes:,} nodes"


def time_page(folder: Path, work: Path) -> list[tuple[str, str]]:
    command = [
        sys.executable,
        "-m",
        "foresift",
        "label",
        folder,
        "--work",
        work,
        "--port=0",
        "--views=classic",
    ]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        page.set_default_timeout(300_000)
        page.add_init_script(TIME_KEYS)
        began = time.perf_counter()
        with subprocess.Popen([*command, "--concepts=a,b"], stderr=subprocess.PIPE, text=True) as server:
            try:
                page.goto(re.search(r"http://\S+", server.stderr.readline())[0])
                page.wait_for_selector(".tile img")
                page.eval_on_selector(".tile img", "image => image.decode()")
                first, busy = time.perf_counter() - began, sum(psutil.Process(server.pid).cpu_times()[:2])
                rows = [
                    (
                        "From the command to the first photos",
                        f"{first:.1f} s ({busy:.1f} s of the server's CPU)",
                    )
                ]
                page.get_by_role("button", name="Folder order").click()
                page.wait_for_selector("h1:text-is('Folder order')")
                for number in range(1, PAGES + 1):
                    shown = page.get_attribute(".tile", "data-id")
                    for key in ("ArrowRight", "2", "1", "Enter"):
                        page.keyboard.press(key, delay=100)
                    page.wait_for_selector(f".tile:first-child:not([data-id='{shown}'])")
                    if number in (PAGES // 3, PAGES):
                        rows.append((f"The page after {number} grids", page_size(page)))
                middle, high = np.percentile(page.evaluate("delays"), [50, 95])
                rows.append(("From a key to its effect", f"{middle:.0f} ms; 95% within {high:.0f} ms"))
            finally:
                server.terminate()
    return rows


def settle(session: Session) -> None:
    while not session.sampler.finished or session.learner.behind:
        assert not answers.state(session)["problem"], answers.state(session)["problem"]
        time.sleep(0.2)


def time_retrain(scratch: Path, examples: list[Example]) -> tuple[str, str]:
    paths = fill_folder(scratch / "labelled", examples, len(examples))
    with open_session(scratch / "labelled", scratch / "retrain", Start(views="siglip2")) as session:
        settle(session)
        rows = [
            Label(session.folder.item_at(str(paths[row])), examples[row].labels, "chosen")
            for row in islice(np.random.default_rng(0).permutation(len(paths)), LABELS)
        ]
        session.work.bring_in(rows[:100])  # This loads the solvers and embeds the names.
        settle(session)
        began, busy = time.perf_counter(), time.process_time()
        session.work.bring_in(rows)
        settle(session)
        seconds, busy = time.perf_counter() - began, time.process_time() - busy
        return (
            f"A retrain on {session.learner.latest.taught:,} labels",
            f"{seconds:.1f} s ({busy:.1f} s of CPU)",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--photos", type=int, default=50_000, help="0 times only the retrain.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    examples = [example for data in arguments.data for example in read_labelled(data).examples]
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = Path(name), []
        if arguments.photos:
            fill_folder(scratch / "large", examples, arguments.photos)
            rows = time_page(scratch / "large", scratch / "work")
        print_table(["What", "Measured"], [*rows, time_retrain(scratch, examples)])


if __name__ == "__main__":
    main()
