import ast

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
