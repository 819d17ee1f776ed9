"""A timing says whether it is in context, and a final's may have a back-to-back time and energy.

No row is rewritten. Earlier timings were back to back, which is what NULL in `in_context` means.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("measurements", "finals", "retimings"):
        op.add_column(table, sa.Column("in_context", sa.Boolean()))
    for table in ("finals", "retimings"):
        for name in ("back_to_back_us", "energy_j"):
            op.add_column(table, sa.Column(name, sa.Double()))
