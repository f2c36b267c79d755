"""Classifying in Python holds BLAS to one thread, and leaves the caller's setting as it was."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import foresift
from foresift.cores import ONE_BLAS_THREAD
from foresift.model.stages import Stage


def threads():
    """An oracle of other tests, SCS, brings a BLAS that was built with no threads."""
    libraries = (each for each in threadpool_info() if each.get("threading_layer") != "disabled")
    return {each["num_threads"] for each in libraries if each["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    """As a process starts. Inside a caller's own `threadpool_limits`, no other thread could change the setting."""
    with ThreadPoolExecutor(1) as other:
        limiter = other.submit(threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as other:
        other.submit(limiter.restore_original_limits).result()


def test_uses_that_overlap_end_with_the_last(three_threads):
    with ThreadPoolExecutor(1) as first:
        first.submit(ONE_BLAS_THREAD.__enter__).result()
        with ONE_BLAS_THREAD:
            first.submit(ONE_BLAS_THREAD.__exit__).result()
            assert 1 in threads()
        assert threads() == {3}


def test_a_model_scores_on_one_thread_and_its_caller_keeps_all(tmp_path, monkeypatch, request):
    random, seen, score = np.random.default_rng(0), [], Stage.score
    (path := tmp_path / "t.csv").write_text(
        "label,x\n" + "".join(f"{'ab'[n % 2]},{random.normal(4 * (n % 2))}\n" for n in range(40))
    )
    model = foresift.train(path)
    monkeypatch.setattr(Stage, "score", lambda *given: seen.append(threads()) or score(*given))
    request.getfixturevalue("three_threads")
    assert len(list(model.classify(np.zeros((900, 1)), workers=2))) == 900
    assert threads() == {3}
    assert len(seen) > 1 and all(1 in each for each in seen)
