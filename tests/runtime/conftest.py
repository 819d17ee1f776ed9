import pytest

import tiletune
from tests.support.store import SM90, made_up_job
from tiletune.runtime import device


@pytest.fixture(autouse=True)
def own_kernels(db, monkeypatch):
    monkeypatch.delenv("TILETUNE_BUNDLE", raising=False)
    monkeypatch.setenv("TILETUNE_DB", str(db))
    tiletune.use_kernels()


@pytest.fixture
def crown(db):
    """Stores a MADE-UP final that one config wins on the first GPU, and returns its id."""

    def store(knobs, *shapes, cublas_us=20, **variant):
        config = SM90.config(edges="overlap", **knobs)
        for shape in shapes:
            with made_up_job(db, shape, device.find_gpus([0])[0], **variant) as job:
                job.measured(config, 10)
                job.final((cublas_us,) * 21, {config: 10})
        tiletune.use_kernels(db=db)
        return config.id

    return store
