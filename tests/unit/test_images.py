"""What a baked image is good for."""

from dataclasses import replace

import pytest

from orchestrator.config.frozen import freeze
from orchestrator.launcher.bake import bake, keys_to_keep
from orchestrator.launcher.errors import UsageError
from orchestrator.model import images
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.images import Base, Contents, Image, ImageBook, ImageList
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.recipes import setup_recipe
from orchestrator.providers.image_tags import contents_in, image_tags
from orchestrator.remote.private_keys import new_key, private_text, public_text
from tests.reading import LOCAL, read

NONCE, BAKED_AT, VALUES = "0123456789abcdef", 100, {"TOKEN": "the first value"}
TYPES = {"head": {"node_config": {}}, "gpu": {"node_config": {}, "max_workers": 2}}
FILE = {
    "provider": {"type": "aws", "region": "us-west-2"},
    "head_node_type": "head",
    "available_node_types": TYPES,
    "setup_commands": ["make"],
    "rayfleet": {"secrets": ["TOKEN"]},
}
REQUEST = LaunchRequest("t", "gpu", 1)


def deployment(file=None, written="w", found="f", **fields):
    bases = freeze({"bases": {"gpu": {"written": written, "found": found}}})
    spec = read(**FILE | (file or {})).spec.model_copy(update={"resolved": bases})
    head = Machine("h", "head", "10.0.0.1", is_head=True)
    return Deployment(**{"id": "d", "spec": spec, "head": head, "secrets_epoch": "e", **fields})


def image(name="i", at=BAKED_AT, state="ready", values=VALUES, **held):
    key, check = images.setup_key(deployment(), "gpu"), images.secrets_check(NONCE, VALUES)
    contents = replace(Contents("gpu", NONCE, key, Base("w", "f"), "", check), **held)
    return images.with_secrets([Image(name, contents, state, at)], "e", values)[0]


@pytest.mark.parametrize(
    ("now", "held", "why"),
    [
        ({}, {}, ""),
        ({"file": {"worker_start_ray_commands": ["other"], "head_setup_commands": ["x"]}}, {}, ""),
        ({"file": {"setup_commands": ["make all"]}}, {}, "setup commands"),
        ({"file": {"initialization_commands": ["true"]}}, {}, "setup commands"),
        ({"file": {"docker": {"image": "a", "container_name": "b"}}}, {}, "container"),
        ({"file": {"rayfleet": {"secrets": ["TOKEN"], "env": {"A": "1"}}}}, {}, "variables"),
        ({"mounts": (Mount(destination="/a", digest="1", file_name=None),)}, {}, "mounts"),
        ({"written": "other"}, {}, "base image or architecture"),
        ({"found": "newer", "made_at": BAKED_AT + 1}, {}, "a newer base image"),
        ({"found": "older", "made_at": BAKED_AT - 1}, {}, ""),
        ({"setup_epoch": "forced"}, {}, "before `up --force`"),
        ({"setup_epoch": "forced"}, {"setup_epoch": "forced"}, ""),
        ({}, {"setup_epoch": "of an earlier life"}, ""),
        ({}, {"values": {"TOKEN": "another"}}, "a secret has another value"),
        ({"secrets_epoch": "not compared yet"}, {}, "a secret has another value"),
        ({}, {"ray": "2.61.0"}, ""),
        ({}, {"ray": "2.60.0"}, "it has Ray 2.60.0, and the head has 2.61.0"),
        ({}, {"node_type": "dropped"}, "no such type"),
    ],
)
def test_an_image_is_used_exactly_while_it_holds_what_a_new_node_would_get(now, held, why):
    wanted, found = deployment(**now), [image(**held)]
    (row,) = images.judged(found, wanted, "2.61.0")
    assert (row.state, why in row.reason) == ("stale" if why else "current", True)
    assert images.with_image(REQUEST, found, wanted, "2.61.0").image == ("" if why else "i")


def test_the_newest_that_is_ready_is_used_but_none_with_a_ray_that_the_head_may_not_have():
    found = [image("a", 1), image("c", 3, "pending"), image("b", 2), image("d", 4, "failed")]
    states = [row.state for row in images.judged(found, deployment(), "")]
    assert states == ["failed", "pending", "current", "spare"]
    assert images.with_image(REQUEST, found, deployment(), "").image == "b"
    assert images.with_image(REQUEST, [image(ray="2.61.0")], deployment(), "") == REQUEST


def test_a_machine_is_trusted_only_for_the_setup_that_it_was_launched_for():
    machine = Machine("m", "gpu", "", baked=images.with_image(REQUEST, [image()], deployment(), "").baked)
    same, forced = (setup_recipe(deployment(setup_epoch=each), machine).digest for each in ("", "forced"))
    assert (images.nonce_for(machine, same), images.nonce_for(machine, forced)) == (NONCE, "")


def test_tags_hold_all_of_it_and_fit_a_label():
    contents = image(ray="2.61.0", setup_epoch="abcd").contents
    contents = replace(contents, base=Base("a" * 16, "b" * 16))
    tags = image_tags("cluster", contents)
    assert (contents_in(tags), contents_in({"ray-cluster-name": "cluster"})) == (contents, None)
    assert max(map(len, tags.values())) <= 63


def test_the_coordinator_lists_them_rarely_but_at_once_when_told_or_after_an_up():
    book, first = ImageBook(), deployment()
    assert book.is_due(first, 0)
    book.take(ImageList(), 0)
    assert [book.is_due(first, at) for at in (599, 601)] == [False, True]
    book.look_again(10)
    book.take(ImageList(), 9)
    assert book.is_due(first, 11)
    book.take(ImageList((image(),)), 11)
    book.take(ImageList(trouble="throttled", is_passing=True), 12)
    assert (len(book.images), book.is_due(first, 70), book.is_due(first, 72)) == (1, False, True)
    assert book.is_due(deployment(id="next"), 13)


@pytest.mark.parametrize(
    ("keys", "node_type", "words"),
    [
        ({}, "gpus", "no node type 'gpus'; did you mean gpu"),
        ({}, "head", "head is only the head's, which never boots from a baked image"),
        ({"setup_commands": ["curl $RAY_HEAD_IP/x"]}, "gpu", "names RAY_HEAD_IP"),
        ({"cluster_synced_files": ["/data"]}, "gpu", "cluster_synced_files"),
        ({"provider": LOCAL}, "gpu", "the local provider makes no machine images"),
        ({"provider": {"type": "sandbox"}}, "gpu", "the sandbox provider makes no machine images"),
    ],
)
def test_what_cannot_be_baked_is_refused_before_any_call(keys, node_type, words):
    with pytest.raises(UsageError, match=words):
        bake(read(**FILE | keys).spec, node_type, Audience())


def test_only_keys_that_setup_added_stay_and_the_files_own_where_no_cloud_gives_it(tmp_path):
    own, other = new_key(), public_text(new_key())
    (tmp_path / "key").write_bytes(private_text(own))
    spec = read(**FILE, auth={"ssh_user": "me", "ssh_private_key": str(tmp_path / "key")}).spec
    at_boot = [f"{public_text(own)} me", other]
    now, machine = [*at_boot, "by setup", f"{other} rayfleet:name:team"], Machine("m", "gpu", "")
    assert keys_to_keep(spec, replace(machine, key_name="pair"), at_boot, now) == "by setup\n"
    assert keys_to_keep(spec, machine, at_boot, now) == f"{at_boot[0]}\nby setup\n"
