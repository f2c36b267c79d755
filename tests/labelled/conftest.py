import logging

import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "foresift")
