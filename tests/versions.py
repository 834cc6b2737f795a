"""For the older environments, whose libraries cannot do all that the newest can."""

import importlib.metadata

import pytest
from packaging.version import Version

_FIRST_CANCELLED = {"polars": "1.35", "duckdb": "2.0"}


def is_older(library, version):
    return Version(importlib.metadata.version(library)) < Version(version)


def skip_unless_cancelled(library):
    if (first := _FIRST_CANCELLED.get(library)) and is_older(library, first):
        pytest.skip(f"{library}'s queries are stopped early only from {first}")
