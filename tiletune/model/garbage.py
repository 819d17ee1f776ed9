"""Has Python's garbage collector run less often, for work that keeps many objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_seldom(generation: int, threshold: int) -> Iterator[None]:
    """Raises one generation's threshold for a while."""
    usual = gc.get_threshold()
    if usual[generation] >= threshold:
        # Another thread may have raised it, and only that one knows what to restore.
        yield
        return
    raised = list(usual)
    raised[generation] = threshold
    gc.set_threshold(*raised)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
