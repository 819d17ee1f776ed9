import pytest

from tiletune import InputError

LAYERS = [{"n": 512, "k": 256, "count": 3}, {"n": 128, "k": 256, "dtype": "e4m3"}]


def listing(layers=LAYERS):
    return {"format": "tiletune layers", "layers": layers}


def test_each_layer_is_listed_at_each_count_of_tokens(read, counted):
    assert counted(read(listing(), tokens=[1, 7])) == {
        **{f"{m}x512x256 bf16": 3 for m in (1, 7)},
        **{f"{m}x128x256 e4m3": 1 for m in (1, 7)},
    }
    ranged = read(listing(), tokens="1..40")
    assert ranged.tokens == (1, 40) and {entry.m for entry in ranged.entries} == {16, 32, 40}


def test_a_range_lists_each_layer_at_the_counts_of_its_kind(read):
    experts = {"n": 64, "k": 256, "kind": "experts", "experts": 4, "top_k": 2}
    entries = read(listing([LAYERS[0], experts]), tokens="1..40").entries
    assert [each.m for each in entries if each.experts] == [1, 16, 40]
    assert [(each.m, each.count) for each in entries if not each.experts] == [
        (16, 3),
        (32, 3),
        (40, 3),
    ]


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        (LAYERS, {}, "--tokens 1..8192"),
        (LAYERS, {"tokens": [1], "tensor_parallel": 2}, "--tensor-parallel is for a model's"),
        ([[512, 256]], {"tokens": [1]}, "a list of objects"),
        (None, {"tokens": [1]}, "a list of objects"),
        ([LAYERS[0], {"n": 8}], {"tokens": [1, 2]}, "item 2: it gives no K"),
        ([], {"tokens": [1]}, "holds no GEMM"),
    ],
)
def test_what_is_missing_is_named(read, layers, options, message):
    with pytest.raises(InputError, match=message):
        read(listing(layers), **options)
