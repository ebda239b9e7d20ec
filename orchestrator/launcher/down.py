"""`down`: stop the coordinator first, so that nothing comes back, and then sweep every machine."""

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.cloud_down import cloud_down
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.sweep import PATIENCE, Sweeper, problem_text
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.watching import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.model.text import counted
from orchestrator.providers.cloud import Cloud
from orchestrator.providers.registry import create_provider
from orchestrator.remote.calls import CallFailed


def down(spec: ClusterSpec, audience: Audience, terminate: bool = False) -> None:
    provider = create_provider(spec)
    if isinstance(provider, Cloud):
        cloud_down(provider, audience, terminate)
        return
    head = Head.find(spec, PATIENCE)
    problems: dict[str, str] = {}
    workers: dict[str, Machine] = {}
    untouched: set[str] = set()
    made_by_ray = False
    if head:
        try:
            workers, untouched = _close_head(head)
            made_by_ray = spec.has_fixed_hosts and stop_rays_autoscaler(head, audience)
            audience.say("stopped the coordinator")
        except (NodeError, CallFailed) as error:
            problems[head.machine.id] = problem_text(error)
    workers |= {machine.id: machine for machine in provider.list_workers()}
    sweeper = Sweeper(
        spec, head.machine.ip if head else "", audience, made_by_ray, None if problems else head
    )
    results = sweeper.workers(list(workers.values()))
    for node_id, problem in results.items():
        if problem and node_id in untouched:
            audience.warn(f"{node_id} was not checked ({problem}), but this cluster never reached it either")
        elif problem:
            problems[node_id] = problem
    if head and head.machine.id not in problems and (problem := sweeper.head(head)):
        problems[head.machine.id] = problem
    if problems:
        lines = "".join(f"\n  {node_id}: {problem}" for node_id, problem in problems.items())
        raise LaunchError(
            f"Ray may still run on {counted(len(problems), 'machine')}; run `down` again:{lines}"
        )
    provider.release([*workers.values(), *([head.machine] if head else [])])
    swept = sum(problem is None for problem in results.values()) + (head is not None)
    audience.say(
        f"{spec.name} is down: nothing of it runs on {counted(swept, 'machine')}" if swept else "nothing runs"
    )


def _close_head(head: Head) -> tuple[dict[str, Machine], set[str]]:
    """Gives the hosts that the head knows of, even if the file does not, and those it never reached."""
    status, earlier = head.ask("status"), head.deployment()
    head.retire_coordinator()
    known = create_provider(earlier.spec).list_workers() if earlier else []
    nodes = status["nodes"] if status else []
    untouched = {node["id"] for node in nodes if not node["ever_reached"]}
    return {machine.id: machine for machine in known}, untouched
