import numpy as np
import pytest
from tuning.made import actions_of, cost_of, random_problem, step

from benchmarks.tree_bound import analyse, estimate_bounds, random_subtree
from foresift.errors import UsageError
from foresift.tuning import solve


def test_a_negative_change_always_means_a_win():
    random = np.random.default_rng(0)
    cases = [analyse(random_subtree(random, 20)) for _ in range(300)]
    assert all(case.gain >= -case.change - 1e-12 for case in cases)
    assert all(case.gain > 0 for case in cases if case.change < 0)
    assert sum(case.change < 0 for case in cases) > 30
    assert any(case.gain < 0 for case in cases)


def test_the_quantities_are_the_papers():
    random, checked = np.random.default_rng(1), 0
    for _ in range(40):
        problem = random_subtree(random, 20)
        c, i, j, k = problem.nodes
        myopic = actions_of(solve(problem, "myopic"))
        ahead = actions_of(solve(problem, "foresighted", coalitions={"c.yes": ["i"]}))
        analysis = analyse(problem, (0.02, 0.01), 0.03)
        kept = {**myopic, **{name: ahead[name] for name in ("c.yes", "i.yes", "i.no")}}
        assert analysis.change == pytest.approx(cost_of(problem, kept) - cost_of(problem, myopic), abs=1e-12)
        for side, (h, branch) in enumerate(zip((j, k), analysis.branches, strict=True)):
            inputs = [
                step(i, side, a[i.gate_names[side]], *step(c, 0, a["c.yes"], 1, 1)[:2])
                for a in (myopic, ahead)
            ]
            dt, dg, _ = np.subtract(inputs[1], inputs[0])
            yes, no = (myopic[name] for name in h.gate_names)
            y, f, y_hat, f_hat = h.yes.pf[yes], h.yes.pd[yes], h.no.pf[no], h.no.pd[no]
            q_d = y * h.yes.false_alarm + f_hat * h.no.false_alarm
            q_n = h.phi * (y * h.yes.false_alarm + f * h.yes.miss - y_hat * h.no.false_alarm)
            q_n += f_hat * (h.no.false_alarm + (1 - h.phi) * h.no.miss)
            if abs(dg) < 1e-6 or not q_d:
                continue
            alarm = h.phi * h.yes.false_alarm + (1 - h.phi) * h.no.false_alarm
            miss = h.phi * h.yes.miss + (1 - h.phi) * h.no.miss
            upper = (alarm + miss) / alarm + (-0.02, 0.01)[side] / (alarm * dg)
            lower = q_n / q_d + (0.03, -0.03)[side] / (dg * q_d)
            assert (branch.upper, branch.lower) == pytest.approx((upper, lower))
            assert branch.between == (lower <= dt / dg <= upper if dg > 0 else upper <= dt / dg <= lower)
            checked += 1
    assert checked > 10


def test_the_sound_bound_holds_and_the_papers_does_not():
    found = estimate_bounds(150)
    assert 0 < found.bound <= found.wins < found.paper_bound


def test_another_shape_is_refused():
    with pytest.raises(UsageError, match=r"n0\.yes"):
        analyse(random_problem(0, 4, 3, balanced=True))
