import os
import subprocess
import sys
import traceback

import pytest
from sqlalchemy import event

import tiletune
from tests.support.postgres import PASSWORD
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine import postgres, waiting
from tiletune.db.engine.database import reading, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.writes.job_control import add_job

A, B = (SM90.config(cta_group=group) for group in (1, 2))
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
DROP_OTHERS = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()"""


@pytest.fixture
def sql(postgres_server, postgres_db):
    return lambda script: postgres_server.execute(postgres_db, script)


def refuse_timings(sql, state, message, times):
    """A sequence counts the tries, because it is not rolled back."""
    sql(f"""CREATE SEQUENCE tries;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') <= {times} THEN RAISE '{message}' USING ERRCODE = '{state}'; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON measurements EXECUTE FUNCTION refuse()""")


def test_a_job_outlasts_a_crash_of_the_server(postgres_server, postgres_db, cli):
    def patience():
        postgres_server.start()
        return True

    with made_up_job(postgres_db, patience=patience) as job:
        job.failed(A, FAULT)
        with reading(postgres_db, patience) as connection:
            postgres_server.stop("immediate")
            ran = cli("jobs", "--db", postgres_db)
            assert (ran.status, ran.err.count("\n")) == (2, 1)
            assert "cannot read the database postgresql://tiletune@127.0.0.1" in ran.err
            with pytest.raises(tiletune.InputError) as refusal, writing(postgres_db, patience):
                pass
            assert PASSWORD not in ran.err + "".join(traceback.format_exception(refusal.value))
            job.measured(B, 10)
            assert [m.config for m in Outcomes(connection).measurements(None)] == [B]
    assert tiletune.jobs(db=postgres_db)[0].state == "done"
    assert PASSWORD not in tiletune.why(A.id, db=postgres_db).reproduce


def test_a_wait_ends_with_patience_or_with_time(postgres_db, sql, monkeypatch):
    answers = [False, True, True]
    with made_up_job(postgres_db, patience=lambda: answers.pop()) as job:
        refuse_timings(sql, "40P01", "deadlock", times=5)
        with pytest.raises(tiletune.TiletuneError, match=r"deadlock$"):
            job.measured(A, 10)
        assert answers == []
        with monkeypatch.context() as patch, pytest.raises(tiletune.TiletuneError):
            patch.setattr(waiting, "LONGEST_WAIT_S", 0)
            job.measured(A, 10)
        answers.append(True)
        job.measured(A, 10)
    assert sql("SELECT count(*) FROM measurements") == [(1,)]


def test_a_full_disk_is_not_tried_again(postgres_db, sql):
    full = pytest.raises(tiletune.TiletuneError, match=r"^cannot write the .*: No space left$")
    with full, made_up_job(postgres_db) as job, job.writer.batch():
        refuse_timings(sql, "53100", "No space left", times=1)
        job.compiled(A)
        job.measured(A, 10)
    assert sql("SELECT count(*) FROM builds") == [(0,)]


@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_without_an_answer_counts_once(postgres_db, sql, arrives):
    def cut_off(connection):
        driver = connection.connection.driver_connection
        if arrives:
            driver.commit()
        sql(DROP_OTHERS)
        connection.exec_driver_sql("SELECT 1")

    with writing(postgres_db) as engine:
        event.listen(engine, "commit", cut_off, once=True)
        job = transact(engine, lambda connection: add_job(connection, {}))
    assert sql("SELECT id FROM jobs") == [(job,)]


def test_the_write_lock_is_waited_for(postgres_db, monkeypatch):
    monkeypatch.setattr(postgres, "_LOCK", postgres._LOCK.replace("'5s'", "'10ms'"))
    with writing(postgres_db) as engine, engine.connect() as other:
        other.begin()
        with made_up_job(postgres_db, patience=lambda: other.rollback() or True):
            assert not other.in_transaction()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE jobs (title text)", "another program's database.*a schema of its own"),
        ("CREATE TABLE tiletune_version AS SELECT '9999' version_num", "newer tiletune"),
    ],
)
def test_a_foreign_database_is_left_untouched(postgres_db, sql, script, cause):
    sql(script)
    for opening in (reading, writing):
        with pytest.raises(tiletune.InputError, match=cause) as refusal, opening(postgres_db):
            pass
        assert PASSWORD not in str(refusal.value)
    assert len(sql(TABLES)) == 1


def test_a_schema_of_its_own_and_a_role_that_only_reads(postgres_db, sql):
    sql("CREATE TABLE jobs (title text); CREATE SCHEMA tuning; CREATE ROLE onlooker LOGIN")
    own = f"{postgres_db}?options=-csearch_path%3Dtuning"
    with made_up_job(own) as job:
        job.measured(A, 10)
    sql("GRANT USAGE ON SCHEMA tuning TO onlooker")
    sql("GRANT SELECT ON ALL TABLES IN SCHEMA tuning TO onlooker")
    onlooker = own.replace("//tiletune:", "//onlooker:")
    assert tiletune.best(SHAPE, db=onlooker).config_id == A.id
    with pytest.raises(tiletune.InputError, match="permission denied"), writing(onlooker):
        pass
    assert sql(TABLES) == [("jobs",)]


def test_locale_and_encoding(postgres_server):
    postgres_server.start()
    # Here 10 sorts after 9z, so that a prefix would be no range.
    by_number = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-kn'"
    with made_up_job(db := postgres_server.new_database(by_number)) as job:
        job.measured(A, 10)
    assert {tiletune.why(A.id[:n], db=db).config_id for n in range(1, 13)} == {A.id}
    narrow = postgres_server.new_database("TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(tiletune.InputError, match="encoding LATIN1"), writing(narrow):
        pass


def test_a_kept_connection_is_reused_but_not_by_a_fork(postgres_db):
    with writing(postgres_db):
        pass
    script = """
import os
from sqlalchemy import text
from tiletune.db.engine.database import reading
for step in range(3):
    if step == 1 and os.fork():
        os.wait()
        continue
    with reading(None) as connection:
        print(connection.scalar(text("SELECT pg_backend_pid()")), flush=True)
    if step == 1:
        break
"""
    environment = os.environ | {"TILETUNE_DB": postgres_db}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    before, child, after = output.split()
    assert before == after != child


def test_connections_are_kept_for_only_the_databases_last_read(postgres_db):
    with writing(postgres_db):
        pass
    drivers = []
    for number in range(postgres._CACHED_URLS + 2):
        with reading(f"{postgres_db}?application_name=reader{number}") as connection:
            drivers.append(connection.connection.driver_connection)
    assert [driver.closed for driver in drivers] == [True] * 2 + [False] * postgres._CACHED_URLS
