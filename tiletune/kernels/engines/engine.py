"""Finds an installed engine's kernel and configs. Importing an engine takes long, so none is."""

import ast
import builtins
import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.kernels.user.python.excerpts import needed_statements
from tiletune.model.errors import InputError, one_of

KERNEL = "fused_moe_kernel"
_DEFAULTS = "get_default_config"
_FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
# Where each engine keeps the two functions.
_MODULES = "**/fused_moe*.py"

Settings = dict[str, Any]


class ExpertLayer(NamedTuple):
    experts: int
    top_k: int
    # One expert's width on this GPU.
    width: int
    hidden: int
    # "bf16", "f16", or "e4m3" with block scales.
    dtype: str

    @property
    def block_shape(self) -> list[int] | None:
        return [128, 128] if self.dtype == "e4m3" else None


class _Off:
    """Stands for an engine's switches and platform checks: all are off on an NVIDIA card."""

    def __getattr__(self, name: str) -> "_Off":
        return self

    def __call__(self, *_: object, **__: object) -> "_Off":
        return self

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True)
class Engine:
    name: str
    package: Path

    @classmethod
    def installed(cls, name: str) -> "Engine":
        name = one_of("engine", name, _FOLDER_VARIABLES)
        if not (spec := find_spec(name)) or not spec.submodule_search_locations:
            raise InputError(
                f"{name} is not installed beside tiletune, and its own kernel is needed"
            )
        return cls(name, Path(spec.submodule_search_locations[0]))

    @property
    def folder_variable(self) -> str:
        return _FOLDER_VARIABLES[self.name]

    def kernel_source(self) -> str:
        """The kernel and the Triton functions that it calls, each on its own lines of the file."""
        text = _module_with(self.package, KERNEL).read_text("utf-8")
        lines = text.split("\n")
        kept = [""] * len(lines)
        for each in needed_statements(ast.parse(text).body, [KERNEL]):
            if isinstance(each, ast.FunctionDef):
                first = (each.decorator_list[0] if each.decorator_list else each).lineno
                span = slice(first - 1, each.end_lineno)
                kept[span] = lines[span]
        return "\n".join(["import triton, triton.language as tl", *kept[1:]]).rstrip() + "\n"

    def file_for(self, layer: ExpertLayer, gpu: str, triton_version: str) -> Path:
        """The file that the engine looks for, below the folder that `folder_variable` names."""
        device = gpu.replace(" ", "_")
        if self.name == "vllm":
            device = "NVIDIA_H200" if "H200" in gpu.split() else re.sub(r"[\s/]+", "_", gpu)
            return Path(self._file_name(layer, device))
        return Path(
            "configs", f"triton_{triton_version.replace('.', '_')}", self._file_name(layer, device)
        )

    def shipped(self, layer: ExpertLayer) -> list[tuple[str, dict[int, Settings]]]:
        """The names and entries of the engine's own files for any NVIDIA card, newest first."""
        start, end = map(re.escape, self._file_name(layer, "*").split("*"))
        paths = (_module_with(self.package, _DEFAULTS).parent / "configs").rglob("*.json")
        found = (p for p in paths if re.fullmatch(f"{start}NVIDIA[^,]*(?<!_down){end}", p.name))
        return [(path.name, entries_in(path)) for path in sorted(found, reverse=True)]

    def default_config(self, layer: ExpertLayer, tokens: int) -> Settings:
        """What the engine runs when it has no file."""
        return default_config_in(_module_with(self.package, _DEFAULTS), layer, tokens)

    def _file_name(self, layer: ExpertLayer, device: str) -> str:
        fp8 = f",dtype=fp8_w8a8,block_shape={layer.block_shape}" if layer.block_shape else ""
        fp8 = fp8.replace(" ", "") if self.name == "vllm" else fp8
        return f"E={layer.experts},N={layer.width},device_name={device}{fp8}.json"


def entries_in(path: Path) -> dict[int, Settings]:
    """An engine's file, by batch size. It may also note Triton's version."""
    return {int(m): each for m, each in json.loads(path.read_bytes()).items() if m.isdigit()}


@cache
def _module_with(package: Path, function: str) -> Path:
    for path in sorted(package.glob(_MODULES)):
        if f"\ndef {function}(" in path.read_text("utf-8"):
            return path
    raise InputError(
        f"this release of {package.name} has no {function} where tiletune looks for it"
    )


def default_config_in(module: Path, layer: ExpertLayer, tokens: int) -> Settings:
    values = {
        **{"M": tokens, "E": layer.experts, "N": layer.width, "K": layer.hidden},
        **{"topk": layer.top_k, "block_shape": layer.block_shape, "is_marlin": False},
        "dtype": "fp8_w8a8" if layer.block_shape else None,
    }
    function = _defaults_function(module)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(function(**{name: values[name] for name in names if name in values}))


@cache
def _defaults_function(module: Path) -> Any:
    body = ast.parse(module.read_bytes()).body
    [function] = (n for n in body if isinstance(n, ast.FunctionDef) and n.name == _DEFAULTS)
    names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    namespace: dict[str, Any] = dict.fromkeys(names - vars(builtins).keys(), _Off())
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", namespace)
    return namespace[_DEFAULTS]
