"""Fail if any source files import each other in a circle, inside functions or not."""

import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp

graph = grimp.build_graph("foresift", cache_dir=None)
(layers,) = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
for allowed in layers["ignored_imports"]:
    importer, imported = allowed.split(" -> ")
    graph.remove_import(importer=importer, imported=imported)
graph.remove_module("foresift")  # It only hands out names, each imported on first use.
try:
    TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    ).prepare()
except CycleError as error:
    sys.exit(f"Import cycle: {' <- '.join(error.args[1])}")
