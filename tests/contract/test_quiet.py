"""What a real node's processes tell the quiet check."""

from orchestrator.jobs.inspect import measure
from orchestrator.model.view import View
from orchestrator.policy.leaving import quiet
from tests.contract.nodes import lab_node
from tests.waiting import until


def test_a_process_on_a_busy_gpu_holds_a_node_until_it_ends(lab):
    with lab_node(lab) as node:
        node.describe(rayfleet={"busy_cpu_percent": 1000})  # The samples themselves are close together.
        view, host = View(node.deployment), node.host
        pid = host.sh("setsid sleep 300 >/dev/null 2>&1 & echo $!")
        host.write(
            "gpu/nvidia-smi", f"#!/bin/sh\ncase $1 in *apps*) echo {pid} ;; *) echo 97 ;; esac\n", 0o755
        )
        host.sh("sed -i '1i PATH=~/gpu:$PATH' .bashrc")

        def sample(earlier):
            return quiet.after_sample(view, earlier, measure(node.session()), 0)

        busy = sample(sample(None))
        assert busy.holder == f"PID {pid} (sleep 300) is using a GPU"
        host.signal("KILL", pid)
        until(lambda: not host.processes("sleep 300"))
        assert sample(busy).is_quiet
