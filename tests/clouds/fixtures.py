import contextlib
import os
import pkgutil

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator.providers.external import link
from orchestrator.providers.gcp import api

EMULATED = {
    "aws": "ec2:Ec2",
    "gcp": "gce:Gce",
    "tpu": "tpu:Tpu",
    "azure": "azure:Azure",
    "external": "shop:Shop",
    "pool": "pool:Pool",
}


@pytest.fixture(params=["aws", "gcp"])
def kind(request):
    return request.param


@contextlib.contextmanager
def emulated(lab, kind, **options):
    # Imported here, as moto takes seconds to import and most runs of pytest do not need it.
    emulator_class = pkgutil.resolve_name(f"tests.clouds.{EMULATED[kind]}")
    with contextlib.closing(emulator_class(lab, **options)) as emulator:
        yield emulator


@pytest.fixture
def cloud(lab, kind):
    """With a host behind every instance, for the real command line."""
    with emulated(lab, kind) as emulator:
        yield emulator


def _short_key(public_exponent, generate=rsa.generate_private_key, **_):
    """Each test makes and checks a key that no host ever sees. At full size that is much of its time."""
    return generate(public_exponent, 1024)


@pytest.fixture
def bare_cloud(lab, kind, monkeypatch, tmp_path):
    """With no hosts, for providers that run in the test's own process."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(rsa, "generate_private_key", _short_key)
    with lab.inside(), emulated(lab, kind, with_hosts=False) as emulator:
        for name, value in emulator.in_process_environment().items():
            monkeypatch.setenv(name, value)
        api._service.cache_clear()
        api._collection.cache_clear()
        yield emulator
        while link._links:  # Each child is in this lab's network.
            link._links.popitem()[1].close()
        assert getattr(emulator, "violations", []) == []
