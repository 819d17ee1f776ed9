"""Makes text from users, compilers and databases safe to print."""

import re

# Control characters but tab and newline, bidirectional overrides, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replaces each character that a terminal would act on with U+FFFD, keeping the length."""
    return _UNPRINTABLE.sub("\ufffd", text)
