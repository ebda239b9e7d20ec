"""The `job` commands."""

import contextlib
import json
import sys
import time
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.access.jobs import Jobs
    from orchestrator.model.work import RayJob

_id = click.argument("job_id", metavar="ID")


@click.group()
def job() -> None:
    """Submit, list, follow and stop Ray jobs."""


@job.command()
@options.cluster
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and leave it running.")
@click.option(
    "--stop", is_flag=True, help="Take the cluster down when the job ends, with or without this machine."
)
@click.option("--id", "job_id", metavar="ID", help="The job's id, in place of a random one.")
@click.option("--start", is_flag=True, help="Start the cluster first, if it is not running.")
@options.env_file
@options.logging
def submit(command: tuple[str, ...], detach: bool, stop: bool, job_id: str | None, **flags: Any) -> None:
    """Send the workdir, run `-- COMMAND` there as a Ray job, and exit with its status."""
    from orchestrator.access.jobs import Jobs, as_shell_text
    from orchestrator.cli.console import tell
    from orchestrator.cli.progress import copying
    from orchestrator.cli.remote_command import RemoteCommand
    from orchestrator.model.text import names

    remote = RemoteCommand(**flags, stop=stop)
    head = remote.head()
    with contextlib.redirect_stdout(sys.stderr), copying() as progress:  # Standard output is the job's alone.
        jobs = Jobs(head, progress)
        job_id = jobs.submit(as_shell_text(command), job_id, stop, is_followed=not detach)
    if detach:
        click.echo(job_id)
        tell(_how_to_follow(job_id))
        return
    tell(f"submitted job {job_id}")
    ended = _follow(jobs, job_id, ", and the cluster goes down when it ends" * stop)
    if stop and (others := jobs.awaited_by_stop()):
        tell(f"the cluster goes down after {names(others)}, which has --stop too")
    else:
        remote.stop_if_asked()
    sys.exit(ended.exit_status)


def _how_to_follow(job_id: str) -> str:
    from orchestrator.launcher import bill

    target = f"{bill.target.get()} {job_id}"
    return f"  $ rayfleet job logs {target} --follow\n  $ rayfleet job stop {target}"


def _follow(jobs: "Jobs", job_id: str, afterwards: str = "") -> "RayJob":
    from orchestrator.cli.console import tell

    try:
        ended = jobs.follow(job_id, partial(click.echo, nl=False))
    except BaseException:
        with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
            tell(f"\njob {job_id} is no longer followed, but was not stopped{afterwards}:")
            tell(_how_to_follow(job_id))
        raise
    tell(ended.outcome + f": {ended.message}" * (ended.status == "FAILED" and not ended.has_run))
    return ended


@job.command("list")
@options.cluster
@options.as_json
def list_jobs(file: str, cluster_name: str | None, as_json: bool) -> None:
    """List the jobs since Ray started, or those in the archive."""
    from orchestrator.access.jobs import listed
    from orchestrator.access.records import Records
    from orchestrator.cli.console import say, tell
    from orchestrator.cli.progress import copying
    from orchestrator.cli.tables import print_rows
    from orchestrator.launcher.loading import locate
    from orchestrator.model.text import duration

    records = Records(locate(file, cluster_name))
    jobs, now = listed(records, copying()), time.time()
    if records.head is None:
        tell(records.note_on(records.kept().url))
    if as_json:
        click.echo(json.dumps({"cluster": records.name, "jobs": list(map(asdict, jobs))}, indent=2))
    elif not jobs:
        say(f"{records.name} has no jobs.")
    else:
        rows = (
            {
                "ID": each.id,
                "STATE": each.status.lower() if each.has_ended or records.head else "cut off",
                "EXIT": str(each.exit_status) if each.status == "FAILED" else "",
                "STARTED": time.strftime("%b %d %H:%M", time.localtime(each.started_at)),
                "TOOK": duration((each.ended_at or now) - each.started_at)
                if each.ended_at or records.head
                else "",
                "BY": each.who,
                "COMMAND": each.command,
            }
            for each in jobs
        )
        print_rows(list(rows), "COMMAND", spare=("BY",))


@job.command()
@options.cluster
@_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends, and exit with its status.")
def logs(file: str, job_id: str, cluster_name: str | None, follow: bool) -> None:
    """Print a job's output, from the cluster or from the archive."""
    from orchestrator.access.jobs import Jobs, kept_log
    from orchestrator.access.records import Records
    from orchestrator.cli.console import tell
    from orchestrator.cli.progress import copying
    from orchestrator.launcher.loading import locate

    records = Records(locate(file, cluster_name))
    if records.head is None:
        if follow:
            records.require_ended()
        kept, text = kept_log(records, job_id)
        tell(records.note_on(records.kept().url))
        click.echo(text, nl=False)
        sys.exit((kept.exit_status if kept.has_ended else 1) if follow else 0)
    jobs = Jobs(records.head, copying())
    if follow:
        sys.exit(_follow(jobs, job_id).exit_status)
    click.echo(jobs.log(job_id), nl=False)


@job.command()
@options.cluster
@_id
def stop(file: str, job_id: str, cluster_name: str | None) -> None:
    """Stop a job, and wait until it has ended."""
    from orchestrator.access.jobs import Jobs
    from orchestrator.cli.console import say
    from orchestrator.cli.progress import copying
    from orchestrator.launcher.loading import find_head

    ended = Jobs(find_head(file, cluster_name), copying()).stop(job_id)
    say(ended.outcome + ". It had --stop, so the cluster goes down" * ended.stops_cluster)
