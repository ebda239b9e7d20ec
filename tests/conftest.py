import contextlib
import gc
import os
import signal

import pytest
from hypothesis import settings

from orchestrator.model import masking
from tests.lab.hosts import Lab, why_unavailable

pytest_plugins = ["tests.clouds.fixtures"]

gc.set_threshold(50_000)  # At Python's 700, moto and the simulator spend much of their time collecting.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    # As in a background job, or under nohup. Children would inherit that.
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_lab" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if {"lab", "shared_lab"} & set(item.fixturenames):
            item.add_marker(pytest.mark.lab)
    items.sort(key=_turn)


def _turn(item):
    """Short tests that never wait come last, so that no core is idle at the end."""
    return *(not item.get_closest_marker(name) for name in ("long", "lab")), "simulator" in item.path.parts


def pytest_sessionfinish():
    gc.freeze()  # pytest collects five times as it ends, which takes seconds.


@pytest.fixture(autouse=True)
def _no_secrets_of_earlier_tests(monkeypatch):
    monkeypatch.setattr(masking, "_known", masking._Known())


def _lab(request):
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with contextlib.closing(Lab()) as lab:
        if request.node.get_closest_marker("light"):
            lab.lighten()
        yield lab


lab = pytest.fixture(_lab, name="lab")
shared_lab = pytest.fixture(_lab, name="shared_lab", scope="module")
