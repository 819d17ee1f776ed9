"""What a kernel file declares. Nothing is checked until a job reads it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import PurePath
from typing import Any

from tiletune.kernels.user.places import Place

# A constant, or a function whose parameters name knobs and the sizes m, n and k.
Rule = Any
Tolerance = float | tuple[float, float] | None


@dataclass(frozen=True)
class Gemm:
    """Declares that a kernel computes d[m,n] = a[m,k] · b[n,k]ᵀ.

    Attributes:
        dtype: The type of a and b.
        out_dtype: The type of d: "f32", "f16" or "bf16". The default follows from `dtype`.
        accumulator: The type of the accumulators, "f32" or "f16".
        a_major: a's contiguous axis, "k" or "m".
        b_major: b's contiguous axis, "k" or "n".
        d_major: d's contiguous axis, "n" or "m".
        epilogue: Terms as for the built-in kernels, as in "bias" or "row_scales,bias". Each adds
            arguments: `bias`; `alpha`; `beta` and `c`; or `a_scale` and `b_scale`.
        tolerance: The error to allow, as one number or as (relative, absolute). By default the
            check follows from the types.
    """

    dtype: str
    _: KW_ONLY
    out_dtype: str | None = None
    accumulator: str = "f32"
    a_major: str = "k"
    b_major: str = "k"
    d_major: str = "n"
    epilogue: str = "none"
    tolerance: Tolerance = None


@dataclass(frozen=True)
class Reference:
    """Declares that a kernel's outputs are what a function returns.

    Attributes:
        function: The reference. Its parameters name inputs, and any of the sizes m, n, k and batch.
            With several outputs, it returns them as a tuple or a dict.
        inputs: Each input's type and shape, as in {"x": ("f32", lambda m, n: (m, n))}. A third
            item is a function that makes its values, from the sizes, earlier inputs and `rng`.
        out_dtype: The type of the one output, `out`.
        outputs: In place of `out_dtype`: each output's type, or its type and shape. One that is
            named like an input is updated in place.
        library: Whose arrays the functions get: "numpy", "cupy" or "torch".
        tolerance: The error to allow, as one number or as (relative, absolute). By default it
            follows from each output's type.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    inputs: Mapping[str, tuple[str, Rule] | tuple[str, Rule, Callable[..., Any]]]
    out_dtype: str | None = None
    outputs: Mapping[str, str | tuple[str, Rule]] | None = None
    library: str = "numpy"
    tolerance: Tolerance = None


def _where_declared() -> Place:
    # Skip the frames of this function and of the generated __init__.
    caller = inspect.stack(context=0)[2]
    return Place(caller.filename, caller.lineno)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A kernel of yours to tune: CUDA, CuTe, Triton or CuTe DSL. `tiletune.init` writes an example.

    Paths are relative to the file that declares it. A field marked "rule" is a constant, or a
    function whose parameters name the knobs and the sizes (m, n, k) that it needs.

    Attributes:
        source: The .cu or .py file. It is not needed if `entry` is a function.
        entry: In CUDA, a __global__ function or, without `grid`, a host function that launches the
            kernel. In Python, the function that launches it on PyTorch tensors, or its name.
        computes: The `Gemm` or `Reference` that the output is verified against.
        arguments: The entry's arguments, each a rule that gives a name (an array, a size, a leading
            dimension, "workspace" or "stream") or a number. In Python, any further parameter gets
            the array, size or knob of its name.
        knobs: The values to search for each knob. In CUDA a knob is a macro. In Python it is a
            parameter of the entry or of a Triton kernel, or a launch option such as `num_warps`.
            The default is a Triton kernel's autotune list. To tune one kernel among several, give
            its name, or {name: knobs}.
        baseline: The config in use today, to compare with. A knob left out has its first value.
        constraints: Rules that must be true, each under the reason that is shown when it is not.
        grid: A rule for the grid's dimensions.
        block: A rule for the block's dimensions.
        shared_bytes: A rule for the dynamic shared memory.
        workspace: A rule for the bytes of the argument "workspace", which starts as zeros.
        setup: A function that is called before the launches on new arrays, and is not timed. In
            CUDA it names a host function with the entry's arguments. In Python it may return a
            dict of further arguments.
        tile: A rule for one CTA's rows and columns of the output, used to locate wrong results.
        divisible_by: A rule for what m, n and k must be multiples of.
        describe: A rule for the fields that `check` takes. With it, configs that cannot work are
            rejected before they are compiled.
        include: Include folders. For Python, folders to import from.
        flags: Compiler flags.
        compiler: "nvrtc", "nvcc" or an nvcc's path. The default is NVRTC, or nvcc for a host
            function.
        declared_at: The file and line of the declaration, for error messages.
    """

    source: str | PathLike[str] | None = None
    entry: str | Callable[..., Any]
    computes: Gemm | Reference
    arguments: Sequence[Rule] = ()
    knobs: Mapping[str, Any] | str | None = None
    baseline: Mapping[str, Any] = field(default_factory=dict)
    constraints: Mapping[str, Rule] = field(default_factory=dict)
    grid: Rule = None
    block: Rule = None
    shared_bytes: Rule = 0
    workspace: Rule = None
    setup: str | Callable[..., Any] | None = None
    tile: Rule = None
    divisible_by: Rule = None
    describe: Rule = None
    include: Sequence[str | PathLike[str]] = ()
    flags: Sequence[str] = ()
    compiler: str | PathLike[str] | None = None
    declared_at: Place = field(default_factory=_where_declared, init=False, repr=False)

    @property
    def name(self) -> str:
        """Its name in the database, when it is passed as an object instead of as a kernel file."""
        file = PurePath(str(self.source or self.declared_at.file)).name
        return f"{file}:{getattr(self.entry, '__name__', self.entry)}"

    @property
    def is_python(self) -> bool:
        """Whether its entry is a Python function."""
        return callable(self.entry) or PurePath(str(self.source)).suffix.lower() == ".py"
