import json
import sqlite3
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select

import tiletune
from tests.support.full_store import content
from tests.support.store import SHAPE, SM90, made_up_job
from tests.support.stored_schemas import FAULTY, FOLDER, KERNEL, WINNER
from tiletune.db.engine import postgres, revisions, sqlite
from tiletune.db.engine.database import reading, writing
from tiletune.db.engine.location import locate
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.schema import tables
from tiletune.db.writes.rows import scope_id
from tiletune.kernels import FAMILIES
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.opaque import Opaque

REVISIONS = [script.revision for script in ScriptDirectory(revisions.SCRIPTS).walk_revisions()]


@pytest.fixture
def sql(any_db, request):
    def run(script):
        if isinstance(any_db, str):
            request.getfixturevalue("postgres_server").execute(any_db, script)
        else:
            with closing(sqlite3.connect(any_db)) as connection:
                connection.executescript(script)

    return run


def dump_of(revision, db):
    return (
        FOLDER / f"{revision}.{'postgres' if isinstance(db, str) else 'sqlite'}.sql"
    ).read_text()


def revision_of(db):
    place = locate(db)
    with (postgres if isinstance(db, str) else sqlite).reading_engine(place).connect() as opened:
        return opened.scalar(revisions.READ_REVISION)


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_stored_database_of_each_schema_opens_whole(any_db, revision, sql):
    sql(dump_of(revision, any_db))
    best = tiletune.best(SHAPE, kernel=KERNEL, db=any_db)
    assert (best.config_id, best.vs_cublas, best.clock_mhz) == (WINNER.id, 1.2, 1980)
    added = (True, 11.5, 0.005) if revision >= "0003" else (False, None, None)
    assert (best.in_context, best.back_to_back_us, best.energy_j) == added
    assert tiletune.why(WINNER.id, db=any_db).evidence["rank"] == 1
    (group,) = tiletune.failure_summary(db=any_db)
    assert group.condition == [{"knob": "STAGES", "relation": "=", "value": 3}]
    failed = tiletune.why(FAULTY.id, db=any_db)
    assert (failed.status, failed.diagnosis) == ("fault", {"summary": "Made up."})
    assert (failed.build["registers"], failed.nearest.config_id) == (168, WINNER.id)
    counts = tiletune.jobs(db=any_db)[0].counts
    assert {status for status in counts if counts[status] == 1} == {"rejected", "fault", "ok"}
    with reading(any_db) as connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        for table in set(tables.metadata.sorted_tables) - {tables.receipts}:
            assert connection.execute(select(table)).all()
    with made_up_job(any_db) as job:
        job.measured(SM90.config(), 10)
    assert [job.job for job in tiletune.jobs(db=any_db)] == [2, 1]


