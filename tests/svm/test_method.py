"""The eight checks that prove the solvers, against cvxpy, libsvm, Newton's method and dense formulas."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.svm import SVC
from svm import svm_oracle as oracle

from foresift import MultiplexSVC
from foresift.svm.kernels import fit_kernel
from foresift.svm.landmark import BIAS_FEATURE, Placement
from foresift.svm.multiplex import Multiplex, ScaledView, SolverSettings
from foresift.svm.problem import SVMProblem, dual_objective
from foresift.svm.tasks import ViewData, fit_tasks

LABELLED, NODES, STRENGTH, COST = 30, 45, 2.0, 3.0
GRAPHS = ("plain", "knn", "within_class")
TIGHT = {"standardize": False, "view_shares": "equal", "tol": 1e-9, "max_iter": 100_000}


class Case:
    """Two views of 30 labelled rows, 15 unlabelled ones and 15 new ones, with the oracle's bases."""

    def __init__(self, classes):
        rows, y = oracle.blobs(60 // classes, classes, spread=1.5)
        self.y = y[:LABELLED]
        self.nodes, self.new = np.hsplit(rows[:NODES], [3]), np.hsplit(rows[NODES:], [3])
        self.targets = oracle.one_against_rest(self.y)
        laplacians = [None, oracle.knn_laplacian(self.nodes), oracle.class_laplacian(self.y, NODES)]
        self.grams = [oracle.rbf(nodes, new) for nodes, new in zip(self.nodes, self.new, strict=True)]
        self.bases = [oracle.base(*gram, L, STRENGTH, LABELLED) for gram in self.grams for L in laplacians]

    def machine(self, solver="exact"):
        plan = SolverSettings(solver, GRAPHS, STRENGTH, Placement.uniform(NODES, NODES, 0), 0)
        kernels = [fit_kernel("rbf", nodes, False) for nodes in self.nodes]
        views = [
            ScaledView.build(kernel, kernel.scaled(nodes, np.float64), LABELLED, plan)
            for kernel, nodes in zip(kernels, self.nodes, strict=True)
        ]
        return Multiplex(views, np.full(2, 0.5), self.y, plan)

    def problem(self, squared=True, tolerance=1e-9):
        return SVMProblem(self.targets, np.full(LABELLED, COST), squared, tolerance, 100_000)

    def collapsed_scores(self, machine, fitted):
        coefficients, bias = machine.collapse(fitted)
        return bias + sum(
            space.kernel.between(space.kernel.scaled(new, np.float64), space.anchors) @ own
            for space, new, own in zip(machine.spaces, self.new, coefficients, strict=True)
        )


def solve_primal(case, p, squared):
    """Solve the primal on explicit features. Return the objective, mu and the new rows' scores."""
    count, tasks = len(case.bases), case.targets.shape[1]
    mu, bias = cp.Variable(count, nonneg=True), cp.Variable((1, tasks))
    penalty, train, test = 0, np.ones((LABELLED, 1)) @ bias, np.ones((len(case.new[0]), 1)) @ bias
    for number, (_, _, scale, laplacian) in enumerate(case.bases):
        gram, columns = case.grams[number // len(GRAPHS)]
        values, vectors = (part[..., 1:] for part in np.linalg.eigh(gram))
        features = vectors * np.sqrt(values)
        root = np.linalg.cholesky(np.eye(NODES - 1) + features.T @ laplacian @ features)
        weights = cp.Variable((NODES - 1, tasks))
        penalty += scale * cp.quad_over_lin(root.T @ weights, mu[number]) / 2
        train += features[:LABELLED] @ weights
        test += columns.T @ (vectors / np.sqrt(values)) @ weights
    slack = cp.pos(1 - cp.multiply(case.targets, train))
    loss = cp.sum_squares(slack) if squared else cp.sum(slack)
    problem = cp.Problem(cp.Minimize(penalty + COST * count ** (1 / p - 1) * loss), [cp.norm(mu, p) <= 1])
    problem.solve(cp.SCS, eps=1e-9, max_iters=200_000)
    return problem.solution.opt_val, mu.value, test.value


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:cvxpy")  # At p = 1 some weights are zero.
@pytest.mark.parametrize("p", [1, 4 / 3, 2, 4])
@pytest.mark.parametrize(("classes", "squared"), [(2, False), (3, True)])
def test_1_equals_a_convex_solve_of_the_primal(classes, squared, p):
    case = Case(classes)
    objective, mu, scores = solve_primal(case, p, squared)
    machine, problem = case.machine(), case.problem(squared, 2e-8)
    fitted = machine.fit(problem, p)
    duals, shrink = fitted.solution.duals, len(mu) ** (1 / p - 1)
    assert fitted.converged
    reached = shrink * dual_objective(problem, duals, fitted.weights @ machine.energies(duals))
    assert reached == pytest.approx(objective, rel=1e-7)
    np.testing.assert_allclose(fitted.weights / shrink, mu, atol=1e-3)
    np.testing.assert_allclose(case.collapsed_scores(machine, fitted), scores, atol=1e-3)


def libsvm_scores(gram, columns, y, cost=COST, **options):
    """libsvm caches its kernel in float32, so its support vectors' duals are solved again in float64."""
    model = SVC(kernel="precomputed", C=cost, tol=1e-9).fit(gram, y, **options)
    support, duals = model.support_, model.dual_coef_[0].copy()
    ceiling = cost * options.get("sample_weight", np.ones(len(y)))[support]
    free = np.abs(duals) < ceiling - 1e-9
    block = gram[np.ix_(support[free], support)]
    system = np.pad(block[:, free], (0, 1), constant_values=1)
    system[-1, -1] = 0
    wanted = np.append(np.sign(duals[free]) - block[:, ~free] @ duals[~free], -duals[~free].sum())
    *duals[free], bias = np.linalg.solve(system, wanted)
    scores = columns[support].T @ duals + bias
    np.testing.assert_allclose(scores, model.decision_function(columns.T), atol=1e-3)
    return scores


@pytest.mark.parametrize("copies", [1, 4])
def test_2_one_plain_base_or_copies_of_it_equal_libsvm(copies):
    (X, y), new = oracle.blobs(30, 2, spread=2), oracle.blobs(10, 2, seed=1)[0]
    model = MultiplexSVC([7] * copies, graphs=[], loss="hinge", **TIGHT).fit(np.tile(X, copies), y)
    scores = model.decision_function(np.tile(new, copies))
    np.testing.assert_allclose(scores, libsvm_scores(*oracle.rbf(X, new), y), atol=1e-6)


def test_sample_and_class_weights_equal_libsvm():
    (X, y), new = oracle.blobs(30, 2, spread=3), oracle.blobs(10, 2, seed=1)[0]
    weights = np.random.default_rng(0).uniform(0.05, 1, len(y))
    model = MultiplexSVC(graphs=[], loss="hinge", class_weight={0: 0.3, 1: 2}, **TIGHT).fit(X, y, weights)
    expected = libsvm_scores(*oracle.rbf(X, new), y, sample_weight=weights * np.array([0.3, 2])[y])
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["linear", "poly", "chi2", "precomputed"])
def test_each_kernel_equals_libsvm_on_its_formula(kind):
    rows, y = oracle.blobs(40, 2, spread=2)
    rows, y = np.abs(rows), y[:60]
    products = (rows - rows[:60].mean(axis=0)) @ (rows[:60] - rows[:60].mean(axis=0)).T
    chi2 = ((rows[:, None] - rows[:60]) ** 2 / (rows[:, None] + rows[:60])).sum(axis=2)
    values = {
        "linear": products,
        "poly": (1 + products / products.diagonal().mean()) ** 3,
        "chi2": np.exp(-chi2 / chi2[:60].mean()),
        "precomputed": np.minimum(rows[:, None], rows[:60]).sum(axis=2),
    }[kind]
    X = values if kind == "precomputed" else rows
    model = MultiplexSVC(kernel=kind, graphs=[], loss="hinge", **TIGHT).fit(X[:60], y)
    expected = libsvm_scores(*oracle.normalised(values[:60], values[60:].T), y)
    np.testing.assert_allclose(model.decision_function(X[60:]), expected, atol=1e-6)


def test_3_graphs_of_no_strength_equal_plain_mkl():
    (X, y), new = oracle.blobs(15), oracle.blobs(5, seed=1)[0]
    plain = MultiplexSVC([3, 4], graphs=[], **TIGHT).fit(X, y)
    idle = MultiplexSVC([3, 4], graphs=list(GRAPHS), graph_strength=0, **TIGHT).fit(X, y)
    np.testing.assert_allclose(idle.decision_function(new), plain.decision_function(new), atol=1e-6)
    np.testing.assert_allclose(idle.weights_.sum(axis=1), plain.weights_[:, 0], atol=1e-6)


@pytest.mark.parametrize("graph", ["knn", "within_class", "subclass", "full", "adjacency"])
def test_3_one_base_is_the_graph_embedded_svm(graph):
    rows, y = oracle.blobs(30, 2, spread=2)
    halves = np.arange(60) % 2
    rows[:, 0] += 30 * halves  # So that each class has two plain clusters.
    nodes, new, y = rows[:NODES], rows[NODES:], y[:LABELLED]
    chain = np.eye(NODES, k=1)
    laplacian = {
        "knn": oracle.knn_laplacian([nodes]),
        "within_class": oracle.class_laplacian(y, NODES),
        "subclass": oracle.class_laplacian(2 * y + halves[:LABELLED], NODES),
        "full": oracle.full_laplacian([nodes]),
        "adjacency": oracle.normalised_laplacian(chain + chain.T),
    }[graph]
    model = MultiplexSVC(graphs=[graph], graph_strength=STRENGTH, loss="hinge", **TIGHT)
    adjacency = sparse.csr_array(chain) if graph == "adjacency" else None
    model.fit(nodes[:LABELLED], y, X_unlabeled=nodes[LABELLED:], adjacency=adjacency)
    kernel, columns, *_ = oracle.base(*oracle.rbf(nodes, new), laplacian, STRENGTH, LABELLED)
    expected = libsvm_scores(kernel[:LABELLED, :LABELLED], columns[:LABELLED], y)
    assert model.weights_.tolist() == [[1.0]]
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-6)


