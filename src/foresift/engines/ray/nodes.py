"""The placement with an actor per node: a pool computes views, and the tree's actors score and route them."""

from __future__ import annotations

import io
import logging
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from foresift.engines.pool import CachingHandler
from foresift.engines.ray.actors import Lost
from foresift.engines.ray.checks import negotiated_strategy
from foresift.engines.ray.hosts import ActorTree, Load
from foresift.engines.ray.workers import ray_pool
from foresift.model.classifying import ActivePolicy
from foresift.model.decision import believe
from foresift.model.model import CoreModel
from foresift.model.scorers import ExternalScorer, Scorer, SvmScorer, Views
from foresift.model.stages import Trained
from foresift.model.verdict import Verdict, write_verdicts
from foresift.sources.item import Item
from foresift.training.planning.plan import coalitions_of, evidence_behind, tune_thresholds
from foresift.tree import route
from foresift.tuning.evidence import build_problem
from foresift.tuning.solver import solve
from foresift.views.cache import ViewCache
from foresift.views.features import Features

log = logging.getLogger(__name__)

_REPORTED = 32  # The busiest nodes, which the table at the end of a run lists.


@dataclass(frozen=True, eq=False)
class NodeClassifier:
    """The scorer of one node, if it has any. `slope` turns its score into the log odds of the yes side."""

    scorer: Scorer | None
    slope: float

    @classmethod
    def of(cls, trained: Trained, node: int) -> NodeClassifier:
        stage = trained.stages[-1]
        own = (
            each.select([each.columns.tolist().index(node)])
            for each in stage.scorers[::-1]
            if isinstance(each, SvmScorer | ExternalScorer) and node in each.columns
        )
        return cls(next(own, None), stage.calibration.slope)

    def scores(self, views: Views, rows: np.ndarray) -> np.ndarray:
        """The raw scores of some rows of the views."""
        if self.scorer is None:
            return np.zeros(len(rows), np.float32)
        return self.scorer.score({name: views[name][rows] for name in self.scorer.views})[0][:, 0].astype(
            np.float32
        )


@dataclass(frozen=True)
class Viewed:
    """What the pool says of one good item."""

    views: dict[str, np.ndarray]
    novelty: float
    unfamiliar: bool


def view_items(
    trained: Trained, items: Sequence[Item], policy: ActivePolicy, cache: ViewCache | None
) -> list[Viewed | Verdict]:
    """The pool's work. Under local scoring all leaves share one limit, so the flag needs no node."""
    stage = trained.stages[-1]
    features = Features(items, trained.reading, cache)
    good, views = features.take(trained.views_of(stage))
    results: dict[int, Viewed | Verdict] = {
        index: Verdict.failed(items[index], error) for index, error in features.errors.items()
    }
    scores = np.zeros((len(good), stage.calibration.width), np.float32)
    distances: dict[str, np.ndarray] = {}
    for scorer in stage.scorers if good else ():
        if isinstance(scorer, SvmScorer):
            distances |= {view.name: view.distances(views[view.name]) for view in scorer.svms.views}
        else:  # The others are cheap, and the novelty score may need them.
            scores[:, scorer.columns], more = scorer.score(views)
            distances |= more
    for row, novelty in enumerate(stage.novelty_of(views, scores, distances) if good else ()):
        own = {name: values[row] for name, values in views.items()}
        results[good[row]] = Viewed(own, float(novelty), bool(novelty > policy.policy.limits[-1].max()))
    return [results[index] for index in range(len(items))]


@dataclass(frozen=True, eq=False)
class Agreement:
    """The round in which the actors settled, and the thresholds that they reported."""

    round: int
    thresholds: np.ndarray


