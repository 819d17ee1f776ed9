"""The browser tests' database: a copy of what `benchmarks.cancelled_job` leaves.

It ran on an NVIDIA H100 80GB HBM3, so its times and failures are real.
`python -m tests.dashboards.recorded DB` replaces it with a copy of another run's, without the
names of that machine: see docs/service.md.
"""

import json
import lzma
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

COPY = Path(__file__).with_name("recorded.db.xz")
KERNEL = "defective_gemm.py"


def unpack(db):
    db.write_bytes(lzma.decompress(COPY.read_bytes()))


def pack(db):
    with closing(sqlite3.connect(db)) as source, closing(sqlite3.connect(":memory:")) as copy:
        ((path,),) = source.execute("SELECT path FROM kernels")
        # With no folder the kernel's files are not found, so no edit to them makes it stale.
        folder = f"{Path(path).parent}/"
        assert folder == json.dumps(folder)[1:-1]
        copy.executescript("\n".join(source.iterdump()).replace(folder, ""))
        copy.executescript(
            """
            -- A job with no host would count as an import of only its fastest configs.
            UPDATE jobs SET host = 'gpu-host', pid = NULL;
            UPDATE measurements SET card = 'GPU-0';
            UPDATE finals SET card = 'GPU-0';
            DELETE FROM receipts;
            VACUUM;
            """
        )
        COPY.write_bytes(lzma.compress(copy.serialize()))


if __name__ == "__main__":
    pack(sys.argv[1])
