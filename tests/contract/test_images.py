"""Baked images and their machines, on each cloud, with no hosts."""

import contextlib
from dataclasses import replace

import pytest

from orchestrator.jobs.images import list_images
from orchestrator.launcher.bake_machines import BakeMachines
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.images import delete_baked, list_baked, name_images, release_bakes
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.images import Contents, bases_of, setup_key, with_image
from orchestrator.model.machines import LaunchRequest, Machine, Refusal
from orchestrator.providers.registry import connect
from tests.clouds.files import HEAD, WORKER, cluster_file, on_head, resolved
from tests.reading import read

NONCE = "0123456789abcdef"
NO_CACHE = {"provider": {"cache_stopped_nodes": False}}


def clock():
    """Its sleeps take no time."""
    slept = []
    return Clock(lambda: sum(slept), slept.append)


def deployed(client):
    return Deployment(id="d", spec=client.spec, head=Machine("h", HEAD, "", is_head=True))


def baked(client):
    bakes = BakeMachines(client, Audience(), clock())
    contents = Contents(WORKER, NONCE, setup_key(deployed(client), WORKER), bases_of(client.spec)[WORKER])
    client.make_image(bakes.launch(WORKER, True), contents)
    bakes.release_own()
    return contents


def from_image(client, token, count=1):
    return with_image(LaunchRequest(token, WORKER, count), client.images(), deployed(client), "")


def test_an_image_is_made_once_and_tagged_and_the_head_launches_from_it(bare_cloud, monkeypatch):
    cloud, client = bare_cloud, resolved(cluster_file(bare_cloud, spot=bare_cloud.kind == "aws"))
    cloud.lost.update({cloud.create_call: 1, cloud.image_call: 1})
    cloud.capacity[cloud.zones[0]], cloud.image_lag = 0, 1
    contents = baked(client)
    assert [each.state for _ in range(2) for each in client.images()] == ["pending", "ready"]
    (image,) = client.images(with_remains=True)
    assert (image.contents, cloud.instances()) == (contents, [])
    assert all(tags["rayfleet-bake"] == NONCE for tags in (cloud.images() | cloud.snapshots()).values())
    assert len(image.snapshots) == len(cloud.snapshots())
    assert resolved(cluster_file(cloud, cluster_name="Lab.*")).images(with_remains=True) == []

    cloud.capacity.clear()
    head = on_head(cloud, resolved(cluster_file(cloud, **NO_CACHE)), monkeypatch)
    request = from_image(head, "a", 2)
    cloud.calls.clear()
    made = head.launch(request).machines
    assert cloud.calls[cloud.image_list_call] == 0
    assert [cloud.booted_from[each.id] for each in made] == [image.id] * 2
    assert {each.baked for each in (*made, *head.machines()) if not each.is_head} == {request.baked}


def test_a_launch_from_an_image_that_has_vanished_goes_on_without_it(bare_cloud):
    client = resolved(cluster_file(bare_cloud, **NO_CACHE))
    baked(client)
    request = from_image(client, "a")
    bare_cloud.lose_image(request.image)
    assert (
        client.launch(replace(request, attempt=1)).error.refusal is Refusal.RETRY
    )  # Its first may have worked.
    refused = client.launch(request)
    assert (refused.error.refusal, refused.has_more) == (Refusal.NOT_HERE, True)
    (machine,) = client.launch(request.in_next_place("b", refused.place, 1)).machines
    assert (machine.baked, machine.zone) == ("", bare_cloud.zones[0])

    spec = read(**cluster_file(bare_cloud)).spec
    left = [row.state for row in list_baked(spec, Audience()).images]
    assert left == ["remains"] * len(bare_cloud.snapshots())
    delete_baked(spec, Audience())
    assert bare_cloud.snapshots() == {}