class NodesEngine:
    """The driver hands out curves and writes the verdicts. It keeps a batch's views until the tree answers."""

    def __init__(self, model: CoreModel, workers: int, explain: bool, pins: Mapping[str, str]) -> None:
        self.workers = workers
        self._model, self._explain = model, explain
        tree, names = model.tree, model.tree.nodes
        self._numbers = {name: node for node, name in enumerate(names)}
        parents = {
            name: names[gate // 2] if gate >= 0 else None
            for name, gate in zip(names, tree.parent_gates, strict=True)
        }
        classifiers = {name: NodeClassifier.of(model.trained, node) for node, name in enumerate(names)}
        self._tree = ActorTree(parents, classifiers, pins)
        self._pool = ray_pool(CachingHandler(partial(view_items, model.trained), model.kind), workers)
        self._threads = ThreadPoolExecutor(3 * workers)
        self._agreements: dict[bytes, Agreement] = {}
        self._negotiating, self._counting = threading.Lock(), threading.Lock()
        self._scored: Counter[str] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        # In place of a node that an item never reached: the score that parts it as the training items were.
        mass = np.log(tree.gather(model.trained.priors))
        self._unscored = (mass[0::2] - mass[1::2]) / model.stages[-1].calibration.slope

    def wait_until_ready(self) -> None:
        self.agree(ActivePolicy(self._model.policy))
        self._pool.wait_until_ready()

    def submit(
        self, items: Sequence[Item], policy: ActivePolicy, cached: bool = False
    ) -> Future[list[Verdict]]:
        return self._threads.submit(self._classify, items, policy, self._pool.submit(items, policy, cached))

    def close(self) -> None:
        self._pool.close()
        self._tree.close()
        self._threads.shutdown(cancel_futures=True)
        self._report()

    def agree(self, policy: ActivePolicy, forgotten: Agreement | None = None) -> Agreement:
        """Have the actors negotiate on the curves behind a policy, unless they have and still remember."""
        basis = (policy.policy.shift, policy.policy.sharpness, policy.policy.limits)
        key = b"".join(np.asarray(part, np.float64).tobytes() for part in basis)
        with self._negotiating:
            if self._agreements.get(key) is forgotten or key not in self._agreements:
                latest = list(self._agreements.items())[-1:]  # A server may have two policies in flight.
                self._agreements = dict([*latest, (key, self._negotiate(policy))])
            return self._agreements[key]

    def _negotiate(self, policy: ActivePolicy) -> Agreement:
        model = self._model
        depth, coalitions = coalitions_of(model.project)
        priors = model.priors if policy.priors is None else policy.priors
        evidence, strategy = evidence_behind(model, priors, policy.policy), negotiated_strategy(model)
        tuned = (
            tune_thresholds(evidence, model.project, model.trained.seed) if model.project.capacities else None
        )
        problem = (
            build_problem(evidence, work=tuned.work, pinned=tuned.pinned)
            if tuned
            else build_problem(evidence)
        )
        assert strategy is not None
        solution = solve(problem, strategy, depth, coalitions=coalitions, carrier=self._tree.carry)
        counts = len(problem.nodes), len(self._tree.parts), solution.messages
        log.info("%d nodes in %d actors agreed on their thresholds in %d messages.", *counts)
        if differing := np.count_nonzero(
            ~np.isclose(solution.thresholds, policy.policy.thresholds, rtol=1e-9)
        ):
            log.warning(
                "The nodes chose other thresholds than the model's at %d gates, and use their own. "
                "Run `foresift tune` on this machine to bring the model in line.",
                differing,
            )
        return Agreement(self._tree.round, solution.thresholds)

    def _classify(
        self, items: Sequence[Item], policy: ActivePolicy, viewing: Future[list[Viewed | Verdict]]
    ) -> list[Verdict]:
        results = viewing.result()
        good = [(item, each) for item, each in zip(items, results, strict=True) if isinstance(each, Viewed)]
        decided = iter(
            self._decide([pair[0] for pair in good], [pair[1] for pair in good], policy) if good else ()
        )
        verdicts = (each if isinstance(each, Verdict) else next(decided) for each in results)
        return [replace(verdict, version=policy.version) for verdict in verdicts]

    def _decide(self, items: list[Item], viewed: list[Viewed], policy: ActivePolicy) -> list[Verdict]:
        model, stage = self._model, self._model.stages[-1]
        audited = np.array([policy.audits(item) for item in items])
        views = {name: np.array([each.views[name] for each in viewed]) for name in viewed[0].views}
        load, scores = Load(np.arange(len(items)), views, audited), np.tile(self._unscored, (len(items), 1))
        entering = audited | np.array([not each.unfamiliar for each in viewed])
        agreed = replace(policy.policy, thresholds=self._send(policy, load.part(entering), scores).thresholds)
        if agreed.one_label:  # To weigh one label against another takes the whole posterior.
            labels = route(model.tree, stage.calibration.local_scores(model.tree, scores), agreed.thresholds)
            ambiguous = entering & ~audited & (labels.sum(axis=1) > 1)
            self._send(policy, replace(load, everywhere=ambiguous).part(ambiguous), scores)
        novelty = np.array([each.novelty for each in viewed])
        beliefs = believe(model.trained, agreed, len(model.stages) - 1, scores, novelty)
        verdicts = write_verdicts(model.trained, model.costs, agreed, items, beliefs, explain=self._explain)
        for row, verdict in enumerate(verdicts):
            trace = verdict.trace
            assert trace is not None
            reached = {
                model.tree.leaves[leaf] for leaf in np.flatnonzero(trace.passed[model.tree.leaf_gates])
            }
            if audited[row]:
                trace = replace(trace, scores=(scores[row],), novelty=(viewed[row].novelty,))
            shown = {leaf: score for leaf, score in verdict.scores.items() if leaf in reached}
            numbers = verdict.leaf_numbers and [model.tree.leaves.index(leaf) + 1 for leaf in shown]
            verdicts[row] = replace(verdict, scores=shown, leaf_numbers=numbers, trace=trace)
        return verdicts

    def _send(self, policy: ActivePolicy, load: Load, scores: np.ndarray) -> Agreement:
        """Send items down the tree, and note the scores of the nodes that they reach."""
        agreement = None
        while True:
            agreement = self.agree(policy, forgotten=agreement)
            with suppress(Lost):
                visits = self._tree.send(agreement.round, load) if len(load.items) else []
                break
        with self._counting:
            for visit in visits:
                scores[visit.items, self._numbers[visit.node]] = visit.scores
                self._scored[visit.node] += len(visit.items)
                self._seconds[visit.node] += visit.seconds
        return agreement

    def _report(self) -> None:
        if not self._scored:
            return
        names = sorted(self._numbers, key=lambda name: -self._scored[name])
        entered = self._scored[self._model.tree.nodes[0]]
        figures = (Column(heading, justify="right") for heading in ("items", "share", "scored a second"))
        table = Table("node", *figures, box=None, pad_edge=False)
        for name in names[:_REPORTED]:
            count = self._scored[name]
            rate = f"{count / self._seconds[name]:,.0f}" if count else "-"
            table.add_row(Text(name), f"{count:,}", f"{count / entered:.1%}", rate)
        Console(file=(text := io.StringIO()), width=sys.maxsize, color_system=None).print(table)
        more = f"and {len(names) - _REPORTED:,} nodes with less to do" if len(names) > _REPORTED else ""
        log.info("%s", (text.getvalue() + more).rstrip())
