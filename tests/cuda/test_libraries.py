"""A library that cannot serve is refused in one line."""

import pytest
from cuda.bindings import nvrtc
from cuda.pathfinder import DynamicLibNotFoundError

import tiletune
from tiletune.cuda.baselines import cublas_library
from tiletune.cuda.compiling.nvrtc import compiler_version, run_nvrtc, usual_options


def missing(*_):
    raise DynamicLibNotFoundError("Failure finding it:\n  listdir(...)\n  listdir(...)")


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        (lambda: (0, 12, 8), "has loaded NVRTC 12.8, and tiletune needs 13"),
        (missing, "NVRTC cannot be loaded"),
    ],
)
def test_an_nvrtc_that_is_old_or_missing(monkeypatch, version, cause):
    monkeypatch.setattr(nvrtc, "nvrtcVersion", version)
    compiler_version.cache_clear()
    with pytest.raises(tiletune.TiletuneError, match=f"^.*{cause}.*$"):
        run_nvrtc("", usual_options("sm90"))


def test_a_missing_cublas(monkeypatch):
    monkeypatch.setattr(cublas_library, "load_nvidia_dynamic_lib", missing)
    with pytest.raises(tiletune.TiletuneError, match=r"^libcublasLt cannot be loaded.*$"):
        cublas_library.Library("cublasLt")
