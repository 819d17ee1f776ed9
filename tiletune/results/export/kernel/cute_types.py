"""A config as CuTe types, through its family's template."""

from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.problems.kinds.dense import Dense
from tiletune.results.export.kernel.rendering import render

_ELEMENTS = {
    "bf16": "cutlass::bfloat16_t",
    "f16": "cutlass::half_t",
    "e4m3": "cutlass::float_e4m3_t",
    "tf32": "cutlass::tfloat32_t",
    "f32": "float",
}


def cute_header(
    name: str, family: Family, config: Config, arch: str, operation: Dense
) -> tuple[str, list[str]]:
    """The header, and a line for each knob that does not carry over."""
    template, values, lost = family.cute_export(config, arch, operation)
    elements = {"element": _ELEMENTS[operation.dtype], "out": _ELEMENTS[operation.out_dtype]}
    notes = [f"{knob}={config.knobs[knob]}: {reason}" for knob, reason in lost.items()]
    common = {"name": name, "config": config, "operation": operation, "lost": notes}
    return render(template, **common, **elements, **values), notes
