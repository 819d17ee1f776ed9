"""One CUDA file: a config's kernel, and a host launcher that does what the bench's does."""

import re
from collections.abc import Sequence

from tiletune.cuda.architectures import ARCHITECTURES, TMA_PITCH_ALIGNMENT
from tiletune.cuda.launching import pdl
from tiletune.cuda.launching.tensor_maps import TMA_SWIZZLES, TMA_TYPES
from tiletune.kernels.family import Family
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import (
    MAX_WORKSPACE_BYTES,
    Argument,
    Extent,
    Factor,
    FittedTensorMap,
    Pointer,
    Setting,
    ShrinkingTensorMap,
    TensorMap,
    Workspace,
)
from tiletune.model.kernels.tile_fitting import FIXED_COST_ROWS, TILE_ROW_STEP
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import MAX_EXTENT
from tiletune.results.export.kernel.rendering import render

_OPERAND_TYPES = {"bf16": "__nv_bfloat16", "f16": "__half", "e4m3": "__nv_fp8_e4m3"}
_ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}


def standalone_source(
    name: str, family: Family, config: Config, arch: str | None, exported: Dense | MixedInput
) -> str:
    """With no `arch`, it is for every architecture that the config's family runs on."""
    target_option = _target_option([arch] if arch else family.archs)
    arch = arch or family.archs[0]
    kernel = family.cuda_kernel(config, arch, exported)
    description = family.describe(config, arch, exported)
    if not (kernel and description.tile):
        raise InputError(f"the {family.name} family cannot be written as one CUDA file")
    packed = exported if isinstance(exported, MixedInput) else None
    operation = exported if isinstance(exported, Dense) else exported.dequantized
    launch, parameters = kernel.launch, _parameters(operation)
    if packed:
        parameters["b"] = "const uint8_t*"
    copy_bits = description.copy_bits
    row_bytes = copy_bits // 8 if isinstance(copy_bits, int) else TMA_PITCH_ALIGNMENT
    # Without C linkage and inside a namespace, several exports can link into one program.
    source = re.sub(r"(?m)^#line .*\n", "", kernel.source).replace('extern "C" ', "")
    reduction_arguments = launch.reduction.arguments if launch.reduction else ()
    return render(
        "standalone.cu",
        name=name,
        config=config,
        operation=operation,
        packed=packed,
        source=source,
        launch=launch,
        target_option=target_option,
        parameters=parameters,
        arguments=[_variable(each, parameters) for each in launch.arguments],
        reduction_arguments=[_variable(each, parameters) for each in reduction_arguments],
        settings=[each for each in launch.arguments if isinstance(each, Setting)],
        macros=re.findall(r"(?m)^#define (\w+)", source),
        tensor_maps=[_encoding(m, operation) for m in launch.arguments if isinstance(m, TensorMap)],
        workspace_bytes=MAX_WORKSPACE_BYTES if launch.reduction else 0,
        rows=[_extents(operand, operation)[0] for operand in "ab"],
        row_multiple=row_bytes // ELEMENT_BYTES[operation.dtype],
        most_extent=MAX_EXTENT,
        least_k=(launch.splits - 1) * description.tile[2] + 1,
        activation=_ACTIVATIONS[operation.gate] if operation.gate else None,
        # With block scales, up must start where a span of columns with one scale does.
        n_multiple=2 * (description.gate_scale_span or 1),
        nearly_all_sms=pdl.NEARLY_ALL_SMS,
        streaming_bytes=pdl.STREAMING_BYTES,
        tile_row_step=TILE_ROW_STEP,
        fixed_cost_rows=FIXED_COST_ROWS,
    )


def _target_option(archs: Sequence[str]) -> str:
    target = ARCHITECTURES[archs[0]].compiler_target
    if len(archs) > 1:
        # This form adds PTX, which the driver compiles for any later GPU.
        return f"-arch={target}"
    return f"-gencode arch={target.replace('sm', 'compute')},code={target}"


def _parameters(operation: Dense) -> dict[str, str]:
    """The type of each of the launcher's operands and factors."""
    element, out = (_OPERAND_TYPES.get(t, "float") for t in (operation.dtype, operation.out_dtype))
    found = {"a": f"const {element}*", "b": f"const {element}*", "d": f"{out}*"}
    if operation.scales:
        found |= {"a_scale": "const float*", "b_scale": "const float*"}
    if operation.has("alpha"):
        found["alpha"] = "float"
    if operation.has("beta"):
        found |= {"beta": "float", "c": f"const {out}*"}
    if operation.has("bias"):
        found["bias"] = f"const {out}*"
    return found


def _variable(argument: Argument, parameters: dict[str, str]) -> str:
    match argument:
        case Pointer(operand):
            return operand if operand in parameters else "none"
        case Factor(name):
            return name if name in parameters else "zero"
        case Extent(axis):
            return axis
        case Setting(name):
            return name
        case Workspace():
            return "workspace"
        case TensorMap(operand):
            return f"{operand}_map"


def _extents(operand: str, operation: Dense) -> tuple[str, str]:
    """The contiguous axis, then the other."""
    if operand == "d":
        return "n / 2" if operation.gate else "n", "m"
    side, major = ("m", operation.a_major) if operand == "a" else ("n", operation.b_major)
    return ("k", side) if major == "k" else (side, "k")


def _encoding(tensor_map: TensorMap, operation: Dense) -> dict[str, object]:
    dtype = operation.out_dtype if tensor_map.operand == "d" else operation.dtype
    extents = _extents(tensor_map.operand, operation)
    return {
        **vars(tensor_map),
        "box_rows": _rows_of_box(tensor_map, extents[1]),
        "extents": ", ".join(extents),
        "type": TMA_TYPES[dtype],
        "swizzle": TMA_SWIZZLES[tensor_map.swizzle_bytes],
    }


def _rows_of_box(tensor_map: TensorMap, matrix_rows: str) -> str:
    """`TensorMap.rows_of_box`, as a C++ expression."""
    if isinstance(tensor_map, FittedTensorMap):
        step = tensor_map.row_step
        return f"((tile_rows - 1) / {step * tensor_map.sharers} + 1) * {step}"
    if isinstance(tensor_map, ShrinkingTensorMap):
        return f"std::min({tensor_map.box_rows}, {matrix_rows})"
    return str(tensor_map.box_rows)
