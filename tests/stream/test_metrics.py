"""Who may read the metrics of a run."""

import httpx
import pytest
from stream import servers

from foresift.errors import UsageError
from foresift.stream.metrics import expose, make_registry
from foresift.stream.summary import Tally


def status(port, **headers):
    return httpx.get(f"http://127.0.0.1:{port}/metrics", headers=headers, trust_env=False).status_code


def test_another_address_than_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("FORESIFT_TOKEN", raising=False)
    with pytest.raises(UsageError, match="FORESIFT_TOKEN"), expose(make_registry(Tally(())), "0.0.0.0:9100"):
        pass


def test_only_the_token_opens_them(monkeypatch):
    monkeypatch.setenv("FORESIFT_TOKEN", "secret")
    with expose(make_registry(Tally(())), str(port := servers.free_port())):
        tries = [{}, {"Authorization": "Bearer guess"}, {"Authorization": "Bearer secret"}]
        assert [status(port, **headers) for headers in tries] == [401, 401, 200]


def test_without_a_token_they_answer_to_no_other_name(monkeypatch):
    monkeypatch.delenv("FORESIFT_TOKEN", raising=False)
    with expose(make_registry(Tally(())), str(port := servers.free_port())):
        assert [status(port), status(port, Host="example.org")] == [200, 403]