def test_4_bases_are_kernels_and_extend_to_new_rows():
    case = Case(3)
    machine = case.machine()
    for base, (_, _, scale, laplacian) in zip(machine.bases, case.bases, strict=True):
        space, (gram, columns) = machine.spaces[base.view], case.grams[base.view]
        block = base.scale * space.block(base)
        np.testing.assert_allclose(block, block.T, atol=1e-10)
        assert np.linalg.eigvalsh(block)[0] > -1e-10
        coefficients, bias = space.collapse([base], np.ones(1), np.eye(LABELLED))
        rows = space.kernel.scaled(np.vstack([case.nodes[base.view][:LABELLED], case.new[base.view]]), float)
        extended = space.kernel.between(rows, space.anchors) @ coefficients + bias
        np.testing.assert_allclose(extended[:LABELLED], block, atol=1e-10)
        expected = columns - gram @ np.linalg.solve(np.eye(NODES) + laplacian @ gram, laplacian @ columns)
        np.testing.assert_allclose(scale * extended[LABELLED:], expected[:LABELLED].T, atol=1e-10)


@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_5_collapsed_scores_equal_uncollapsed_ones(solver):
    case = Case(3)
    machine = case.machine(solver)
    fitted = machine.fit(case.problem(tolerance=1e-5), 2)
    columns = sum(weight * base[1] for weight, base in zip(fitted.weights, case.bases, strict=True))
    expected = columns[:LABELLED].T @ fitted.solution.duals + fitted.solution.bias
    np.testing.assert_allclose(case.collapsed_scores(machine, fitted), expected, atol=1e-10, rtol=0)