def test_a_newer_base_image_makes_it_stale_and_another_machine_type_does_not(bare_cloud):
    baked(resolved(cluster_file(bare_cloud)))
    spec = read(**cluster_file(bare_cloud, worker=bare_cloud.node_config(size=1))).spec
    assert [row.state for row in list_baked(spec, Audience()).images] == ["current"]
    if bare_cloud.kind == "aws":
        newer = bare_cloud.backend.register_image("ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-2")
        newer.owner_id, newer.architecture = "099720109477", "x86_64"
        newer.creation_date = newer.creation_date.replace(year=2100, day=1)
    else:
        bare_cloud.latest_version = 2
    assert [row.reason for row in list_baked(spec, Audience()).images] == ["there is a newer base image"]


def test_a_bake_that_dies_in_its_launch_is_found_though_listings_lag_and_no_coordinator_sees_it(bare_cloud):
    client = resolved(cluster_file(bare_cloud))
    bare_cloud.late_listings, launch = 3, client.launch

    def dying(request):
        launch(request)
        raise SystemExit

    client.launch = dying
    with pytest.raises(SystemExit):
        BakeMachines(client, Audience(), clock()).launch(WORKER, True)
    (left,) = BakeMachines(client, Audience(), clock()).settled()
    assert ([vm.id for vm in bare_cloud.instances()], client.machines()) == ([left.id], [])
    release_bakes(client, Audience())
    assert bare_cloud.instances() == []


def test_a_bake_notices_that_its_machine_has_been_removed(bare_cloud):
    time = clock()
    bakes = BakeMachines(resolved(cluster_file(bare_cloud)), Audience(), time)
    bare_cloud.destroy(bakes.launch(WORKER, True).id)
    with contextlib.suppress(LaunchError):  # Google lists nothing that has been deleted.
        bakes.own()
    time.sleep(121)
    with pytest.raises(LaunchError, match="is gone"):
        bakes.own()


def test_check_names_what_baking_lacks_and_fails_nobody_for_it(bare_cloud):
    lacking = {"aws": "ec2:CreateImage", "gcp": "compute.images.create"}[bare_cloud.kind]
    bare_cloud.launcher_may = ["[!e]*", "ec2:[!C]*", "ec2:Create[!I]*"]
    if bare_cloud.kind == "gcp":
        bare_cloud.launcher_may = ["[!c]*", "compute.[!i]*", "compute.in*", "compute.images.[!c]*"]
    checks = connect(read(**cluster_file(bare_cloud)).spec).check()
    assert [each.detail.split()[-1] for each in checks if each.topic == "bake"] == [lacking]
    assert {each.result for each in checks if each.topic in ("bake", "permission")} == {"ok"}


def test_those_who_may_not_list_images_only_do_without(bare_cloud, caplog):
    client = resolved(cluster_file(bare_cloud))
    bare_cloud.denied.add(bare_cloud.image_list_call)
    found = list_images(client, deployed(client), {})
    assert (found.images, found.is_passing, bare_cloud.image_list_call in found.trouble) == ((), False, True)
    name_images(client, Audience())
    assert [each for each in caplog.records if each.name == "rayfleet"] == []


@pytest.mark.parametrize("kind", ["aws"])
def test_tags_that_were_copied_to_a_machine_of_another_image_prove_nothing(bare_cloud):
    client = resolved(cluster_file(bare_cloud, **NO_CACHE))
    baked(client)
    (ours,), (other,) = (
        client.launch(r).machines for r in (from_image(client, "a"), LaunchRequest("b", WORKER, 1))
    )
    bare_cloud.retag(other.id, next(vm.tags for vm in bare_cloud.instances() if vm.id == ours.id))
    assert [each.id for each in client.machines() if each.baked] == [ours.id]


@pytest.mark.parametrize("kind", ["gcp"])
def test_a_templates_boot_disk_is_replaced_and_its_other_disks_stay(bare_cloud):
    config, template = cluster_file(bare_cloud), bare_cloud.node_config()
    template["disks"].append({"autoDelete": True, "initializeParams": {"diskSizeGb": 50}})
    bare_cloud.templates["ours"] = template
    config["available_node_types"][WORKER]["node_config"] = {"sourceInstanceTemplate": "ours"}
    baked(client := resolved(config))
    (machine,) = client.launch(request := from_image(client, "a")).machines
    assert (bare_cloud.booted_from[machine.id], len(bare_cloud.vms[machine.id]["disks"])) == (
        request.image,
        2,
    )
