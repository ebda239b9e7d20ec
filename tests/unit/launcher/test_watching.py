"""Two `up`s at once: the one whose deployment has lost says so."""

from unittest.mock import Mock

import pytest

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.watching import follow
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from tests.reading import LOCAL, read

ONE_HOST = {"provider": LOCAL | {"worker_ips": ["10.0.0.2"]}}


def follow_beside(**others_keys):
    head = Machine("head", "local.cluster.node", "10.0.0.1", is_head=True)
    ours = Deployment(id="ours", spec=read(**ONE_HOST).spec, head=head)
    theirs = Deployment(id="theirs", spec=read(**ONE_HOST | others_keys).spec, head=head)
    status = Mock(deployment="theirs", rollout="ready")
    return follow(Mock(deployment=lambda: theirs), status, ours, Mock()).rollout


@pytest.mark.parametrize(
    "keys",
    [
        {"provider": LOCAL | {"worker_ips": ["10.0.0.3"]}},
        {"cluster_synced_files": ["~/more"]},
        {"rayfleet": {"ready_commands": ["nvidia-smi"]}},
    ],
)
def test_any_difference_in_what_was_asked_for_is_a_loss(keys):
    with pytest.raises(LaunchError, match="another `rayfleet up` has changed this cluster"):
        follow_beside(**keys)


def test_the_same_file_from_another_machine_is_none():
    assert follow_beside(auth={"ssh_private_key": "~/their-key"}) == "ready"
