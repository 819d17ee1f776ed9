import json
from pathlib import Path

import pytest

import tiletune

FILES = Path(__file__).parent / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text())

pytestmark = pytest.mark.usefixtures("without_transformers")


@pytest.mark.parametrize("case", EXPECTED)
def test_the_samples_and_their_json_read_back(cli, tmp_path, case):
    name, *options = case.split()
    ran = cli("shapes", FILES / name, *options, "--json")
    assert (ran.status, ran.err) == (0, "")
    expected = EXPECTED[case]
    assert [{key: entry[key] for key in expected[0]} for entry in ran.json] == expected
    (tmp_path / "again").write_text(ran.out)
    assert cli("shapes", tmp_path / "again", "--json") == ran


def test_notes_stay_out_of_the_json_and_names_stay_text(cli, tmp_path):
    path = tmp_path / "sizes.csv"
    path.write_text("name,m,n,k,dtype\n[red]\x1b[2J,1,8,8,\n,1,8,8,int8\n")
    ran = cli("shapes", path, "--json")
    assert len(ran.json) == 1
    assert "line 3" in ran.err
    table = cli("shapes", path).out
    assert "[red]" in table and "\x1b" not in table and "line 3" in table


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "No such file"),
        (["."], "add --tokens"),
        ([".."], "a folder with no config.json"),
        (["config.json", "--tokens", "1,024"], "--tokens takes counts"),
        (["config.json", "--tokens", "1", "--dtype", "int4"], "unknown type"),
        (["spreadsheet.csv", "--tensor-parallel", "2"], "is for a model"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, cause):
    ran = cli("shapes", FILES / arguments[0], *arguments[1:])
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert cause in ran.err


@pytest.fixture
def four_bit_experts(tmp_path):
    config = json.loads((FILES / "config.json").read_text()) | {
        "model_type": "mixtral",
        "num_hidden_layers": 2,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 64},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_expert_and_four_bit_layers_are_printed_and_read_back(cli, four_bit_experts):
    options = "--tokens", "16", "--tensor-parallel", "4", "--expert-parallel", "2"
    ran = cli("shapes", four_bit_experts, *options, "--json")
    rows = {row["names"][0]: row for row in ran.json}
    weights = {"weights": "int4", "group_size": 64, "zero_points": True}
    experts = {"kind": "experts", "m": 16, "n": 7168, "k": 4096, "experts": 4, "top_k": 2}
    assert rows["experts"].items() >= (experts | weights | {"expert_parallel": 2}).items()
    assert rows["qkv"].items() >= ({"kind": "mixed_input", "n": 1536} | weights).items()
    assert " ".join(rows["lm_head"]) == "m n k batch dtype a_major b_major epilogue count names"
    (four_bit_experts / "again").write_text(ran.out)
    assert cli("shapes", four_bit_experts / "again", "--json").out == ran.out


def test_the_table_states_the_shares_once(cli, four_bit_experts):
    whole = cli("shapes", FILES, "--tokens", "1").out
    assert "Listed: 100% of the model's linear weight bytes and 100% of their FLOPs.\n" in whole
    # No kernel takes groups of 16.
    config = json.loads((path := four_bit_experts / "config.json").read_text())
    config["quantization_config"]["group_size"] = 16
    path.write_text(json.dumps(config))
    assert cli("shapes", four_bit_experts, "--tokens", "1").out.count("Tunable: ") == 1


def test_a_job_takes_only_the_layers_that_a_family_serves(four_bit_experts, read):
    from tiletune.search.job.spec.job_spec import JobSpec
    from tiletune.search.job.spec.resolved_job import resolve
    from tiletune.search.tune import _sizes

    workload = tiletune.shapes(four_bit_experts, tokens="1..16")
    job = resolve(JobSpec(list(_sizes([workload], {})), arch="sm90"))
    assert [size.names for size in job.sizes.values()] == [
        ("experts",),
        ("qkv",),
        ("out",),
        ("router",),
        ("experts",),
        ("lm_head",),
    ]
    nvfp4 = {"m": 1, "n": 64, "k": 64, "kind": "mixed_input", "weights": "nvfp4"}
    assert "listed, but `tune` leaves them out" in read([nvfp4]).notes[-1]
    with pytest.raises(tiletune.InputError, match="only nvfp4 weights"):
        tiletune.tune(read([nvfp4]))
    layer = {"m": 1, "n": 64, "k": 64, "experts": "8", "top_k": 2.0}
    with pytest.raises(tiletune.InputError, match="only expert layers with nvfp4"):
        tiletune.tune(read([layer | {"weights": "nvfp4"}]))
    [spaces] = resolve(JobSpec(list(_sizes([read([layer])], {})), arch="sm90")).spaces.values()
    assert [space.family.name for space in spaces] == ["sm90_experts"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"experts": 2, "top_k": 3}, "item 1: top_k is 3"),
        ({"experts": 2, "top_k": 1, "batch": 2}, "batch is always 1"),
        ({"kind": "mixed_input"}, "needs weights"),
        ({"kind": "experts", "n": None}, "N is None"),
    ],
)
def test_a_bad_layer_in_a_list_is_refused(read, fields, cause):
    with pytest.raises(tiletune.InputError, match=cause):
        read([{"m": 1, "n": 64, "k": 64} | fields])


def test_a_lists_own_kind_field_is_still_only_a_label(read, counted):
    workload = read([{"m": 1, "n": 64, "k": 64, "kind": "attention", "activation": "gelu"}])
    assert counted(workload) == {"1x64x64 bf16": 1}


def test_a_models_name_on_the_hub_is_told_from_a_missing_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lists").mkdir()
    assert "download its config.json" in cli("shapes", "Qwen/Qwen2.5-7B", "--tokens", 1).err
    assert cli("shapes", "lists/sizes.csv").err.endswith("No such file or directory\n")
