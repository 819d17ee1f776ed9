import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tiletune.cute.check.fields import FIELDS
from tiletune.cute.rules import RULES

ROOT = Path(__file__).parents[3]
WRONG = ROOT / "examples" / "ampere_wrong_result.toml"
SOUND = ROOT / "examples" / "hopper.toml"


def as_json(path):
    return json.dumps(tomllib.loads(path.read_text()))


def test_an_invalid_kernel_gets_a_cause_and_a_repair(cli, tmp_path):
    ran = cli("check", WRONG)
    assert ran.status == 1
    assert ran.out.splitlines()[:2] == ["invalid (1 error)", "error  copy-exceeds-tile"]
    assert ran.out.split("nearest valid description")[1].strip() == 'copy_threads = "(32,4):(4,1)"'
    answer = cli("check", WRONG, "--json").json
    assert list(answer["findings"][0]) == ["rule", "severity", "message", "fix"]
    repaired = tmp_path / "repaired.json"
    repaired.write_text(json.dumps(answer["nearest"], indent=2))
    assert cli("check", repaired).status == 0


def test_a_sound_kernel(cli):
    ran = cli("check", SOUND)
    assert (ran.status, ran.out) == (0, "valid\n")


def test_rules_that_lack_fields_are_named(cli, tmp_path):
    path = tmp_path / "part.toml"
    path.write_text(SOUND.read_text().replace("stages = 4", ""))
    assert cli("check", path, "--json").json["not_applied"] == {"shared-memory": ["stages"]}
    assert "without stages: shared-memory" in cli("check", path).out


def test_json_lines_give_one_answer_a_line(cli, tmp_path):
    path = tmp_path / "KERNELS.JSONL"
    path.write_bytes(f"\ufeff{as_json(SOUND)}\r\n\r\n{as_json(WRONG)}\r\n".encode())
    ran = cli("check", path, "--json")
    answers = [json.loads(line) for line in ran.out.splitlines()]
    assert ran.status == 1
    assert [(answer["line"], answer["valid"]) for answer in answers] == [(1, True), (3, False)]
    assert "line 3: invalid" in cli("check", path).out


def test_a_toml_file_saved_on_windows(cli, tmp_path):
    path = tmp_path / "kernel.toml"
    path.write_bytes(WRONG.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("check", path, "--json").json == cli("check", WRONG, "--json").json


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"stages": 2}\n\n{"stages": "two"}', "line 3: stages: 'two'"),
        ("a.jsonl", b'{"stages": 2}\n{"stages"', "line 2: not JSON"),
        ("a.jsonl", b"{}\n" * 10_001, "limit of 10,000"),
        ("a.json", b'{"stages": 2}\n{"stages": 3}', "*.jsonl"),
        ("a.json", b'{"stages": 2, "stages": 3}', "'stages' is given twice"),
        ("a.json", b'{"stages": NaN}', "stages: nan"),
        # The cause differs: from Python 3.14, the JSON decoder can nest this deeply.
        ("a.json", b"[" * 50_000, "a.json: "),
        ("a.toml", b"tile = " + b"[" * 50_000, "nest too deeply"),
        ("a.toml", b"tile = [1, 2", "not TOML"),
        ("a.toml", b"#" * 70_000, "limit of 65,536"),
        ("a.toml", b" " * (9 << 20), "limit of 8,000,000"),
        ("a.toml", "stages = 2".encode("utf-16"), "not UTF-8"),
        ("a.toml", b"\n", "is empty"),
        ("a.toml", None, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_one_line_and_status_2(cli, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    ran = cli("check", tmp_path / name, "--json")
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err and len(ran.err.splitlines()) == 1


def test_check_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tiletune", "check", WRONG]
    log = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "tiletune.cute.rules" in loaded
    assert not loaded & {"numpy", "ray", "optuna", "sqlalchemy", "cupy"}


def test_the_manual_lists_every_rule_and_field():
    manual = (ROOT / "docs" / "check.md").read_text()
    names = [*(rule.name for rule in RULES), *FIELDS]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_only_the_operand_that_changes_is_listed(cli, tmp_path):
    kernel = {
        "tile": [64, 192, 32],
        "mma_atom": "SM90_64x96x16_F32F16F16_SS<Major::K, Major::MN>",
        "atom_layout": [1, 2, 1],
        "swizzle": {"a": "64B", "b": "128B"},
    }
    (tmp_path / "kernel.json").write_text(json.dumps(kernel))
    nearest = cli("check", tmp_path / "kernel.json").out.partition("nearest valid description")[2]
    assert nearest.partition("not applied")[0].strip() == "swizzle.b = [2, 3, 3]"
