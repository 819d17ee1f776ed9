"""Which of a machine's GPUs a job takes. The cards are made up."""

from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tiletune.kernels import FAMILIES
from tiletune.search.job.spec import target


def card(name, arch):
    return replace(STAND_IN, model=replace(STAND_IN.model, name=name), arch=arch)


T4, H100 = card("Tesla T4", "sm75"), card("H100", "sm90")


@pytest.fixture
def choose(monkeypatch):
    def choose(*gpus, arch=None):
        monkeypatch.setattr(target, "find_gpus", lambda devices: list(gpus))
        return target.choose_target(list(FAMILIES.values()), arch, None)

    return choose


@pytest.mark.parametrize("arch", ["sm100", "sm103", "sm121"])
def test_a_blackwell_card_is_tuned_for(choose, arch):
    gpu = card("Blackwell", arch)
    assert choose(gpu) == target.Target(arch, (gpu,))


@pytest.mark.parametrize("arch", ["sm75", "sm87", "sm110", "sm130"])
def test_any_other_card_is_called_unsupported(choose, arch):
    with pytest.raises(tiletune.InputError, match=f"Other is {arch}, which is unsupported"):
        choose(card("Other", arch))


def test_an_unsupported_card_can_still_compile_for_another(choose):
    chosen = choose(T4, arch="sm_100f")
    assert (chosen.arch, chosen.gpus) == ("sm100", ())
    for has_run, verb in (True, "was"), (False, "will be"):
        (note,) = chosen.all_notes(has_run=has_run)
        assert note.startswith(f"Nothing {verb} timed: Tesla T4 (unsupported)")


def test_an_unsupported_card_beside_another_is_named(choose):
    on_cluster = target.targets_among([T4, H100], list(FAMILIES.values()), None)
    for chosen in (choose(T4, H100), *on_cluster):
        assert chosen.gpus == (H100,)
        assert "Tesla T4 (unsupported) stayed idle" in chosen.notes[0]
