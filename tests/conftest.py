import os

import pytest
from hypothesis import HealthCheck, settings
from samples import CONCEPTS, make_table

import foresift

os.environ["FORESIFT_DEVICE"] = "cpu"  # So that the results do not depend on the machine's GPU.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_view_cache(tmp_path_factory):
    os.environ["FORESIFT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test that fails because weights cannot be downloaded, in its own process or in a command's, is skipped."""
    report = yield
    if report.failed and call.excinfo and "could not be downloaded (" in str(call.excinfo.value):
        report.outcome, report.longrepr = (
            "skipped",
            (str(item.path), 0, "needs a network, to download weights"),
        )
    return report


def pytest_sessionfinish(session):
    """With FORESIFT_FAIL_ON_SKIP set, as in CI, a skipped test fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FORESIFT_FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def train_table(tmp_path_factory):
    return make_table(tmp_path_factory.mktemp("rows") / "train.csv", 100, seed=1)


@pytest.fixture(scope="session")
def test_table(tmp_path_factory):
    return make_table(tmp_path_factory.mktemp("rows") / "test.csv", 300, seed=2)


@pytest.fixture(scope="session")
def row_model(train_table):
    return foresift.train(train_table, {"concepts": CONCEPTS})


@pytest.fixture(scope="session")
def staged_model(train_table):
    return foresift.train(train_table, {"concepts": CONCEPTS, "prices": {"rough": 1, "fine": 9}})
