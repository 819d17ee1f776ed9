import pytest

from tiletune.model.outcomes.outcome import Timing

pytestmark = pytest.mark.gpu

CASES = {
    "smallest problem": ("1x1x1", "bf16", {"copy_bits": 16}),
    "odd pitches": ("127x255x63", "f16", {"copy_bits": 16, "stages": 2}),
    "rows of 1,638 elements": ("512x512x1638", "bf16", {"copy_bits": 32}),
    "partial last group": ("1152x1152x1024", "bf16", {"cta_group": 8}),
    "offsets past 2^31": ("32769x65536x16", "bf16", {}),
    "padding": ("300x200x136", "f16", {"smem_atom": "8x64+8", "swizzle": "none"}),
    "swizzled padding": ("300x200x136", "f16", {"smem_atom": "8x32+8", "copy_bits": 64}),
    "a nested atom": ("300x200x136", "bf16", {"smem_atom": "(8,(8,8)):(8,(1,64))"}),
    "a negative shift": ("300x200x136", "bf16", {"swizzle": "2.3.-3"}),
    "ldmatrix x2": ("300x200x136", "bf16", {"tile_n": 80}),
    "one K step": ("300x200x136", "bf16", {"tile_k": 16, "smem_atom": "8x16", "swizzle": "1.3.3"}),
}


@pytest.mark.parametrize(("shape", "dtype", "knobs"), CASES.values(), ids=CASES)
def test_result_is_right(run_on_gpu, shape, dtype, knobs):
    outcome = run_on_gpu("sm80", shape, dtype, knobs)
    assert isinstance(outcome, Timing), outcome
