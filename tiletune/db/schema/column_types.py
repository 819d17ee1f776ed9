"""Types that hold the same values in SQLite and in PostgreSQL."""

import json

from sqlalchemy import BigInteger, Dialect, Integer, Text, TypeDecorator

# 64 bits. SQLite numbers rows itself only in a column whose type is spelled INTEGER.
WHOLE = BigInteger().with_variant(Integer(), "sqlite")
# Ordered by bytes, so that a prefix is a range in any locale.
CONFIG_ID = Text().with_variant(Text(collation="C"), "postgresql")
# With any option, `json.dumps` makes an encoder for each value.
_STRICT_JSON = json.JSONEncoder(allow_nan=False)


class AnyText(TypeDecorator[str]):
    """For what a compiler or a user wrote. NULs and lone surrogates are stored as escapes."""

    impl = Text
    cache_ok = True

    @property
    def python_type(self) -> type[str]:
        return str

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", r"\x00").encode(errors="backslashreplace").decode()


def to_json(value: object) -> str:
    """JSON has no NaN or infinity, so those become text."""
    try:
        return _STRICT_JSON.encode(value)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))
