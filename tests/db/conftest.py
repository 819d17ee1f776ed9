import pytest


@pytest.fixture(autouse=True)
def databases_are_really_created(monkeypatch):
    monkeypatch.setattr("tests.support.store.COPIES_EMPTY_DATABASE", False)