def test_6_landmarks_on_all_nodes_give_the_exact_kernel():
    case = Case(3)
    weights = np.random.default_rng(0).uniform(size=len(case.bases))
    features = case.machine("landmark").mix(weights).features
    expected = sum(weight * base[0] for weight, base in zip(weights, case.bases, strict=True))
    np.testing.assert_allclose(features @ features.T, expected[:LABELLED, :LABELLED], atol=1e-10, rtol=0)


def newton_objective(features, signs):
    weights = np.zeros(features.shape[1])
    for _ in range(50):
        inside = features[signs * (features @ weights) < 1]
        hessian = np.eye(len(weights)) + 2 * COST * inside.T @ inside
        weights = np.linalg.solve(hessian, 2 * COST * inside.T @ signs[signs * (features @ weights) < 1])
    return weights @ weights / 2 + COST * np.sum(np.maximum(0, 1 - signs * (features @ weights)) ** 2)


def test_7_loose_coordinate_descent_is_near_newton():
    X, y = oracle.blobs(1000, 3, spread=2)
    kernel, plan = (
        fit_kernel("rbf", X, False),
        SolverSettings("landmark", ("plain",), 1, Placement.uniform(3000, 100, 0), 0),
    )
    machine = Multiplex(
        [ScaledView.build(kernel, kernel.scaled(X, np.float32), len(y), plan)], np.ones(1), y, plan
    )
    problem = SVMProblem(oracle.one_against_rest(y), np.full(len(y), COST))
    fitted = machine.fit(problem, 2)
    duals, features = fitted.solution.duals, np.c_[fitted.mixture.features, np.full(len(y), BIAS_FEATURE)]
    energy = machine.energies(duals)[0] + np.sum((fitted.solution.bias / BIAS_FEATURE) ** 2)
    best = sum(newton_objective(features, signs) for signs in problem.targets.T)
    assert dual_objective(problem, duals, energy) == pytest.approx(best, rel=1e-4)


def test_8_out_of_fold_thresholds_keep_their_recall():
    X, y = load_digits(return_X_y=True)
    recalls = []
    for split in range(4):
        random = np.random.default_rng(split)
        train = np.concatenate([random.permutation(np.flatnonzero(y == digit))[:25] for digit in range(10)])
        test = np.setdiff1d(np.arange(len(y)), train)
        views = [ViewData("pixels", X[train], "pixels", False)]
        (fitted,) = fit_tasks(views, oracle.tree_tasks(y[train]), [[0]], split, lambda _: None)
        assert fitted.weights["pixels"]["within_class"] > 0.1
        scores = fitted.scorer.scores({"pixels": X[test]})
        for digit, task in enumerate(range(9, 19)):
            threshold = np.quantile(fitted.out_of_fold[0, y[train] == digit, task], 0.2)
            recalls.append(np.mean(scores[y[test] == digit, task] >= threshold))
    assert 0.76 <= np.mean(recalls) <= 0.86