def read_only(db, sql, monkeypatch):
    """The name under which the database can only be read."""
    if isinstance(db, str):
        role = f"reader_{uuid4().hex}"
        sql(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        return db.replace("//tiletune:", f"//{role}:")
    # File modes do not bind root, so the driver is told instead.
    connect, link = sqlite3.connect, db.with_name("read-only.db")
    link.symlink_to(db)

    def connect_to_read(name, **options):
        return connect(f"{link.as_uri()}?mode=ro" if link.name in str(name) else name, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_to_read)
    return link


@pytest.mark.parametrize("revision", REVISIONS[1:])
def test_a_reader_sees_an_old_database_before_and_after_its_owner_migrates_it(
    any_db, revision, sql, monkeypatch
):
    sql(dump_of(revision, any_db))
    onlooker = read_only(any_db, sql, monkeypatch)
    assert tiletune.jobs(db=onlooker)[0].error is None
    sql("UPDATE jobs SET error = 'An older tiletune wrote this.'")
    seen = content(onlooker)
    assert revision_of(any_db) == revision
    assert content(any_db) == seen
    assert revision_of(any_db) == tables.REVISION
    assert content(onlooker) == seen


def test_a_migrated_copy_is_renewed_in_place_and_leaves_no_other_file(any_db, sql):
    def copy():
        with reading(any_db, may_migrate=False) as connection:
            return Path(connection.engine.url.database)

    sql(dump_of("0001", any_db))
    first = copy()
    sql("UPDATE jobs SET error = 'An older tiletune wrote this.'")
    assert list(copy().parent.iterdir()) == [first]
    assert tiletune.jobs(db=first)[0].error == "An older tiletune wrote this."


def test_an_import_leaves_an_old_source_as_it_is(any_db, sql, tmp_path):
    sql(dump_of("0001", any_db))
    assert tiletune.import_results(any_db, db=tmp_path / "new.db").added["failures"] == 2
    assert revision_of(any_db) == "0001"


def test_old_rejections_keep_their_ids_and_jobs_and_lose_their_rows(any_db, sql):
    configs = [SM90.config(stages=s, tile_m=m) for s, m in ((9, 64), (9, 128), (10, 256))]
    configs.append(FAMILIES["sm80"].config(stages=20))
    sql(dump_of("0001", any_db))
    sql(
        "INSERT INTO scopes (id, arch, dtype, out_dtype, a_major, b_major, epilogue, kernel, key) "
        "VALUES (9, 'sm90', 'bf16', 'bf16', 'k', 'k', 'none', '', 'sm90/bf16/bf16/k/k/none///')"
    )
    for number, config in enumerate(configs, 10):
        sql(
            f"INSERT INTO configs VALUES ('{config.id}', '{config.family}', "
            f"'{json.dumps(config.knobs)}'); INSERT INTO failures VALUES "
            f"({number}, 1, 9, '{config.id}', 1, 'rejected', '1', NULL, NULL, false, NULL)"
        )
    listed = tiletune.failures(status="rejected", db=any_db)
    assert {f.config_id: f.config for f in listed} == {c.id: c.knobs for c in configs}
    assert {f.job for f in listed} == {1}
    # The rule has changed since, so only the job's own record has the words of that time.
    recorded = {f.config_id: f.reason for f in tiletune.failures(job=1, db=any_db)}
    assert {recorded[config.id] for config in configs} == {"It needs too much."}
    assert tiletune.why(configs[2].id, db=any_db).status == "rejected"
    left = {name: rows.total() for name, rows in content(any_db).items()}
    assert [left[name] for name in ("screenings", "failures", "explanations")] == [3, 1, 1]
    assert left["configs"] == 2
    with made_up_job(any_db) as job:
        job.rejected(configs[0])
    assert len(tiletune.failures(status="rejected", db=any_db)) == len(configs)


def test_a_migration_that_fails_changes_nothing(any_db, sql):
    sql(dump_of("0001", any_db))
    sql("UPDATE configs SET knobs_json = '{' WHERE id = '999999999999'")
    with pytest.raises(tiletune.InputError, match="rejections of job 1 are damaged"):
        tiletune.jobs(db=any_db)
    assert revision_of(any_db) == "0001"
    sql("""UPDATE configs SET knobs_json = '{"STAGES":9}' WHERE id = '999999999999'""")
    assert tiletune.jobs(db=any_db)[0].counts["rejected"] == 1


def test_migrated_scopes_are_those_that_a_job_writes(any_db, sql):
    sql(dump_of("0001", any_db))
    sql(
        "INSERT INTO scopes VALUES (8, 'sm90', '', '', '', '', '', 'scale.py', NULL, NULL, 'a');"
        "INSERT INTO scopes VALUES (9, 'sm90', 'e4m3', 'bf16', 'k', 'n', 'bias', '', "
        "NULL, NULL, 'b')"
    )
    with writing(any_db) as engine, engine.begin() as connection:
        stored = Outcomes(connection).scope_list.by_id
        assert [scope_id(connection, scope) for scope in stored.values()] == list(stored)
    assert stored[8].operation == Opaque(kernel="scale.py")
    assert stored[9].operation == Dense.parse(dtype="e4m3", b_major="n", epilogue="bias")
