"""Builds a user's kernel: into a cubin, or with its host function into a shared library."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import CompileError, compiler_version, run_nvrtc, usual_options
from tiletune.cuda.compiling.toolchain import (
    OWN_HEADERS,
    cuda_folders,
    cute_folders,
    find_nvcc,
    nvcc_version,
)
from tiletune.model.kernels.user_kernel import Project, UserKernel

_COPY_PREFIX = "tiletune-build-"

# host_call.cu intercepts these calls.
_WRAPPED = (
    *("exit", "abort", "__assert_fail"),
    *("cudaDeviceSynchronize", "cudaStreamSynchronize_ptsz"),
    *("cudaMalloc", "cudaFree"),
)
# Two configs' libraries define the same symbols, so each exports only its entry points.
_EXPORTS = "{ global: tiletune_call; tiletune_setup; tiletune_release; local: *; };"


def original_paths(text: str) -> str:
    """Replaces the paths of the temporary copies, which a binary refers to, with the originals."""
    return re.sub(rf"\S*/{_COPY_PREFIX}\w+(?=/)", "", text)


def compiler_of(project: Project) -> str:
    is_nvrtc = project.compiler == "nvrtc"
    return compiler_version() if is_nvrtc else nvcc_version(find_nvcc(project.compiler))


def build_project(kernel: UserKernel, arch: str, binaries: BinaryCache) -> dict[str, bytes]:
    """The `cubin`, the compiler's `log`, and for a host function the `library`."""
    project = kernel.project
    folders = [*cute_folders(), OWN_HEADERS]
    host_call = files(__package__).joinpath("host_call.cu").read_text("utf-8")
    host_call = host_call if project.entry_is_host_function else ""
    versions = [path.read_text("utf-8") for f in folders for path in f.glob("cutlass/version.h")]
    key = binaries.key(
        *(kernel.macros, host_call, arch, compiler_of(project), *versions, *project.flags),
        *(
            project.entry + project.setup,
            *(text.decode("latin-1") for text in project.files.values()),
        ),
    )
    if cached := binaries.read(key):
        return cached
    with tempfile.TemporaryDirectory(prefix=_COPY_PREFIX) as root:
        for path, text in project.files.items():
            Path(root + path).parent.mkdir(parents=True, exist_ok=True)
            Path(root + path).write_bytes(text)
        includes = [f"-I{root}{folder}" for folder in project.include_folders]
        options = [*includes, *(f"-I{folder}" for folder in folders), "-lineinfo", *project.flags]
        source = f'{kernel.macros}#include "{root}{project.source_path}"\n'
        if project.setup:
            source += f"#define TILETUNE_SETUP {project.setup}\n"
        if host_call:
            source += f'#define TILETUNE_ENTRY {project.entry}\n#line 1 "host_call.cu"\n{host_call}'
        try:
            built, log = _compile(project, source, arch, options, Path(root))
        except CompileError as error:
            raise CompileError(str(error).replace(root, "")) from None
    built["log"] = log.replace(root, "").encode()
    binaries.write(key, built)
    return built


def _compile(
    project: Project, source: str, arch: str, options: list[str], root: Path
) -> tuple[dict[str, bytes], str]:
    own_standard = any(flag.lstrip("-").startswith("std") for flag in project.flags)
    if project.compiler == "nvrtc":
        usual = [each for each in usual_options(arch) if not (own_standard and "-std" in each)]
        headers = (f"-I{folder}" for folder in cuda_folders())
        cubin, log = run_nvrtc(source, [*usual, "-default-device", *options, *headers])
        return {"cubin": cubin}, log
    target = ARCHITECTURES[arch].compiler_target
    nvcc = find_nvcc(project.compiler)
    command = [nvcc, f"-gencode=arch={target.replace('sm', 'compute')},code={target}", "-O3"]
    command += ["-Xptxas=-v", "--expt-relaxed-constexpr", *([] if own_standard else ["-std=c++17"])]
    (root / "kernel.cu").write_text(source, "utf-8", "surrogateescape")
    output = _library_options(nvcc, root) if project.entry_is_host_function else ["-cubin"]
    # libcuda is already loaded at run time, and this machine may have none to link with.
    options = [option for option in options if option != "-lcuda"]
    log = _run([*command, "--keep", *output, *options, "kernel.cu", "-o", "binary"], root)
    binary = (root / "binary").read_bytes()
    if not project.entry_is_host_function:
        return {"cubin": binary}, log
    cubin = max((path.read_bytes() for path in root.glob("*.cubin")), key=len)
    return {"cubin": cubin, "library": binary}, log


def _library_options(nvcc: str, root: Path) -> list[str]:
    (root / "exports").write_text(_EXPORTS)
    # Unreachable code is dropped, so that an unused main() needs none of its libraries.
    linking = ["--version-script=exports", "--gc-sections", *(f"--wrap={f}" for f in _WRAPPED)]
    return [
        *("-shared", "-Xcompiler=-fPIC,-ffunction-sections,-fdata-sections"),
        # A graph can capture the per-thread stream, and so also launches that name no stream.
        "--default-stream=per-thread",
        # NVIDIA's wheel keeps its libraries here, and its nvcc looks elsewhere.
        f"-L{Path(nvcc).parents[1] / 'lib'}",
        f"-Xlinker={','.join(linking)}",
    ]


def _run(command: Sequence[str], folder: Path) -> str:
    ran = subprocess.run(
        command,
        cwd=folder,
        # Temporary files go in this folder, even if nvcc is killed. Its messages must be in
        # English.
        env=os.environ | {"TMPDIR": str(folder), "LC_ALL": "C"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    # ptxas reports success even where it could not write its output.
    if not shutil.disk_usage(folder).free:
        raise OSError(f"No space left in {folder.parent}")
    if ran.returncode:
        raise CompileError(f"{ran.stdout}nvcc ended with status {ran.returncode}")
    return ran.stdout
