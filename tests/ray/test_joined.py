"""On a cluster of two nodes that cannot see the driver's files. The local engine is the oracle."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import LEAVES, draw_rows, write_table
from stream import rig

from foresift.engines.ray.workers import MAX_FILE_BYTES


def check_inside(cluster, name, *arguments):
    script = Path(__file__).with_name("inside.py")
    cluster.space.call(script, name, cluster.address, *arguments, program=[sys.executable])


def read(process, count):
    """A run cannot get far ahead of its reader, so what follows happens in mid-run."""
    lines = [process.stdout.readline() for _ in range(count)]
    assert all(lines), process.stderr.read()
    return lines


def without_scores(lines):
    return [json.loads(line) | {"scores": None, "concept": None, "levels": None} for line in lines]


@pytest.fixture(scope="module")
def photos(hidden):
    return rig.write_photos(hidden / "many", 2500)


@pytest.fixture(scope="module")
def drifting(hidden):
    """A table in which two concepts become common after 1,000 rows, and its labels."""
    rng = np.random.default_rng(0)
    labels = [*rng.choice(LEAVES, 1000), *rng.choice(LEAVES, 5000, p=[0.6, 0.05, 0.05, 0.05, 0.05, 0.2])]
    return write_table(hidden / "rows.csv", draw_rows(labels, 5)), labels


def test_replicas_give_the_local_bytes_whatever_the_files(cluster, photo_model, hidden, faults):
    folder = rig.write_photos(hidden / "odd", 30)
    rig.write_video(folder / "clip.mp4", rig.scenes(["red", "blue"], 4), rate=2)
    (folder / "00011-crash.jpg").write_bytes(rig.jpeg("red", comment="crash"))
    (folder / "empty.jpg").touch()
    (folder / "cut.jpg").write_bytes(rig.jpeg("red")[:900])
    Image.fromarray(rig.draw("green", 0)).save(folder / "huge.png")
    for name in ("huge.png", "junk.jpg"):
        with open(folder / name, "ab") as file:
            file.truncate(MAX_FILE_BYTES + 1)
    table = write_table(hidden / "list.csv", {"path": ["missing.jpg", "odd", "odd/00000-red.jpg"]})
    arguments = ("run", photo_model, folder, table, "--explain")
    output, _ = cluster.space.call(*arguments, *cluster.options)
    assert output == rig.call(*arguments, env=os.environ | faults).stdout
    errors = {os.path.basename(row["id"]): row["error"] for row in map(json.loads, output.splitlines())}
    failed = {"00011-crash.jpg", "cut.jpg", "empty.jpg", "junk.jpg", "list.csv#1", "list.csv#2"}
    assert {name for name, error in errors.items() if error} == failed and "huge.png" in errors
    assert "crashed" in errors["00011-crash.jpg"]


def test_replicas_outlive_a_worker_and_a_machine_and_resume(cluster, photo_model, photos, tmp_path):
    wanted, space = rig.call("run", photo_model, photos).stdout, cluster.space
    with space.started("run", photo_model, photos, *cluster.options) as run:
        lines = read(run, 100)
        workers = rig.until(lambda: len(found := space.processes("ray::Worker")) == 2 and found)
        next(each for each in workers if each.ppid() != cluster.edge_pid).kill()
        lines += read(run, 800)
        cluster.tell("remove")
        lines += run.stdout.readlines()
        status, errors = run.wait(), run.stderr.read()
    cluster.tell("add")
    assert status == 0 and "A worker crashed" in errors and "".join(lines) == wanted

    output = tmp_path / "out.jsonl"
    arguments = ("run", photo_model, photos, "-o", output, "--resume", *cluster.options)
    with space.started(*arguments):
        rig.until(lambda: len(rig.lines(output)) > 500, seconds=200)
    assert len(rig.lines(output)) < 2500
    rig.until(lambda: not space.processes("ray::Worker"))
    space.call(*arguments)
    assert output.read_text() == wanted


def test_nodes_outlive_an_actor_and_a_machine(cluster, local_file, drifting):
    table, space = drifting[0], cluster.space
    arguments = ("run", local_file, table, "--explain")
    wanted = rig.call(*arguments).stdout.splitlines()
    pins = [f"--pin={node}=edge" for node in ("root", "vehicle")]
    with space.started(*arguments, *cluster.options, "--placement=nodes", *pins) as run:
        lines = read(run, 100)
        hosts = space.processes("ray::Host")
        assert len(hosts) == 5 and sum(each.ppid() == cluster.edge_pid for each in hosts) >= 2
        for host in hosts[1::2]:
            host.kill()
        lines += read(run, 2500)
        cluster.tell("remove")
        cluster.tell("add")
        lines += run.stdout.readlines()
        errors = run.stderr.read()
    assert without_scores(lines) == without_scores(wanted), errors
    assert errors.count("5 nodes in 5 actors agreed") >= 3 and "other thresholds" not in errors
    familiar = sum(not json.loads(line)["unfamiliar"] for line in wanted)
    assert (
        next(line for line in errors.splitlines() if line.startswith("root ")).split()[1] == f"{familiar:,}"
    )


def test_both_placements_adapt_and_nodes_resume(cluster, local_model, local_file, drifting, tmp_path):
    (table, truth), space, output = drifting, cluster.space, tmp_path / "out.jsonl"
    arguments = ("run", local_file, table, "--adapt")
    assert space.call(*arguments, *cluster.options)[0] == rig.call(*arguments).stdout

    def cost(text):
        given = [json.loads(line)["labels"] for line in text.splitlines()]
        leaves = local_model.tree.leaves
        labels = np.array([[leaf in own for leaf in leaves] for own in given])
        return local_model.costs.charge(labels, np.array([leaves.index(each) for each in truth]))[
            2000:
        ].mean()

    arguments += (*cluster.options, "--placement=nodes")
    unbroken, errors = space.call(*arguments)
    assert errors.count("actors agreed") == 1 + errors.count("Thresholds version") > 1
    assert "other thresholds" not in errors and cost(unbroken) < 0.9 * cost(rig.call(*arguments[:3]).stdout)
    with space.started(*arguments, "-o", output):
        checkpoint = tmp_path / "out.jsonl.checkpoint"
        rig.until(
            lambda: checkpoint.exists() and re.search(r'"version": ?[2-9]', checkpoint.read_text()), 200
        )
    assert "since resuming" in space.call(*arguments, "-o", output, "--resume")[1]
    assert output.read_text() == unbroken


def test_nodes_negotiate_each_policy_by_themselves(cluster, local_file, test_table):
    check_inside(cluster, "policies", local_file, test_table)


def test_packed_actors_settle_as_agents_in_one_process_do(cluster):
    check_inside(cluster, "negotiation")


def test_a_hang_is_one_error_and_another_version_is_named(cluster, photo_model):
    check_inside(cluster, "workers", photo_model)


def test_a_wrong_token_or_resource_is_named(cluster, local_file, test_table):
    arguments = ("run", local_file, test_table, *cluster.options)
    output, errors = cluster.space.call(*arguments, status=1, env={"RAY_AUTH_TOKEN": "0" * 64})
    assert not output and "RAY_AUTH_TOKEN" in errors
    _, errors = cluster.space.call(*arguments, "--placement=nodes", "--pin=root=egde", status=2)
    assert "edge" in errors


def test_training_gives_the_local_model_and_fills_the_drivers_cache(cluster, photo_model, hidden, tmp_path):
    """Only the workers die on the photo marked `crash`, so its warning shows where the views were computed."""
    folder, space = shutil.copytree(hidden / "train", hidden / "spread"), cluster.space
    rig.write_video(folder / "red" / "clip.mp4", rig.scenes(["red"], 40), rate=2)
    (folder / "red" / "cut.jpg").write_bytes(rig.jpeg("red")[:900])
    network = f"onnx:{hidden / 'stripes.onnx'}"
    (tmp_path / "p.yaml").write_text(
        json.dumps({"views": ["color", network], "prices": {"color": 1, network: 9}})
    )
    arguments, cache = (
        ("train", folder, "-c", tmp_path / "p.yaml", "-o"),
        {"FORESIFT_CACHE": str(hidden / "cache")},
    )
    assert (
        rig.call(*arguments, tmp_path / "local.sift", env=os.environ | {"FORESIFT_CACHE_MB": "0"}).returncode
        == 0
    )

    (crash := folder / "red" / "crash.jpg").write_bytes(rig.jpeg("red", comment="crash"))
    errors = space.call(*arguments, tmp_path / "ray.sift", *cluster.options, env=cache)[1]
    assert "crash.jpg: The worker crashed" in errors and "cut.jpg" in errors and "Read 91 files.\n" in errors
    assert (tmp_path / "ray.sift").read_bytes() == (tmp_path / "local.sift").read_bytes()
    crash.unlink()
    assert "features of 91." in space.call(*arguments, tmp_path / "again.sift", env=cache)[1]
