"""Replay the labelling page from no labels to Finish, and compare what Decide predicted with the true outcome.

    python benchmarks/label_decide.py TABLE [--blank empty] [--photos 300] [--labels 140] [--seeds 7]

Each seed takes its own stretch of the table as the folder, and answers with the true labels. Even seeds work through
the queue. Odd seeds accept groups, which labels the easiest photos, and give the queue only a third of their answers.
Then each setting is tried on Decide and finished.
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from harness import print_table

from foresift.app.label import answers
from foresift.app.label.cards import Dealer
from foresift.app.label.server import Start, open_session
from foresift.review.session import Session
from foresift.review.work import Change
from foresift.sources.labelled import read_labelled

ROUND = 20


def settings(blank: str) -> dict[str, dict]:
    ignore = {"costs": {blank: "ignore"}, "targets": None}
    return {
        "Ignore": ignore,
        "A miss costs 5": ignore | {"costs": {blank: "ignore", "default": {"miss": 5}}},
        "Keep 80%": ignore | {"targets": {"wanted": {"recall": 0.8}}},
        "Keep 85%": ignore | {"targets": {"wanted": {"recall": 0.85}}},
    }


def settle(session: Session) -> dict:
    while (
        (state := answers.state(session))["views"]["running"]
        or state["model"]["training"]
        or state["finish"]["step"]
    ):
        time.sleep(0.2)
    assert not state["problem"], state["problem"]
    return state


def answer(session: Session, truth: dict[str, str], name: str, count: int, how: str) -> None:
    cards = islice(Dealer(session.work, session.learner).cards(name), count)
    session.work.change(
        [
            Change(card["id"], None, [truth[card["name"]]], "random" if card.get("random") else how)
            for card in cards
        ]
    )


def label(session: Session, truth: dict[str, str], labels: int, groups: bool) -> None:
    concepts = cycle(sorted(set(truth.values())))
    settle(session)
    while groups and len(session.work.labels) < 2 * labels // 3:
        answer(session, truth, f"concept:{next(concepts)}", ROUND // 2, "accepted")
    while left := labels - settle(session)["labelled"]:
        answer(session, truth, "queue", min(left, ROUND), "queue")


def outcomes(session: Session, truth: dict[str, str], blank: str) -> Iterator[tuple[str, dict, dict | None]]:
    """For each setting, Decide's figures and the true ones; None where Decide said that Finish would refuse."""
    work = session.work
    for name, keys in settings(blank).items():
        work.save(work.project.changed(**keys))
        while "waiting" in (effect := answers.effect(session, work.project)):
            time.sleep(0.2)
        session.results.start()
        assert settle(session)["finish"]["error"] == effect["refusal"]
        if effect["refusal"]:
            yield name, effect["figures"], None
            continue
        verdicts = list(map(json.loads, work.results_file.read_text().splitlines()))
        gone = np.array([each["status"] == "ignored" for each in verdicts])
        blanks = np.array([truth[Path(each["id"]).name] == blank for each in verdicts])
        real = {"ignored": gone.sum(), "dropped": gone[blanks].mean(), "lost": gone[~blanks].mean()}
        yield name, effect["figures"], real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--blank", default="empty")
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--labels", type=int, default=140)
    parser.add_argument("--seeds", type=int, default=7)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    examples, rows, within = read_labelled(arguments.table).examples, [], []
    for seed, start in enumerate(
        np.linspace(0, len(examples) - arguments.photos, arguments.seeds, dtype=int)
    ):
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "photos")).mkdir()
            own = examples[start : start + arguments.photos]
            truth = {Path(shutil.copy(each.item.path, folder)).name: each.labels[0][-1] for each in own}
            concepts = ",".join(sorted(set(truth.values())))
            with open_session(folder, Path(scratch, "work"), Start(concepts=concepts)) as session:
                label(session, truth, arguments.labels, groups=seed % 2 == 1)
                for name, said, real in outcomes(session, truth, arguments.blank):
                    cells = ["refused by both", "", ""]
                    if real:
                        within.append(
                            [said[key]["low"] - 1e-9 <= real[key] <= said[key]["high"] + 1e-9 for key in real]
                        )
                        cells = [f"{said['ignored']['value']:.0f} / {real['ignored']}"] + [
                            "{value:.0%} ({low:.0%} to {high:.0%}) / {0:.0%}".format(real[key], **said[key])
                            for key in ("dropped", "lost")
                        ]
                    rows.append([seed, name, *cells])
    print_table(["Seed", "Setting", "Ignored: Decide / Finish", "Blanks dropped", "Wanted lost"], rows)
    ignored, dropped, lost = np.sum(within, axis=0)
    print(
        f"Of {len(within)} that finished, within the range: count {ignored}, dropped {dropped}, lost {lost}."
    )


if __name__ == "__main__":
    main()
