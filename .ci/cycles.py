"""Fail if any source files import each other in a circle, inside functions or not."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("foresift", cache_dir=None)
graph.remove_module("foresift")  # It only hands out names, each imported on first use.
try:
    TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    ).prepare()
except CycleError as error:
    sys.exit(f"Import cycle: {' <- '.join(error.args[1])}")
