"""Time and memory of `exact` on large trees, against SQP on the sports, and of `foresift solve` as a process.

python benchmarks/tree_scale.py SPORTS_FOLDER PROJECT.yaml
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.optimize  # noqa: F401  Imported here so that SQP is not charged for it.
from scipy.special import ndtr
from threadpoolctl import threadpool_limits
from tree_sports import held_out, table, train

from foresift.tuning import Problem, solve
from foresift.tuning.evidence import build_problem

# A child's peak memory starts from its parent's, so a small process starts the command and measures it.
MEASURE = """
import resource, subprocess, sys
command = [sys.executable, "-m", "foresift", "solve", sys.argv[1]]
subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def write_problem(path, leaves, actions=80):
    """A balanced tree of binormal curves (d' from 1.5 to 4), with misses that cost 1/4 to 16."""
    random = np.random.default_rng(0)
    cuts = np.concatenate([[np.inf], np.linspace(5, -2, actions - 2), [-np.inf]])

    def gate(end):
        curve = {"pf": ndtr(-cuts).tolist(), "pd": ndtr(random.uniform(1.5, 4) - cuts).tolist()}
        if end < leaves:
            return {**curve, "next": f"n{end}"}
        return {**curve, "leaf": f"l{end}", "miss": 2 ** random.uniform(-2, 4), "false_alarm": 1}

    nodes = [
        {"name": f"n{node}", "phi": random.uniform(0.3, 0.7), "yes": gate(2 * node), "no": gate(2 * node + 1)}
        for node in range(1, leaves)
    ]
    path.write_text(json.dumps({"nodes": nodes}))


def timed(problem, **options):
    started = time.process_time()
    with threadpool_limits(1):
        return solve(problem, **options), time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="holds train/")
    parser.add_argument("project", help="gives the concepts, with all costs 1")
    arguments = parser.parse_args()
    sports = build_problem(held_out(train(arguments.data, arguments.project, "local")), 80)
    _, peer = timed(sports, strategy="centralized", starts=50)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for leaves in (22, 220, 1000, 3000, 10_000):
            write_problem(path := Path(folder, "problem.json"), leaves)
            solution, seconds = timed(Problem.from_json(path))
            measured = subprocess.check_output([sys.executable, "-c", MEASURE, path])
            process, megabytes = map(float, measured.split())
            gap = f"{solution.cost / solution.lower_bound - 1:.3%}"
            ratios = f"{1e3 * seconds / leaves:.2f}", f"{seconds / peer:.2f}"
            rows.append(
                [
                    leaves,
                    gap,
                    solution.messages,
                    f"{seconds:.2f}",
                    *ratios,
                    f"{process:.2f}",
                    round(megabytes),
                ]
            )
    header = [
        "Leaves",
        "Certified gap",
        "Messages",
        "CPU s",
        "ms a leaf",
        "Against SQP",
        "Command, CPU s",
        "Command, MB",
    ]
    table(f"Exact with 80 actions; 50 SQP starts on the sports take {peer:.2f} s", header, rows)


if __name__ == "__main__":
    main()
