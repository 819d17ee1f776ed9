"""What a static rule says about a description."""

from typing import Literal, NamedTuple

# An error means that the kernel cannot work; a warning, that it will be slow.
Severity = Literal["error", "warning"]


class Finding(NamedTuple):
    """One rule's error or warning about a kernel.

    Attributes:
        rule: The rule's name, such as "shared-memory".
        severity: "error" if the kernel cannot work, or "warning" if it will be slow.
        message: What is wrong, with the kernel's own numbers.
        fix: A change that satisfies the rule.
    """

    rule: str
    severity: Severity
    message: str
    fix: str
