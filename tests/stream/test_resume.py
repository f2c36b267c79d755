"""An interrupted run, resumed, against one that was never interrupted."""

import os
import shutil
import signal
from dataclasses import replace
from functools import partial

import psutil
import pytest
from stream import rig

import foresift
from foresift.errors import ForesiftError, UsageError
from foresift.stream import adapting
from foresift.stream.options import RunOptions
from foresift.stream.run import run

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def unbroken(model, long_input, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "out.jsonl"
    assert run(RunOptions(model, (str(long_input),), str(output), workers=1)).tally.reused > 100
    return output.read_bytes()


def size(path):
    return path.stat().st_size if path.exists() else 0


def grown(path, least, process=None):
    return size(path) >= least or (process is not None and process.poll() is not None)


def test_kills_change_no_byte_and_leave_no_process(model, long_input, unbroken, tmp_path):
    output = tmp_path / "out.jsonl"
    arguments = ("run", model, long_input, "-o", output, "--resume", "--workers=1")
    for share in (0.1, 0.4, 0.8):
        with rig.started(*arguments) as process:
            least = max(share * len(unbroken), size(output) + 1)
            rig.until(partial(grown, output, least, process))
            children = psutil.Process(process.pid).children() if process.poll() is None else []
        rig.until(partial(rig.are_gone, children))
    assert rig.call(*arguments).returncode == 0
    assert output.read_bytes() == unbroken
    written = output.stat().st_mtime_ns
    again = rig.call(*arguments)
    assert again.returncode == 0 and "Nothing to do" in again.stderr and output.stat().st_mtime_ns == written


@posix
def test_ctrl_c_then_a_full_disk(model, long_input, unbroken, tmp_path):
    import resource

    output = tmp_path / "out.jsonl"
    arguments = ("run", model, long_input, "-o", output, "--resume", "--workers=1")
    with rig.started(*arguments, process_group=0) as process:
        rig.until(lambda: size(output))
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130 and "--resume" in errors and "Traceback" not in errors
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (len(unbroken) * 3 // 4,) * 2)
    full = rig.call(*arguments, preexec_fn=limit)
    assert full.returncode == 1 and "Cannot write" in full.stderr and "Traceback" not in full.stderr
    assert output.read_bytes().endswith(b"\n")
    assert rig.call(*arguments).returncode == 0 and output.read_bytes() == unbroken


@pytest.mark.parametrize(("name", "events"), [("out.jsonl", False), ("out.csv", True)])
def test_reuse_events_and_adapting_go_on_inside_a_video(model, tmp_path, name, events, monkeypatch):
    monkeypatch.setattr(
        adapting, "saving", lambda *_: 1.0
    )  # No colour is ever mistaken, so no shares would pay.
    colours = ["red", "green"] + ["red"] * 8 + ["blue"]
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(colours * 11, 3), rate=2)
    output, whole = tmp_path / name, tmp_path / f"whole-{name}"
    options = RunOptions(model, (str(video),), str(output), events=events, adapt=True, workers=1, resume=True)
    run(replace(options, output=str(whole)))
    for share in (0.2, 0.6):
        stopping = partial(grown, output, share * size(whole))
        assert not run(replace(options, batch_size=2), stopping).finished
    assert run(options).tally.items == 363
    assert output.read_bytes() == whole.read_bytes()
    if not events:
        assert [verdict["version"] for verdict in rig.lines(output)] == [1] * 250 + [2] * 113


def test_what_changed_is_refused_with_the_reason(model, photos, tmp_path):
    folder, output = shutil.copytree(photos, tmp_path / "in"), tmp_path / "out.jsonl"
    options = RunOptions(model, (str(folder),), str(output), resume=True, workers=1, batch_size=1)
    assert not run(options, lambda: size(output) > 0).finished
    before = output.read_bytes()

    def refused(words, **changes):
        with pytest.raises(ForesiftError, match=words):
            run(replace(options, **changes))
        assert output.read_bytes() == before

    refused("already exists", resume=False)
    refused("--fps changed from 2.0 to 5", fps=5)
    refused("the sources changed", sources=(str(photos),))
    (tmp_path / "p.yaml").write_text("costs: {default: {miss: 5}}")
    foresift.load(model).tune(project=tmp_path / "p.yaml").save(tmp_path / "other.sift")
    refused("the model is not the one", model=str(tmp_path / "other.sift"))
    refused("--sort-into changed", sort_into=str(tmp_path / "sorted"))
    ledger = tmp_path / "out.jsonl.checkpoint.db"
    ledger.rename(tmp_path / "away")
    refused("list of files, is missing or damaged")
    (tmp_path / "away").replace(ledger)
    output.write_bytes(before := before.replace(b"red", b"RED"))
    refused("cut or edited")
    assert run(replace(options, resume=False, overwrite=True, batch_size=None)).tally.items == 60
    assert len(rig.lines(output)) == 60


def test_resume_without_a_checkpoint_destroys_nothing(model, photos, tmp_path):
    output = tmp_path / "out.jsonl"
    options = RunOptions(model, (str(photos),), str(output), resume=True, workers=1)
    output.write_text('{"id": "my notes"}\n')
    with pytest.raises(UsageError, match="holds no verdicts"):
        run(options)
    assert output.read_text() == '{"id": "my notes"}\n'
    output.write_text(old := '{"id": "a", "labels": [], "unfamiliar": false, "error": null}\n')
    run(options)
    assert len(rig.lines(output)) == 60 and (tmp_path / "out.old1.jsonl").read_text() == old
    output.unlink()
    run(options)
    assert len(rig.lines(output)) == 60


def test_two_runs_cannot_share_an_output(model, photos, tmp_path):
    output = tmp_path / "out.jsonl"
    with rig.started("run", model, photos, "--watch", "-o", output, "--workers=1"):
        rig.until(output.exists)
        with pytest.raises(ForesiftError, match="Another run"):
            run(RunOptions(model, (str(photos),), str(output), overwrite=True))
