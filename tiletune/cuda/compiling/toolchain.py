"""Finds the compilers and headers that a user's kernel may need."""

import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility, find_nvidia_header_directory

from tiletune.model.errors import InputError

OWN_HEADERS = Path(__file__).parents[2] / "cute/include"


@cache
def cute_folders() -> list[Path]:
    """The include folders of the nvidia-cutlass wheel, if it is installed."""
    spec = find_spec("cutlass_library")
    if spec is None or not spec.submodule_search_locations:
        return []
    source = Path(next(iter(spec.submodule_search_locations)), "source")
    return [source / "include", source / "tools/util/include"]


@cache
def cuda_folders() -> list[Path]:
    """CUDA's include folders. nvcc finds them itself, and NVRTC does not."""
    found = map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    return [Path(folder) for folder in dict.fromkeys(found) if folder]


def find_nvcc(compiler: str) -> str:
    path = compiler == "nvcc" and find_nvidia_binary_utility("nvcc")
    if found := path or shutil.which(compiler):
        return str(found)
    if compiler == "nvcc":
        raise InputError("nvcc is not installed: install tiletune's cute extra, or give its path")
    raise InputError(f'there is no program {compiler}: give "nvrtc", "nvcc" or the path of an nvcc')


@cache
def nvcc_version(nvcc: str) -> str:
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    return "nvcc " + banner.partition(", V")[2].partition("\n")[0]


def find_sanitizer() -> str | None:
    return shutil.which("compute-sanitizer") or find_nvidia_binary_utility("compute-sanitizer")
