import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from tests.dashboards.made_up import KERNEL_FILE, TOKEN, fill
from tests.dashboards.recorded import unpack
from tests.support.internals import with_unchanged_kernels
from tiletune.dashboards.access import Access
from tiletune.dashboards.app import build_app
from tiletune.dashboards.service import Service, load_kernels
from tiletune.workloads.models.built import meta_model


class Switch:
    """Lets one real server on loopback serve each test's app."""

    app = None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@pytest.fixture(scope="session")
def switch():
    switch = Switch()
    switch.apps = {}
    server = uvicorn.Server(uvicorn.Config(switch, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        switch.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield switch
        server.should_exit = True
        thread.join()


@pytest.fixture
def serving(switch):
    """Returns a client, which has no token. Nothing runs the jobs that are queued."""
    with ExitStack() as clients:

        def serve(db, is_local=True, kernels=(), **options):
            service = Service(db, load_kernels(kernels), **options)
            # Building an app takes longer than most tests.
            if is_local not in switch.apps:
                switch.apps[is_local] = build_app(service, Access(TOKEN, is_local))
            switch.app = switch.apps[is_local]
            switch.app.state.service = service
            # The URL is plain HTTP, and a client would otherwise read every CA certificate.
            client = httpx.Client(base_url=switch.url, trust_env=False, timeout=60, verify=False)
            return clients.enter_context(client)

        yield serve


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    """For tests that only read."""
    db = tmp_path_factory.mktemp("dashboards") / "tiletune.db"
    fill(db)
    return db


@pytest.fixture
def recorded(db):
    """Its results count as current, whatever has become of the built-in kernels since."""
    unpack(db)
    with with_unchanged_kernels():
        yield db


@pytest.fixture
def without_transformers(monkeypatch):
    """A model is then read by rules, which spares the test ten seconds of imports."""
    monkeypatch.setattr(meta_model, "version", lambda _: "4.0")


@pytest.fixture
def kernel_file(tmp_path):
    (tmp_path / "scale.cu").write_text('extern "C" __global__ void scale(float*, float*) {}\n')
    path = tmp_path / "scale.py"
    path.write_text(KERNEL_FILE)
    return path
