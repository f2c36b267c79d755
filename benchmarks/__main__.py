"""List the benchmarks, or run one.

python benchmarks [NAME [ARGUMENTS...]]
"""

import ast
import runpy
import sys
from pathlib import Path

scripts = {
    path.stem: ast.get_docstring(ast.parse(path.read_text())) or ""
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
}
usages = {name: text for name, text in scripts.items() if f"python benchmarks/{name}.py" in text}
if len(sys.argv) < 2:
    for name, text in usages.items():
        print(f"{name:<18}{text.splitlines()[0]}")
elif sys.argv[1] not in usages:
    sys.exit(f"There is no benchmark {sys.argv[1]!r}. `python benchmarks` lists them.")
elif sys.argv[2:] == ["--help"]:
    print(usages[sys.argv[1]])
else:
    del sys.argv[0]
    runpy.run_path(str(Path(__file__).with_name(f"{sys.argv[0]}.py")), run_name="__main__")
