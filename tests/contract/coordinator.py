"""The real engine with a real provider, on virtual time and with no hosts."""

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.journal import Journal
from orchestrator.jobs.handler import call_provider
from orchestrator.model import jobs
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Versions
from orchestrator.model.machines import Machine
from orchestrator.model.ray_state import RayNode, RayState
from procs.messages import Done
from tests.clouds.files import HEAD, cluster_file, resolved

NO_ANSWER = Failure(Cause.UNREACHABLE, "no answer on its SSH port 22")


class Coordinator:
    """Its head is the user's own and healthy, and its worker nodes boot for ever."""

    def __init__(self, cloud, **keys):
        self.provider, self.now, self.journal = resolved(cluster_file(cloud, **keys)), 0, Journal(None)
        head = Machine("head", HEAD, "head", is_head=True)
        self.deployment = Deployment(id="d", spec=self.provider.spec, head=head, manages_head=False)
        cloud.calls.clear()
        self.restart()

    def restart(self):
        self.queue = []
        self.engine = Engine(self.deployment, self.journal, self, self._ray(), self.now)

    def submit(self, job_id, job, key, timeout):
        if not isinstance(job, jobs.OnNode) or isinstance(job.job, jobs.Vacate | jobs.Measure):
            self.queue.append((job_id, job))

    def cancel(self, job_id):
        pass

    forget = announce = cancel

    def run(self, seconds, until=lambda: False):
        for _ in range(seconds):
            self.now += 1
            self.engine.observe(self._ray(), self.now)
            self.engine.decide(self.now)
            while self.queue:
                job_id, job = self.queue.pop(0)
                result = NO_ANSWER if isinstance(job, jobs.OnNode) else call_provider(self.provider, job)
                if until():
                    return
                self.engine.observe(Done(job_id, result), self.now)
                self.engine.decide(self.now)

    def nodes(self):
        return {node.id for node in self.engine.view.machines}

    def _ray(self):
        return RayState(
            self.now, "gcs", "", Versions("2.61.0"), (RayNode("h", "head", "head", 1, True, True),)
        )


def ids(vms):
    return {vm.id for vm in vms}
