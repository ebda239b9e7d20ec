"""The archive's buckets, through each cloud's client over HTTP."""

import io
import random

import pytest

from orchestrator.model.machines import ProviderError
from orchestrator.providers.archives import Archive
from tests.contract.nodes import AWKWARD
from tests.reading import read


def test_objects_of_any_size_and_name_come_back_whole_from_any_providers_cluster(bare_cloud):
    archive = Archive(f"{bare_cloud.make_bucket('results')}/runs", read().spec)
    contents = {"empty": b"", f"a/{AWKWARD}?#%2F": b"text", "large": random.Random(0).randbytes(17 * 2**20)}
    for name, content in contents.items():
        archive.put(name, io.BytesIO(content))
    assert bare_cloud.objects("results") == {f"runs/c/{name}": each for name, each in contents.items()}
    assert {name: archive.get(name) for name in contents} == contents
    assert archive.get("absent") is None


def test_a_bucket_that_is_not_there_is_said_to_be_that(bare_cloud):
    archive = Archive(bare_cloud.make_bucket("results") + "-misspelt", read().spec)
    with pytest.raises(ProviderError, match="bucket does not exist"):
        archive.put("probe", b"")
