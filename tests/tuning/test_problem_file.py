import contextlib
import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tuning.made import brute_force

from foresift.errors import UsageError
from foresift.tuning import Problem, problem_file, solve

GOOD = {
    "nodes": [
        {
            "name": "animal",
            "phi": 0.3,
            "yes": {"pf": [0, 0.2, 1], "pd": [0, 0.9, 1], "threshold": [9, 0.5, -9], "next": "café"},
            "no": {"pf": [0, 0.1, 1], "pd": [0, 0.8, 1], "leaf": "empty", "miss": 0.5, "false_alarm": 2},
        },
        {
            "name": "café",
            "phi": 0.6,
            "work": 0.01,
            "yes": {"pf": [0, 0.1, 1], "pd": [0, 0.8, 1], "ps": [0, 0.3, 1], "leaf": "fox", "miss": 4},
            "no": {"pf": [0, 0.3, 1], "pd": [0, 0.9, 1], "leaf": "deer", "miss": 3},
        },
    ]
}


def write(folder, content):
    path = folder / "problem.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def changed(keys, value):
    document = target = copy.deepcopy(GOOD)
    for key in keys[:-1]:
        target = target[key]
    target[keys[-1]] = value
    return document


def places(value, keys=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [place for key, child in children for place in [(*keys, key), *places(child, (*keys, key))]]


def run(*arguments):
    command = [sys.executable, "-m", "foresift", "solve", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = json.dumps(GOOD, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    problem = Problem.from_json(write(tmp_path, text.encode(encoding)))
    assert problem.named["café"].yes.ps.tolist() == [0, 0.3, 1]
    assert (problem.rate, problem.nodes[0].no.false_alarm, problem.nodes[1].no.false_alarm) == (1, 2, 1)


@pytest.mark.parametrize(
    ("keys", "value", "words"),
    [
        ((1, "yes", "pd", 1), 1.2, r"Gate 'café.yes': pd\[1\] is 1.2"),
        ((1, "yes", "ps", 1), float("nan"), r"Gate 'café.yes': ps\[1\] is nan"),
        ((1, "no", "pf", 1), "0,3", r"Gate 'café.no': pf\[1\] is '0,3'"),
        ((1, "no", "pf", 1), True, r"Gate 'café.no': pf\[1\] is True"),
        ((0, "no", "pd"), [0, 1], "Gate 'animal.no': 'pd' has 2 values and 'pf' has 3"),
        ((0, "no", "pf"), [0.5] * 5001, "Gate 'animal.no': 'pf' has 5,001 values"),
        ((0, "no", "miss"), -1, "Gate 'animal.no': 'miss' is -1"),
        ((0, "no", "mis"), 1, "Gate 'animal.no' has an unknown key 'mis'.*'miss'"),
        ((0, "no", "leaf"), "fox", "Gate 'café.yes' leads to leaf 'fox', as gate 'animal.no' does"),
        ((0, "no", "next"), "café", "Gate 'animal.no' needs either"),
        ((0, "yes", "next"), "cafe", "Gate 'animal.yes'.*nearest valid name is 'café'"),
        ((0, "yes", "next"), "animal", "Gate 'animal.yes' leads to 'animal', the first node"),
        ((0, "yes", "miss"), 2, "Gate 'animal.yes' feeds a node"),
        ((0, "yes"), {"pf": [0], "pd": [0], "leaf": "x"}, "Node 'café' cannot be reached"),
        ((1, "name"), "animal", "Two nodes are named 'animal', so gates 'animal.yes'"),
        ((1, "name"), "", "Node number 2: 'name' is empty"),
        ((1, "phi"), 60, "Node 'café': 'phi' is 60"),
        ((1, "phi"), None, "Node 'café' lacks 'phi'"),
    ],
)
def test_a_malformed_problem_names_the_place(tmp_path, keys, value, words):
    with pytest.raises(UsageError, match=f"problem.json: {words}"):
        Problem.from_json(write(tmp_path, changed(("nodes", *keys), value)))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "The file is empty"),
        (b'{"nodes": [],\n}', "Not valid JSON at line 2.*no comma"),
        (b'{"nodes": []}', "has 0 nodes"),
        (b'{"nodes": [], "nodes": []}', "'nodes' twice"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"nodes": [], "rate": ' + b"9" * 10_000 + b"}", "has 0 nodes"),
        (json.dumps(GOOD, ensure_ascii=False).encode("cp1252"), "Save the file as UTF-8"),
    ],
    ids=range(7),
)
def test_files_that_are_no_problem(tmp_path, content, words):
    with pytest.raises(UsageError, match=words):
        Problem.from_json(write(tmp_path, content))


def test_next_finds_a_name_in_the_other_unicode_form(tmp_path):
    problem = Problem.from_json(write(tmp_path, changed(("nodes", 1, "name"), "cafe\u0301")))
    assert problem.parents == {"cafe\u0301": "animal"}


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_VALUES", "MAX_BRACKETS"])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(problem_file, limit, 10)
    with pytest.raises(UsageError, match="over the limit"):
        Problem.from_json(write(tmp_path, GOOD))


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["pf", "name", "x"]), inner),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.sampled_from(places(GOOD)), anything)
def test_any_value_anywhere_is_solved_or_refused(tmp_path, keys, value):
    try:
        problem = Problem.from_json(write(tmp_path, changed(keys, value)))
    except UsageError as error:
        assert "problem.json: " in str(error)
    else:
        assert solve(problem).cost == pytest.approx(brute_force(problem))


@given(st.integers(0, 400), st.integers(0, 9), st.binary(max_size=4))
def test_damaged_bytes_raise_nothing_but_a_usage_error(tmp_path, start, length, patch):
    content = json.dumps(GOOD).encode()
    with contextlib.suppress(UsageError):
        assert Problem.from_json(write(tmp_path, content[:start] + patch + content[start + length :])).nodes


def test_the_command_prints_strict_json_and_a_table(tmp_path):
    path = write(tmp_path, changed(("nodes", 0, "yes", "threshold", 1), float("-inf")))
    answer = json.loads(run(path, "--json").stdout, parse_constant=pytest.fail)
    best = brute_force(Problem.from_json(path))
    assert (answer["strategy"], answer["cost"], answer["lower_bound"]) == (
        "exact",
        *[pytest.approx(best)] * 2,
    )
    assert answer["gates"]["animal.yes"] == {
        "action": 1,
        "pf": 0.2,
        "pd": 0.9,
        "ps": 0.2,
        "threshold": "-Infinity",
    }
    table = run(path, "--strategy", "foresighted", "--coalition", "animal.yes=café").stdout
    assert table.splitlines()[1].split() == ["animal.yes", "1", "0.2000", "0.9000", "-inf"]
    assert "lower bound" not in table


def test_the_command_refuses_with_status_2(tmp_path):
    missing = run(tmp_path / "none.json")
    assert (missing.returncode, missing.stdout) == (2, "")
    assert "none.json: Cannot read" in missing.stderr
    assert "--engine ray" in run(write(tmp_path, GOOD), "--address", "x").stderr
