"""`matmul` as a server calls it: on a part of the GPU, beside other streams, and in many graphs."""

import gc
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from cuda.bindings import driver

import tiletune
from tiletune.cuda.launching.driver_calls import checked

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

M, N, K = 128, 128, 8192
TILE = {"tile_m": 64, "tile_n": 64, "tile_k": 128, "atom_layout": "1x1x1"}
KERNELS = {
    "no split": TILE,
    "split in clusters": TILE | {"cluster": "1x2", "split_k": 16},
    "deepest split": TILE | {"cluster": "2x2", "split_k": 32},
    "swapped": TILE | {"swap_ab": "yes", "tile_n": 32, "cluster": "2x2", "schedule": "pingpong"},
}
EACH_KERNEL = pytest.mark.parametrize("knobs", KERNELS.values(), ids=KERNELS)


def integers(*shape):
    """Their products are exact, so every kernel gives the same bits."""
    return torch.randint(-2, 3, shape, device="cuda").bfloat16()


def expected(x, w):
    return (x.double() @ w.double().T).bfloat16()


def green_stream(sm_count):
    device = checked(driver.cuDeviceGet(0))
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    all_sms = checked(driver.cuDeviceGetDevResource(device, kind))
    group = checked(driver.cuDevSmResourceSplitByCount(1, all_sms, 0, sm_count))[0]
    assert group.sm.smCount == sm_count
    resources = checked(driver.cuDevResourceGenerateDesc([group], 1))
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    context = checked(driver.cuGreenCtxCreate(resources, device, flags))
    stream = driver.cuGreenCtxStreamCreate(context, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    return torch.cuda.ExternalStream(int(checked(stream)))


def wait_for(*streams):
    """Unlike `synchronize`, it fails on a kernel that never ends."""
    deadline = time.monotonic() + 20
    while not all(stream.query() for stream in streams):
        assert time.monotonic() < deadline, "a kernel hangs"


@contextmanager
def green_context():
    torch.cuda.synchronize()
    context = torch.cuda.GreenContext.create(num_sms=16, device_id=0)
    context.set_context()
    try:
        yield
        wait_for(torch.cuda.current_stream())
    finally:
        context.pop_context()


def written_late(x, values):
    """A kernel on another stream would read `x` before this copy."""
    torch.cuda._sleep(20_000_000)
    return x.copy_(values)


@pytest.fixture
def operands(crown, knobs):
    config_id, x, w = crown(knobs, (M, N, K)), integers(M, K), integers(N, K)
    assert tiletune.which_kernel(x, w).config_id == config_id
    torch.cuda.synchronize()
    return x, w


@EACH_KERNEL
@pytest.mark.parametrize("sm_count", [8, 16, 24])
def test_a_green_stream_gives_the_bits_of_the_whole_gpu(operands, sm_count):
    x, w = operands
    real_x = torch.randn_like(x)
    wanted = [expected(x, w), tiletune.matmul(real_x, w)]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := green_stream(sm_count)):
        found = [tiletune.matmul(each, w) for each in (x, real_x) * 10]
    wait_for(stream)
    assert all(map(torch.equal, found, wanted * 10))


@EACH_KERNEL
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_green_context_orders_the_call_after_its_input(crown, knobs, is_warm):
    crown(knobs | {"stages": 3 + is_warm}, (M, N, K))
    x, w, inputs = integers(M, K), integers(N, K), integers(5, M, K)
    if is_warm:
        tiletune.matmul(x, w)
    with green_context():
        found = [tiletune.matmul(written_late(x, each), w) for each in inputs]
        assert tiletune.which_kernel(x, w).runs == "tiletune"
    assert torch.equal(torch.stack(found), expected(inputs, w))


def test_a_green_context_orders_the_fp8_fallback_too():
    inputs, w = integers(5, M, 256), integers(N, 256)
    x, fp8_w = inputs[0].to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    scales = dict.fromkeys(("x_scale", "w_scale"), torch.ones((), device="cuda"))
    assert tiletune.which_kernel(x, fp8_w, **scales).runs == "cublas"
    with green_context():
        found = [tiletune.matmul(written_late(x, each), fp8_w, **scales) for each in inputs]
    assert torch.equal(torch.stack(found), expected(inputs, w))


def test_a_released_bundle_ends_on_a_green_stream():
    if torch.cuda.get_device_name() != "NVIDIA H100 80GB HBM3":
        pytest.skip("the bundle is for an H100")
    tiletune.use_kernels(Path(__file__).parents[1] / "release/d86e6b9/h100.bundle")
    x, w, square = integers(M, K), integers(N, K), integers(1024, 1024)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := green_stream(16)):
        with pytest.warns(UserWarning, match="can hang"):
            split = tiletune.matmul(x, w)
        assert tiletune.which_kernel(square, square).runs == "tiletune"
        whole = tiletune.matmul(square, square)
    wait_for(stream)
    assert torch.equal(whole, expected(square, square))
    torch.testing.assert_close(split, expected(x, w), rtol=0.02, atol=4)


@EACH_KERNEL
def test_sixteen_streams_at_once_all_end_with_the_right_bits(operands):
    w, inputs = operands[1], integers(16, M, K)
    streams = [torch.cuda.Stream(priority=-(index % 2)) for index in range(16)]
    torch.cuda.synchronize()
    # They all wait for one event, so that their queues are full when they start.
    torch.cuda._sleep(300_000_000)
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    found = []
    for _ in range(50):
        for x, stream in zip(inputs, streams, strict=True):
            with torch.cuda.stream(stream):
                found.append(tiletune.matmul(x, w))
    wait_for(*streams)
    assert (torch.stack(found).view(50, 16, M, N) == expected(inputs, w)).all()


def megabytes_of_graphs(function, x, w, graphs):
    pool = torch.cuda.graph_pool_handle() if graphs == "one pool" else None
    outputs = [function(x, w) if graphs == "out given" else None for _ in range(1000)]
    function(x, w)
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free_before, kept = torch.cuda.mem_get_info()[0], []
    # `torch.cuda.graph` would collect garbage at each capture, which takes minutes in all.
    with torch.cuda.stream(torch.cuda.Stream()):
        for out in outputs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool)
            kept.append((graph, function(x, w) if out is None else function(x, w, out=out)))
            graph.capture_end()
    for graph, _ in kept:
        graph.replay()
    torch.cuda.synchronize()
    return (free_before - torch.cuda.mem_get_info()[0]) / 1e6, kept


@pytest.mark.alone
@pytest.mark.parametrize("graphs", ["one pool", "own pools", "out given"])
@pytest.mark.parametrize("shape", [(M, N, K), (256, 256, 32768)])
def test_a_thousand_graphs_keep_little_more_than_pytorchs(crown, shape, graphs):
    config_id, (m, n, k) = crown(KERNELS["split in clusters"], shape), shape
    x, w = integers(m, k), integers(n, k)
    assert tiletune.which_kernel(x, w).config_id == config_id
    theirs, _their_graphs = megabytes_of_graphs(torch.nn.functional.linear, x, w, graphs)
    ours, kept = megabytes_of_graphs(tiletune.matmul, x, w, graphs)
    print(f"1,000 graphs keep {ours:.0f} MB, and F.linear's {theirs:.0f} MB")
    assert ours <= theirs + 100
    assert (torch.stack([d for _, d in kept]) == expected(x, w)).all()
