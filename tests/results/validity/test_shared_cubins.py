"""A wrong result holds for every config that shares its cubin. The times are MADE UP."""

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.db.queries.finals import likely_winning_times
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.kernel import digest
from tiletune.model.outcomes.outcome import Failure, Final, Status, Timing
from tiletune.model.problems.layer import Layer
from tiletune.results.validity import versions, wrong_results
from tiletune.runtime import stored_tables
from tiletune.search import refreshing

CAUGHT, TWIN = SM90.config(tile_n=128, cta_group=3), SM90.config(tile_n=128)
SOUND = SM90.config()
WRONG = Failure(Status.WRONG_RESULT, "wrong-values", "D[3, 5] is 7, not 8.", "mend it")


def version(job, config, edit=""):
    """As a compiler would give it. With `edit`, it is of an earlier source."""
    kernel = FAMILIES[config.family].kernel(config, "sm90", job.scope.operation)
    fingerprint = digest(edit, kernel.fingerprint) if edit else kernel.fingerprint
    return f"{fingerprint}:{digest(edit, kernel.source)}:{digest(edit, fingerprint)}"


def tune(db, times_us, finalists=None, shape=SHAPE, edit="", **variant):
    with made_up_job(db, shape, **variant) as job:
        for config, time_us in times_us.items():
            job.measured(config, time_us, version(job, config, edit))
        timings = {c.id: Timing((times_us[c],) * 21) for c in finalists or times_us}
        named = {config.id: version(job, config, edit) for config in times_us}
        job.writer.add_final(job.scope, Final(None, timings), named)
    return job.scope


def catch(db, config=CAUGHT, shape="24x512x512", **variant):
    with made_up_job(db, shape, **variant) as job:
        job.writer.add_failure(job.scope, config, version(job, config), WRONG)
    return job.writer.job


def ranked(db, shape=SHAPE, **variant):
    return [each.config_id for each in tiletune.leaderboard(shape, top=9, db=db, **variant)]


def test_it_holds_under_another_routing(db, monkeypatch):
    family, layer = FAMILIES["sm90_experts"], {"kind": "experts", "experts": 8, "top_k": 2}
    fast, slow = family.config(), family.config(stages=3)
    scope = tune(db, {fast: 5, slow: 9}, **layer)
    catch(db, fast, routing="skewed", **layer)
    assert ranked(db, **layer) == [slow.id]
    monkeypatch.setattr(stored_tables, "verified_cubin", lambda *_: b"cubin")
    skewed = tune(db, {fast: 5, slow: 9}, routing="1,2,3", **layer)
    assert skewed != scope
    table, _ = stored_tables.look_up(Layer.of(scope.problem), STAND_IN, db)
    assert list(table.kernels) == [slow.id]


def test_it_does_not_hold_for_the_same_config_with_other_types(db):
    tune(db, {TWIN: 5, SOUND: 9})
    catch(db, TWIN, dtype="f16")
    assert ranked(db) == [TWIN.id, SOUND.id]


def test_a_stale_timing_neither_leads_nor_is_refreshed(db, monkeypatch):
    monkeypatch.setattr(versions, "compiled_hashes", lambda *_: {"todays"})
    scope = tune(db, {TWIN: 5, SOUND: 9}, [TWIN], edit="earlier")
    catch(db)
    assert ranked(db) == [SOUND.id]
    with reading_outcomes(db) as outcomes:
        outcomes.families = FAMILIES
        assert list(refreshing._leaders(scope, 1, outcomes)) == [SOUND]


@pytest.mark.parametrize("compiled", ["", "by:another:compiler"])
def test_its_source_is_not_exported_or_predicted_elsewhere(db, tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(wrong_results, "compiled_version", lambda *_: compiled)
    tune(db, {TWIN: 5, SOUND: 9})
    predicted = tiletune.best("512x512x576", db=db)
    catch(db, caught := SM90.config(**{**predicted.config, "prefetch": 1}))
    assert tiletune.best("512x512x576", db=db).config_id != predicted.config_id
    with pytest.raises(tiletune.InputError, match=f"shares its cubin with {caught.id}, which gave"):
        tiletune.export_kernel(tmp_path / "k.cu", knobs=predicted.config, family="sm90", db=db)


def test_why_names_the_config_that_was_caught(db):
    tune(db, {TWIN: 5})
    catch(db)
    answer = tiletune.why(TWIN.id, shape=SHAPE, db=db)
    assert answer.status == "wrong_result"
    assert answer.reason.startswith(f"It shares its cubin with config {CAUGHT.id}")
    assert "cta_group=3" in answer.reproduce


def test_it_travels_and_is_withdrawn_for_the_whole_cubin(any_db, tmp_path):
    wrong_job = catch(any_db)
    tune(any_db, {TWIN: 5, SOUND: 9}, finalists=[SOUND])
    tiletune.export_results(tmp_path / "out.tiletune", db=any_db, shape=SHAPE)
    tiletune.import_results(tmp_path / "out.tiletune", db=tmp_path / "other.db")
    assert ranked(any_db) == ranked(tmp_path / "other.db") == [SOUND.id]
    tiletune.withdraw(wrong_job, db=any_db)
    assert ranked(any_db) == [TWIN.id, SOUND.id]


def test_sizes_are_sorted_by_the_time_of_a_sound_winner(any_db):
    scope = tune(any_db, {TWIN: 5, SOUND: 9})

    def winning_us():
        with reading_outcomes(any_db) as outcomes:
            return likely_winning_times(outcomes.connection, outcomes.scope_list, [scope])[scope][0]

    wrong_job = catch(any_db)
    assert winning_us() == 9
    tiletune.withdraw(wrong_job, db=any_db)
    assert winning_us() == 5
