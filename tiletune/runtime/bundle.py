"""A bundle: the binaries for some layers on one GPU model, and the range of M that each serves.

The file is a ZIP of manifest.json and the cubins.
"""

import json
import os
import zlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import IO, Any, NamedTuple, get_args
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from tiletune.model.errors import InputError
from tiletune.model.kernels.chain import Chain, Scratch, Step, StepArgument
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.kernel import Launch, Reduction
from tiletune.model.problems.kinds import KINDS
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.layer import KernelRange, Layer

FORMAT_VERSION = 3
# A bundle of dense layers alone keeps this format, which older releases read.
_DENSE_VERSION = 2
MAX_BUNDLE_BYTES = 1024**3

_MARK, _MANIFEST, _GATE = "tiletune bundle", "manifest.json", "gate.cubin"
_ARGUMENTS = {kind.__name__: kind for kind in get_args(StepArgument)}
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError)


class BuiltKernel(NamedTuple):
    family: str
    knobs: Mapping[str, KnobValue]
    cubin: bytes
    launch: Launch

    @property
    def can_hang(self) -> bool:
        """In format 1, the splits of a tile spin for each other, so they must all run at once."""
        return self.launch.splits > 1 and self.launch.reduction is None


@dataclass(frozen=True)
class Table:
    """One layer's dispatch table: the ranges of M, and their kernels."""

    spans: Sequence[KernelRange]
    # By config id.
    kernels: Mapping[str, BuiltKernel]

    def span_at(self, m: int) -> KernelRange | None:
        place = bisect_left(self.spans, m, key=lambda span: span.last)
        return next((span for span in self.spans[place : place + 1] if span.first <= m), None)


@dataclass(frozen=True)
class Bundle:
    gpu: str
    sm_count: int
    tables: Mapping[Layer, Table]
    # The unfused gate's kernels. Older bundles have none.
    gate_cubin: bytes | None = None


def write_bundle(bundle: Bundle, file: IO[bytes]) -> None:
    cubins: dict[bytes, str] = {}

    def entry(kernel: BuiltKernel) -> dict[str, object]:
        return kernel._asdict() | {
            "cubin": cubins.setdefault(kernel.cubin, f"{len(cubins)}.cubin"),
            "launch": _written(kernel.launch),
        }

    layers = [
        {"n": layer.n, "k": layer.k, "operation": asdict(layer.operation), "spans": table.spans}
        | ({} if layer.operation.kind == Dense.kind else {"kind": layer.operation.kind})
        | {"kernels": {config_id: entry(kernel) for config_id, kernel in table.kernels.items()}}
        for layer, table in bundle.tables.items()
    ]
    is_dense = all(layer.operation.kind == Dense.kind for layer in bundle.tables)
    heading = {"format": _MARK, "version": _DENSE_VERSION if is_dense else FORMAT_VERSION}
    manifest = heading | {"gpu": bundle.gpu, "sm_count": bundle.sm_count, "layers": layers}
    if bundle.gate_cubin:
        manifest["gate"] = cubins[bundle.gate_cubin] = _GATE
    with ZipFile(file, "w") as archive:
        for content, name in {json.dumps(manifest).encode(): _MANIFEST, **cubins}.items():
            # Entries carry no timestamp, so the same results give the same bytes.
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)


def _written(launch: Launch | Reduction | Step) -> dict[str, object]:
    arguments = [[type(each).__name__, asdict(each)] for each in launch.arguments]
    fields = asdict(launch) | {"arguments": arguments}
    if isinstance(launch, Launch) and launch.reduction:
        fields["reduction"] = _written(launch.reduction)
    if isinstance(launch, Chain):
        fields["steps"] = list(map(_written, launch.steps))
    return fields


def read_bundle(path: str | os.PathLike[str]) -> Bundle:
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BUNDLE_BYTES:
                raise InputError(f"{path} unpacks past a bundle's {MAX_BUNDLE_BYTES:,} bytes")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != _MARK:
                raise ValueError
            if manifest["version"] not in range(1, FORMAT_VERSION + 1):
                raise InputError(
                    f"{path} is a bundle of format {manifest['version']!r:.20}, and this tiletune "
                    f"reads formats 1 to {FORMAT_VERSION}: run `tiletune export bundle` again"
                )
            tables = dict(_table(layer, archive) for layer in manifest["layers"])
            gate_cubin = archive.read(manifest["gate"]) if "gate" in manifest else None
            return Bundle(str(manifest["gpu"]), int(manifest["sm_count"]), tables, gate_cubin)
    except InputError:
        raise
    except (*_DAMAGE, AttributeError):
        raise InputError(
            f"{path} is no tiletune bundle, or is damaged: `tiletune export bundle` writes one"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the bundle {path}: {error.strerror}") from None


def _table(stored: dict[str, Any], archive: ZipFile) -> tuple[Layer, Table]:
    kernels = {
        config_id: BuiltKernel(
            entry["family"], entry["knobs"], archive.read(entry["cubin"]), _launch(entry["launch"])
        )
        for config_id, entry in stored["kernels"].items()
    }
    spans = [
        KernelRange(int(first), int(last), config_id) for first, last, config_id in stored["spans"]
    ]
    if not {span.config_id for span in spans} <= {None, *kernels}:
        raise ValueError
    # Before format 3, every layer was dense.
    kind = KINDS[stored.get("kind", Dense.kind)]
    layer = Layer(int(stored["n"]), int(stored["k"]), kind(**stored["operation"]))
    for kernel in kernels.values():
        if isinstance(kernel.launch, Chain) != isinstance(layer.operation, Experts | Grouped):
            raise ValueError
        if isinstance(kernel.launch, Chain):
            kernel.launch.check(layer.at(1))
    return layer, Table(spans, kernels)


def _launch(stored: dict[str, Any]) -> Launch:
    fields: dict[str, Any] = {name: tuple(stored[name]) for name in ("tile", "cluster")}
    if reduction := stored.get("reduction"):
        fields["reduction"] = Reduction(**_with_arguments(reduction))
    if "steps" in stored:
        fields["steps"] = tuple(Step(**_with_arguments(step)) for step in stored["steps"])
        fields["scratch"] = tuple(Scratch(**each) for each in stored["scratch"])
        return Chain(**_with_arguments(stored) | fields)
    return Launch(**_with_arguments(stored) | fields)


def _with_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    # Format 1 stored a workspace's size, which only its split-K kernels used.
    arguments = (
        _ARGUMENTS[kind](**({} if kind == "Workspace" else fields))
        for kind, fields in stored["arguments"]
    )
    return stored | {"arguments": tuple(arguments)}
