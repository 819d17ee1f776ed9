import json
from importlib.metadata import PackageNotFoundError

import pytest

import tiletune


@pytest.fixture
def read(tmp_path):
    """Reads text, or a value as JSON, from a file whose name says nothing."""

    def read(content, **options):
        path = tmp_path / "workload"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return tiletune.shapes(path, **options)

    return read


@pytest.fixture
def counted():
    return lambda workload: {str(entry.problem): entry.count for entry in workload.entries}


@pytest.fixture
def without_transformers(monkeypatch):
    """As where Transformers is not installed, so that the rules answer."""

    def version(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr("tiletune.workloads.models.built.meta_model.version", version)
