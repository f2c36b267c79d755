"""`foresift.train`, whose model can be evaluated and tuned."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from foresift.api.model import Model
from foresift.model.records import ModelParts
from foresift.training import train as training

P = ParamSpec("P")


def _giving_a_model(make: Callable[P, ModelParts]) -> Callable[P, Model]:
    return wraps(make)(lambda *arguments, **keys: Model.of(make(*arguments, **keys)))


train = _giving_a_model(training.train)
