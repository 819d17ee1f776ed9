import ast

import pytest

from tiletune.kernels.user.python.excerpts import up_to_last_needed

SCRIPT = b"""\
import math
configure()
def launch(size):
    return helper(size) * FACTOR
def helper(x):
    return math.sqrt(x)
FACTOR = 1
FACTOR += 1
size = benchmark(launch)
print(size)
"""


def test_a_script_ends_with_the_last_definition_that_the_entry_needs():
    kept = up_to_last_needed(SCRIPT, "script.py", ["launch"])
    assert ast.dump(kept) == ast.dump(ast.parse(SCRIPT.partition(b"size = ")[0]))
    assert len(up_to_last_needed(SCRIPT, "script.py", ["lambda x: helper(x)"]).body) == 4


@pytest.mark.parametrize(
    ("last", "is_kept"),
    [
        ("TABLE['a'] = 1", True),
        ("for key in 'ab': TABLE.update({key: 1})", True),
        ("@TABLE.register('a')\ndef other(): pass", True),
        ("torch.manual_seed(0)", False),
        ("torch.backends.deterministic = True", False),
        ("print(launch())", False),
    ],
)
def test_a_later_change_to_what_it_needs_is_kept(last, is_kept):
    source = f"import torch\nTABLE = table()\ndef launch(): return torch, TABLE\n{last}".encode()
    assert len(up_to_last_needed(source, "script.py", ["launch"]).body) == 3 + is_kept
