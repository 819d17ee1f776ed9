"""Compares `shapes` with every causal language model that Transformers builds from its defaults.

Each config is listed twice: with Transformers, and by the rules that answer without it. A listing
is "equal" if it has the model's matrices, each as often as the model does. Otherwise it is "noted"
if a note says that it is incomplete or guessed, "refused" with an error, or else "wrong".

Usage: python -m benchmarks.model_sweep [MODEL_TYPE...]
"""

import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

import tiletune
from tiletune.workloads.models.built.meta_model import NotBuiltError

WARNING = re.compile(r"[Ll]eft out|guessed|Only the language model")
# These notes are about products that are no layers of the model that Transformers builds.
NO_WARNING = re.compile(r"\(MLA\)|multi-token")
# Parameters with two or more axes that are no factor of a GEMM.
TABLE = re.compile(r"bias$|A_log$|\.D$|norm\.(weight|scale)$")


def own_matrices(model: torch.nn.Module) -> Counter[tuple[int, int]]:
    """The two extents of each matrix, in ascending order. A stack counts as its matrices."""
    found: Counter[tuple[int, int]] = Counter()
    for path, module in model.named_modules():
        is_depthwise = isinstance(module, torch.nn.Conv1d) and module.weight.shape[1] == 1
        if isinstance(module, torch.nn.Embedding) or is_depthwise:
            continue
        for name, parameter in module.named_parameters(recurse=False):
            is_linear = isinstance(module, torch.nn.Linear | Conv1D) and name == "weight"
            is_matrix = sum(extent > 1 for extent in parameter.shape) > 1
            if not (is_linear or is_matrix) or TABLE.search(f"{path}.{name}"):
                continue
            *stack, rows, columns = parameter.shape
            count = torch.Size(stack).numel()
            if groups := is_linear and getattr(module, "n_groups", 0):
                rows, count = rows // groups, groups
            if name == "gate_up_proj":
                found[tuple(sorted(module.down_proj.shape[1:]))] += 2 * count
            elif parameter.numel():
                found[min(rows, columns), max(rows, columns)] += count
    return found


def listed_matrices(path: Path, unfused: bool) -> tuple[Counter[tuple[int, int]], str]:
    workload = tiletune.shapes(path, tokens=[1], unfused=unfused)
    found: Counter[tuple[int, int]] = Counter()
    for entry in workload.entries:
        each = entry.experts * entry.problem.operation.matrices if entry.experts else entry.batch
        found[min(entry.n, entry.k), max(entry.n, entry.k)] += each * entry.count
    return found, " ".join(note for note in workload.notes if not NO_WARNING.search(note))


def verdict(path: Path, own: Counter[tuple[int, int]]) -> str:
    try:
        (listed, notes), (fused, _) = (listed_matrices(path, each) for each in (True, False))
    except tiletune.InputError:
        return "refused"
    if elements(listed) != elements(fused):
        return "wrong"
    return "equal" if listed == own else "noted" if WARNING.search(notes) else "wrong"


def elements(matrices: Counter[tuple[int, int]]) -> int:
    return sum(rows * columns * count for (rows, columns), count in matrices.items())


def main(model_types: list[str]) -> int:
    transformers.logging.set_verbosity_error()
    built, by_rules = Counter[str](), Counter[str]()
    missing = NotBuiltError("Transformers is not installed")
    with tempfile.TemporaryDirectory() as folder:
        for model_type in model_types or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            try:
                config = transformers.AutoConfig.for_model(model_type)
                config.save_pretrained(folder)
                with torch.device("meta"):
                    own = own_matrices(transformers.AutoModelForCausalLM.from_config(config))
            except Exception:
                print(f"{model_type:32} cannot be built from its defaults")
                continue
            first = verdict(Path(folder), own)
            with patch("tiletune.workloads.models.sources.build_on_meta", side_effect=missing):
                second = verdict(Path(folder), own)
            print(f"{model_type:32} {first:8} {second}", flush=True)
            built[first] += 1
            by_rules[second] += 1
    print(f"With Transformers {transformers.__version__}: {built.total()} models, {dict(built)}")
    print(f"Without it: {dict(by_rules)}")
    return int(bool(built["wrong"] or built["refused"] or by_rules["wrong"]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
