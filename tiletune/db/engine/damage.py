"""Looks for a damaged row. It reads every table, so it is used only after something has failed."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, create_model
from sqlalchemy import JSON, Column, Connection, select, type_coerce
from sqlalchemy.types import NullType

from tiletune.db.schema.tables import metadata
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.outcome import Status

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _object_with(**fields: Any) -> Any:
    required: dict[str, Any] = {name: (kind, ...) for name, kind in fields.items()}
    return create_model("Stored", **required)


# By column name: what a column holds, where that is narrower than its SQL type.
_CONTENTS: dict[str, Any] = {
    "knobs_json": Annotated[dict[str, KnobValue], BeforeValidator(json.loads)],
    "samples_us": Annotated[list[_Positive], Field(min_length=1)],
    "request": _object_with(problems=list[str], strategy=str),
    "progress": _object_with(fraction=float),
    "checkpoint": _object_with(spent_s=float),
    "counts": dict[str, int],
    "status": Status,
    "arch": Annotated[str, Field(pattern="^sm[0-9]+$")],
    **dict.fromkeys(("time_us", "back_to_back_us", "energy_j"), _Positive),
    "operation": Annotated[dict[str, int | str], BeforeValidator(json.loads)],
    "sizes": Annotated[
        _object_with(m=_Positive, batch=_Positive, n=int, k=int), BeforeValidator(json.loads)
    ],
    **dict.fromkeys(("sm_count", "clock_mhz", "memory_gb_per_s"), _Positive),
    **dict.fromkeys(("evidence", "files", "knobs", "baseline", "fields", "diagnosis"), dict),
}


def find_damage(connection: Connection) -> str | None:
    """Names the column and row of the first value that tiletune cannot have written."""
    for table in metadata.sorted_tables:
        key = next(iter(table.primary_key))
        for column in table.columns:
            for row in _damaged_rows(connection, key, column):
                return f"{column} is not valid in the row with {key.name} = {row!r}"
    return None


def _damaged_rows(connection: Connection, key: Column[Any], column: Column[Any]) -> Iterator[Any]:
    for foreign in column.foreign_keys:
        targets = select(foreign.column.table.alias().c[foreign.column.name])
        yield from connection.scalars(
            select(key).where(column.not_in(targets), column.is_not(None))
        )
    is_json = isinstance(column.type, JSON)
    kind: Any = _CONTENTS.get(column.name) or (object if is_json else column.type.python_type)
    contents: TypeAdapter[Any] = TypeAdapter(kind | None if column.nullable else kind)
    # PostgreSQL's driver decodes values itself.
    dialect = connection.dialect
    is_raw = dialect.name == "sqlite"
    decode = is_raw and column.type.dialect_impl(dialect).result_processor(dialect, None)
    # Values are fetched raw and decoded one by one, so that a failure can be traced to its row.
    for row, value in connection.execute(select(key, type_coerce(column, NullType))):
        try:
            if isinstance(value, bytes) and kind is not bytes:
                raise TypeError
            contents.validate_python(decode(value) if decode else value)
        except (ValueError, TypeError):
            yield row
