import re
from contextlib import contextmanager

import pytest
from stream import rig


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return rig.train_colours(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def serving(model):
    """Starts `foresift serve` on a free port, and gives its address."""
    pytest.importorskip("fastapi")

    @contextmanager
    def serve(**options):
        with rig.started("serve", model, "--port=0", "--workers=1", **options) as process:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            rig.stop(process)

    return serve
