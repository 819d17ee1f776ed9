import io
import json

import numpy as np
import pytest

from tiletune import InputError
from tiletune.workloads.routing_file import MAX_FILE_BYTES, read_routing

IDS = np.array([[0, 3], [3, -1], [3, 1], [0, 3]], np.int16)


def saved(save, ids):
    save(file := io.BytesIO(), ids)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, IDS),
        saved(np.savetxt, IDS),
        json.dumps(IDS.tolist()).encode(),
        '# layer 7\r\n0;3\r\n3;-1\r\n\r\n"3";"1"\r\n0;3'.encode("utf-8-sig"),
        b"Qwen3 experts\nLayer 7\n\nFIRST|SECOND\n0|3\n3|-1\n3|1\n0|3\n",
    ],
    ids=["npy", "savetxt", "json", "spreadsheet", "title and header"],
)
def test_recorded_ids_become_counts(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert read_routing(tmp_path / "ids") == "2,1,0,4"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(np.save, IDS)[:-1], "no whole array"),
        (saved(np.save, np.array([[None]])), "no whole array"),
        (saved(np.save, IDS[:, None]), r"not \[4, 1, 2\]: give one layer's"),
        (saved(np.savez, IDS), "numpy.save"),
        (b"token,first\n0,3\n", "column 'token' holds no experts"),
        (b"0,3\n" * (MAX_FILE_BYTES // 4 + 1), "past the limit"),
        (b"0.25,0.75\n", "line 1: '0.25'"),
        (b"0,3\n1", "line 2 has 1 ids"),
        (b"#N/A,3", "line 1"),
        (b"[[0, 3], [1", "not JSON"),
        (b"", "topk_ids"),
    ],
    ids=range(11),
)
def test_any_other_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "ids").write_bytes(content)
    with pytest.raises(InputError, match=f"ids: .*{cause}"):
        read_routing(tmp_path / "ids")


def test_the_flag_gives_it_to_a_models_expert_layers(tmp_path, cli):
    layer = {"kind": "experts", "m": 4, "n": 8, "k": 8, "experts": 6, "top_k": 2}
    (tmp_path / "layers.json").write_text(json.dumps([layer]))
    np.save(tmp_path / "ids.npy", IDS)
    listed = cli("shapes", tmp_path / "layers.json", "--json", "--routing", tmp_path / "ids.npy")
    assert json.loads(listed.out)[0]["routing"] == "2,1,0,4"
