"""The kernel schedules of CUTLASS's collective builders, and what a builder picks for each."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from tiletune.cute.hardware.umma import Umma
from tiletune.cute.layout.source_text import parse_call
from tiletune.model.errors import InputError

AUTO = "KernelScheduleAuto"
COOPERATIVE = "KernelTmaWarpSpecializedCooperative"
PINGPONG = "KernelTmaWarpSpecializedPingpong"
ONE_SM = "KernelTmaWarpSpecialized1SmSm100"
TWO_SM = "KernelTmaWarpSpecialized2SmSm100"

# The widths of WGMMA that a builder chooses from, unless the extended shapes are enabled.
BUILDER_WGMMA_N = (256, 192, 128, 96, 64, 32, 16, 8)


class Schedule(NamedTuple):
    name: str
    # 90 or 100. KernelScheduleAuto has 0 until the architecture decides.
    generation: int
    # "Cooperative", "Pingpong", or "" for one consumer.
    consumers: str = ""
    # "FP8FastAccum", "FP8Blockwise", or one of Blackwell's block-scaled formats, such as "Nvf4".
    variant: str = ""
    ctas: int = 1

    @property
    def uses_tma(self) -> bool:
        return "CpAsync" not in self.name

    @property
    def is_warp_specialized(self) -> bool:
        return self.name != "KernelTma"

    @property
    def transposes_in_registers(self) -> bool:
        """Whether the builder has a main loop for MN-major operands that WGMMA cannot read."""
        return self.is_warp_specialized and not self.variant

    def umma(self, dtype: str, m: int, n: int) -> Umma:
        """The atom of a Blackwell builder is as large as its tile."""
        if self.variant == "Mxf8f6f4":
            return Umma("MXF8F6F4", dtype, dtype, "f32", m, n, self.ctas, scale_vector=32)
        if self.variant in ("Nvf4", "Mxf4"):
            vector = 16 if self.variant == "Nvf4" else 32
            return Umma("MXF4", dtype, dtype, "f32", m, n, self.ctas, scale_vector=vector)
        return Umma("F16BF16", dtype, dtype, "f32", m, n, self.ctas).with_type(dtype)


def _schedules() -> Iterator[Schedule]:
    yield from (Schedule(AUTO, 0), Schedule("KernelTma", 90))
    for consumers in ("", "Pingpong", "Cooperative"):
        yield Schedule(f"KernelCpAsyncWarpSpecialized{consumers}", 90, consumers)
        for array, variant in product(("", "PtrArray"), ("", "FP8FastAccum", "FP8Blockwise")):
            if consumers or not (array or variant == "FP8Blockwise"):
                name = f"Kernel{array}TmaWarpSpecialized{consumers}{variant}"
                yield Schedule(name, 90, consumers, variant)
    for array, ctas in product(("", "PtrArray"), (1, 2)):
        stem = f"Kernel{array}TmaWarpSpecialized"
        yield Schedule(f"{stem}Blockwise{ctas}SmSm100", 100, "", "FP8Blockwise", ctas)
        for variant in ("", "Nvf4", "Mxf4", "Mxf8f6f4"):
            yield Schedule(f"{stem}{ctas}Sm{variant}Sm100", 100, "", variant, ctas)


SCHEDULES = {schedule.name: schedule for schedule in _schedules()}
_SHORT_NAMES = {
    "auto": AUTO,
    "cooperative": COOPERATIVE,
    "pingpong": PINGPONG,
    "1sm": ONE_SM,
    "2sm": TWO_SM,
}
_BY_SPELLING = {name.lower().removeprefix("kernel"): name for name in SCHEDULES} | _SHORT_NAMES


def parse_schedule(pasted: str) -> str:
    spelling = parse_call(pasted).name.lower().replace("-", "").replace("_", "")
    # The blockwise schedules had this name before CUTLASS 4.2.
    spelling = spelling.removeprefix("kernel").replace("blockscaledaccum", "blockwise")
    if spelling not in _BY_SPELLING:
        raise InputError(
            f"{pasted!r:.100} is not a dense schedule of the sm90 or sm100 builder, such as "
            f"{COOPERATIVE}, {TWO_SM} or {AUTO}"
        )
    return _BY_SPELLING[spelling]


def resolve(name: str, arch: str, tile_m: int, cluster_m: int) -> Schedule:
    """What KernelScheduleAuto stands for. It stays as it is where no builder is modelled."""
    if name == AUTO and arch == "sm90":
        name = PINGPONG if tile_m == 64 else COOPERATIVE
    elif name == AUTO and arch in ("sm100", "sm103"):
        name = TWO_SM if cluster_m % 2 == 0 and tile_m % 128 == 0 else ONE_SM
    return SCHEDULES[name]
