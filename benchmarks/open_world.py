"""What names alone can do: one concept, a few of many, all of them, and tags.

python benchmarks/open_world.py one|few|all|tags DATA [--test DATA] [-c PROJECT.yaml] [--views NAMES]

DATA serves as the unlabelled pictures. Its labels, or those of --test, only judge the result.
"""

from __future__ import annotations

import argparse
import logging
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import reduce
from unittest.mock import patch

import numpy as np
from harness import print_table
from scipy.special import softmax

import foresift
from foresift.model.step import classify_in_order
from foresift.project.schema import read_project
from foresift.training.data.dataset import read_dataset
from foresift.training.fitting.kinship import likeness
from foresift.views.cache import ViewCache
from foresift.views.catalogue import built_in_views
from foresift.views.vocabulary import Vocabulary, vocabulary
from foresift.views.words import LOGIT_SCALE, VIEW, as_words, embed_concepts, embed_texts

FEW, DRAWS, COMMON = 5, 5, 20


class Trial:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        data = read_dataset([arguments.test or arguments.data], read_project(None))
        self.data = replace(data, reading=replace(data.reading, size=224)).with_views(
            [built_in_views()[VIEW]]
        )
        self.counts = Counter(concept[-1] for concepts in self.data.truth for concept in concepts)
        self.names = sorted(self.counts)

    def truth(self, names: list[str]) -> np.ndarray:
        return np.array([[name in {each[-1] for each in own} for name in names] for own in self.data.truth])

    def verdicts(self, adapted: bool, **keys: object) -> list[foresift.Verdict]:
        unlabelled = self.arguments.data if adapted else None
        model = foresift.train(unlabelled=unlabelled, views=self.arguments.views, **keys)
        with closing(ViewCache()) as cache:
            return list(classify_in_order(model, [each.item for each in self.data.examples], cache=cache))

    def labels(self, names: list[str], adapted: bool, **keys: object) -> np.ndarray:
        return marks(self.verdicts(adapted, concepts=names, **keys), names)

    def zero_shot(self, names: list[str]) -> np.ndarray:
        """The logits of one phrase a concept."""
        texts = embed_texts([f"This is a photo of {as_words(name)}." for name in names])
        return LOGIT_SCALE * self.data.features[VIEW] @ texts.T


def marks(verdicts: list[foresift.Verdict], names: list[str]) -> np.ndarray:
    return np.array([[name in verdict.labels for name in names] for verdict in verdicts])


def f1(given: np.ndarray, truth: np.ndarray) -> float:
    return float(2 * (given & truth).sum() / (given.sum() + truth.sum()))


def best_f1(scores: np.ndarray, truth: np.ndarray) -> float:
    """Micro F1 at the one threshold that is best in hindsight."""
    hits = np.cumsum(truth.ravel()[np.argsort(-scores, axis=None)])
    return float((2 * hits / (np.arange(1, len(hits) + 1) + truth.sum())).max())


def without_kin(name: str) -> Vocabulary:
    """The vocabulary less the entry nearest to a name, its kinds, what it is a kind of, and all that read alike."""
    known = vocabulary()
    alike = likeness(embed_concepts([(name,)], {}), known.texts)[0]
    entry = alike.argmax() if (named := known.find(as_words(name))) is None else named
    kept = ~(known.within[entry] | known.within[:, entry] | (alike > 0.6)) | known.places
    names = [own for own, keep in zip(known.names, kept, strict=True) if keep]
    return Vocabulary(names, known.within[np.ix_(kept, kept)], known.rarity[kept], known.texts[kept])


