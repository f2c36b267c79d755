import contextlib
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresift import UsageError
from foresift.project.meaning import leaf_costs, leaf_shares
from foresift.project.schema import read_project
from foresift.project.template import project_template
from foresift.tree import Taxonomy

TEXT = """\
concepts:
  team:
    bat: [baseball, cricket]
    football:
  racquet: [tennis, Café]
  chess:
costs:
  default: {miss: 2, false_alarm: 3}
  team: ignore
  bat: {miss: 10}
  cricket: {false_alarm: 1e-3}
  chess: ignore
budget: 0.45
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.yaml").write_bytes(text.encode(encoding))
    return read_project(tmp_path / "p.yaml")


def costs_of(project):
    return leaf_costs(project, project.taxonomy, project.taxonomy.leaves)


def test_the_nearest_statement_wins(tmp_path):
    costs = costs_of(read(tmp_path, TEXT))
    assert costs.miss.tolist() == [10, 10, 0, 2, 2, 0]
    assert costs.false_alarm.tolist() == [3, 0.001, 0, 3, 3, 0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8-sig"),
        (TEXT, "utf-16"),
        (TEXT.replace(": ", ":\N{NO-BREAK SPACE}"), "utf-8"),
        (TEXT.replace("\n", "\r\n"), "cp1252"),
        (
            TEXT.replace("costs", "Costs").replace("false_alarm", "False alarm").replace("ignore", "Ignore"),
            "utf-8",
        ),
        ("---\n" + TEXT.replace("0.45", "45%") + "targets:\n", "utf-8"),
        (TEXT.replace("{miss: 10}", "{<<: {miss: 10}}"), "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).to_dict() == read(tmp_path, TEXT).to_dict()


def test_names_stay_text(tmp_path):
    project = read(tmp_path, "concepts: [no, 007, 1.10, 1.1, null, on, 2020-01-01]\ncosts: {007: {miss: 4}}")
    assert [leaf[0] for leaf in project.taxonomy.leaves] == [
        "no",
        "007",
        "1.10",
        "1.1",
        "null",
        "on",
        "2020-01-01",
    ]
    assert costs_of(project).miss.tolist() == [1, 4, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "buget", r"line 13.*'buget'.*nearest valid name is 'budget'"),
        ("{miss: 10}", "{mis: 10}", r"line 10.*'mis'.*nearest valid name is 'miss'"),
        ("{miss: 10}", "{miss: -1}", r"line 10 \(costs.bat.miss\).*greater than or equal to 0"),
        ("{miss: 10}", "{miss: .nan}", r"line 10.*number"),
        ("{miss: 10}", "7", r"line 10.*expected 'ignore' or costs"),
        ("  cricket: {", "  crickett: {", r"line 11.*nearest valid name is 'cricket'"),
        ("0.45", "0,45", r"line 13.*decimal point"),
        ("0.45", "45", r"line 13.*up to 1"),
        ("budget: 0.45", "strategy: exakt", r"nearest valid name is 'exact'"),
        ("  chess: ignore", "  Bat: ignore", r"line 12.*given twice"),
        ("[tennis, Café]", "[tennis, Tennis]", r"listed twice"),
        ("[tennis, Café]", "tennis, squash", r"as a list"),
        ("    football", "\tfootball", r"line 4.*spaces, not tabs"),
    ],
)
def test_mistakes_are_named_with_their_place(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=message):
        costs_of(read(tmp_path, TEXT.replace(old, new)))


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, [0.1, 0.3, 0.1, 0.1, 0.1, 0.3]),
        ({"chess": 0.93}, [0.01, 0.03, 0.01, 0.01, 0.01, 0.93]),
        ({"team": 0.9, "football": 0.5}, [0.1, 0.3, 0.5, 0.02, 0.02, 0.06]),
        ({"team": 50, "racquet": 20, "chess": 130}, [0.05, 0.15, 0.05, 0.05, 0.05, 0.65]),
    ],
)
def test_shares(tmp_path, stated, expected):
    project = read(tmp_path, TEXT).changed(shares=stated)
    shares = leaf_shares(
        project, project.taxonomy, project.taxonomy.leaves, np.array([10, 30, 10, 10, 10, 30])
    )
    assert shares == pytest.approx(expected)


def test_shares_over_one_are_refused(tmp_path):
    project = read(tmp_path, TEXT).changed(shares={"chess": 80})
    with pytest.raises(UsageError, match="more than 1"):
        leaf_shares(project, project.taxonomy, project.taxonomy.leaves, np.ones(6))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40))
CAPPED = """
import resource, sys
from foresift.project.schema import read_project
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
read_project(sys.argv[1])
"""


@pytest.mark.parametrize(
    "text",
    [
        BOMB,
        "concepts: &a [*a]",
        "concepts: " + "[" * 100_000,
        "concepts: " + "{a: " * 70 + "}" * 70,
        "#" * 2**21,
    ],
    ids=["aliases", "cycle", "brackets", "depth", "size"],
)
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path / "p.yaml"], capture_output=True, text=True)
    assert "UsageError" in (last := done.stderr.splitlines()[-1])
    assert "limit" in last


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(TEXT)), st.integers(0, 9), st.text(":-[]{},&*!#'\"\n |>?%a0", max_size=4)
        )
    )
)
def test_any_edit_gives_a_project_or_a_usage_error(tmp_path, edits):
    text = TEXT
    for start, length, new in edits[:4]:
        text = text[:start] + new + text[start + length :]
    with contextlib.suppress(UsageError):
        project = read(tmp_path, text)
        assert read_project(project.to_dict()).to_dict() == project.to_dict()


names = st.text(min_size=1, max_size=6).filter(lambda name: name.strip() and "/" not in name)


@given(st.lists(st.lists(names, min_size=1, max_size=3).map(tuple), min_size=1, max_size=6))
def test_the_template_reads_back_as_its_taxonomy(tmp_path, labels):
    taxonomy = Taxonomy.from_labels(labels)
    assert read(tmp_path, project_template(taxonomy, Counter(labels), ["classic"], {})).taxonomy == taxonomy


def test_the_template_suggests_ignoring_the_blanks():
    taxonomy = Taxonomy((("Empty",), ("fox",), ("wren",)))
    text = project_template(taxonomy, Counter(), ["classic"], {})
    assert "# Empty: ignore" in text and "# fox: {miss: 10}" in text
