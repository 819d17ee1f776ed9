"""A family in which kernels with planted defects alternate with sound ones."""

from pathlib import Path

from tiletune.kernels.family import Family
from tiletune.kernels.knobs import choice_knob
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import Extent, Launch, Pointer, SourceKernel

DEFECTS = {
    "illegal_address": "fault",
    "refused_launch": "launch_error",
    "endless_loop": "timeout",
    "one_wrong_element": "wrong_result",
    "write_past_output": "wrong_result",
    "unwritten_element": "wrong_result",
    "write_into_input": "wrong_result",
    "syntax_error": "compile_error",
}

# Each variant, in the order of an exhaustive search, with the status that it must get.
EXPECTED = {"sound_0": "ok"}
for number, (defect, status) in enumerate(DEFECTS.items(), start=1):
    EXPECTED |= {defect: status, f"sound_{number}": "ok"}

SOURCE = Path(__file__).with_suffix(".cu").read_text()


class PlantedFamily(Family):
    name = "planted"
    archs = ("sm90",)
    knobs = (choice_knob("variant", "the defect, if any", "sound_0", list(EXPECTED)),)

    def describe(self, config, arch, operation):
        return Description()

    def kernel(self, config, arch, operation):
        variant = config.knobs["variant"]
        arguments = (*map(Pointer, "abd"), *map(Extent, "mnk"))
        threads = 512 if variant == "refused_launch" else 256
        return SourceKernel(
            f"#define {variant}\n{SOURCE}", Launch("gemm", arguments, threads, (16, 16))
        )
