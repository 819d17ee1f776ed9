"""scheduler.cuh's QuickDivision, in the same fp32 arithmetic."""

import numpy as np
import pytest

LIMIT = 2**20


@pytest.mark.parametrize("towards", [0, np.inf])
def test_it_is_exact_although_the_reciprocal_is_off_by_an_ulp(towards):
    divisors = np.array([*range(1, 4097), *range(4097, 4 * LIMIT, 61), 2**31 - 1])
    reciprocals = np.nextafter(1 / divisors.astype(np.float32), np.float32(towards))
    # The error grows with the value, and matters most on either side of a multiple.
    multiples = (LIMIT - 1) // divisors * divisors
    for near in (multiples, multiples - 1, multiples - divisors, divisors - 1, divisors, LIMIT - 1):
        values = np.clip(near, 0, LIMIT - 1)
        quotients = (values.astype(np.float32) + np.float32(0.5)) * reciprocals
        assert quotients.dtype == np.float32
        assert (quotients.astype(np.int64) == values // divisors).all()
