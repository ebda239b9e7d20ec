"""What `--stop` says before it runs anything."""

from collections.abc import Sequence

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.archive import Wanted
from orchestrator.launcher.errors import UsageError
from orchestrator.model.audience import Audience
from orchestrator.model.text import names
from orchestrator.model.work import RayJob


def require_deployed_archive(file: ClusterSpec, deployed: ClusterSpec) -> None:
    """A teardown with no launcher has only the deployment to go by."""
    wanted, kept = Wanted.by(file), Wanted.by(deployed)
    if wanted.archive not in (None, kept.archive) or not set(wanted.outputs) <= set(kept.outputs):
        raise UsageError(
            "--stop would not keep what the file now says: `archive`, `outputs` or `workdir` differs from "
            "the last `up`. Run `up` first; for these it restarts nothing"
        )


def warn_of_losses(
    spec: ClusterSpec, audience: Audience, is_followed: bool, others: Sequence[RayJob] = ()
) -> None:
    """`spec` is the one that the head has."""
    settings, traits = spec.settings, spec.traits
    if traits.bills:
        files = "every file on a machine that is terminated"
    elif traits.shares_our_machine or spec.head_commands.container:
        files = (
            f"every file in {'its containers' if spec.head_commands.container else 'the homes of its nodes'}"
        )
    else:
        files = ""
    if not settings.archive:
        lost = ["the nodes' logs", "the jobs' logs" if is_followed else "the command's output", files]
        lost.insert(2, "the history" * (traits.bills and not is_followed))
        *first, last = filter(None, lost)
        audience.warn(
            f"--stop takes {spec.name} down afterwards, and {', '.join(first)} and {last} will be lost. "
            "`rayfleet.archive` and `rayfleet.outputs` keep them"
        )
    elif files and not settings.outputs:
        audience.warn(
            f"--stop takes {spec.name} down afterwards, and {files} will be lost. "
            "`rayfleet.outputs` keeps folders of the head"
        )
    if others:
        audience.warn(
            f"--stop also ends what still runs by then: {names([f'job {job.id}' for job in others])}"
        )