def one(trial: Trial) -> None:
    """Each concept in turn as the only one, with the unlabelled pictures."""
    scores = {}
    for name in (name for name in trial.names if name != "empty"):
        whole = f1(trial.labels([name], True), trial.truth([name]))
        with patch("foresift.training.fitting.kinship.vocabulary", return_value=without_kin(name)):
            scores[name] = whole, f1(trial.labels([name], True), trial.truth([name]))
    common = [own for name, own in scores.items() if trial.counts[name] >= COMMON]
    scores |= {
        "Mean": np.mean([*scores.values()], 0),
        f"Mean of those with {COMMON} photos": np.mean(common, 0),
    }
    rows = [
        (name, trial.counts.get(name, ""), *(f"{each:.2f}" for each in own)) for name, own in scores.items()
    ]
    print_table(("Concept", "Photos", "F1", "Without its kin in the vocabulary"), rows)


def few(trial: Trial) -> None:
    """Five concepts are named, and the pictures of the others should get no label."""
    rows = []
    for seed in range(DRAWS):
        names = sorted(np.random.default_rng(seed).permutation(trial.names)[:FEW].tolist())
        truth, figures = trial.truth(names), []
        for given in (trial.labels(names, adapted) for adapted in (False, True)):
            figures += [given[~truth.any(axis=1)].any(axis=1).mean(), (given & truth).sum() / truth.sum()]
        rows.append((", ".join(names), figures))
    rows.append(("Mean", np.mean([figures for _, figures in rows], axis=0)))
    headings = ("Named", "Others labelled", "Recall", "With --unlabelled: others labelled", "Recall")
    print_table(headings, [(title, *(f"{each:.1%}" for each in figures)) for title, figures in rows])


def every(trial: Trial) -> None:
    """All concepts are named, by the project file or as the labels have them. Each mistake costs 1."""
    concepts: dict[str, dict] = {}
    for concept in sorted({concept for own in trial.data.truth for concept in own}):
        reduce(lambda parent, name: parent.setdefault(name, {}), concept, concepts)
    project = read_project(trial.arguments.project or {"concepts": concepts})
    names = sorted({*trial.names, *(leaf[-1] for leaf in project.taxonomy.leaves)})
    truth, rows = trial.truth(names), []
    ways = {"Plain zero-shot": softmax(trial.zero_shot(names), axis=1) > 0.5}
    for title, adapted in (("foresift", False), ("With --unlabelled", True)):
        ways[title] = marks(trial.verdicts(adapted, project=project), names)
    for title, given in ways.items():
        rows.append([title, f"{(given != truth).sum(axis=1).mean():.3f}"])
        if "empty" in names:
            blanks, empty = given[truth[:, names.index("empty")]], np.array(names) == "empty"
            rows[-1] += [f"{blanks[:, own].any(axis=1).mean():.1%}" for own in (empty, ~empty)]
    print_table(("Model", "Cost", "Blanks labelled empty", "Blanks with another label")[: len(rows[0])], rows)


def tags(trial: Trial) -> None:
    """Several labels a picture, beside plain zero-shot at its best threshold."""
    truth, plain = trial.truth(trial.names), trial.zero_shot(trial.names)
    rows = [("Zero-shot, sigmoid", f"{best_f1(plain, truth):.3f}", "")]
    rows.append(("Zero-shot, softmax", f"{best_f1(softmax(plain, axis=1), truth):.3f}", ""))
    for title, adapted in (("foresift", False), ("With --unlabelled", True)):
        given = trial.labels(trial.names, adapted, several_labels=True)
        rows.append((title, f"{f1(given, truth):.3f}", f"{(given.sum(axis=1) > 1).mean():.0%}"))
    print_table(("Model", "Micro F1", f"With several tags ({(truth.sum(axis=1) > 1).mean():.0%} have)"), rows)


if __name__ == "__main__":
    tasks = {"one": one, "few": few, "all": every, "tags": tags}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data")
    parser.add_argument("--test")
    parser.add_argument("-c", "--project")
    parser.add_argument("--views", help="siglip2 is quicker, as no cheap stage is trained")
    logging.getLogger("foresift").setLevel(logging.ERROR)
    parsed = parser.parse_args()
    tasks[parsed.task](Trial(parsed))
