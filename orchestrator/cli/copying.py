"""Commands that copy files."""

import time
from pathlib import Path

import click

from orchestrator.cli import options

_paths = options.together(
    options.file,
    click.argument("source", required=False, type=click.Path(readable=False)),
    click.argument("target", required=False, type=click.Path(readable=False)),
    options.cluster_name,
    options.logging,
)


@click.command("rsync-up")
@_paths
@click.option("-A", "--all-nodes", is_flag=True, help="Send to every node.")
def rsync_up(
    file: str, source: str | None, target: str | None, cluster_name: str | None, all_nodes: bool
) -> None:
    """Copy files to the head: SOURCE to TARGET as rsync would, or all file mounts."""
    from orchestrator.access.rsync import rsync
    from orchestrator.access.running import reaching, running_nodes
    from orchestrator.cli.console import say
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    say(f"{head.machine.id}: {_copied(rsync(head, head.session, source, target, down=False))}")
    for node in (each for each in (running_nodes(head) if all_nodes else ()) if not each.head):
        with reaching(head, node) as session:
            say(f"{node.id}: {_copied(rsync(head, session, source, target, down=False))}")


@click.command("rsync-down")
@_paths
def rsync_down(file: str, source: str | None, target: str | None, cluster_name: str | None) -> None:
    """Copy files from the head: SOURCE to TARGET as rsync would, or all file mounts."""
    from orchestrator.access.rsync import rsync
    from orchestrator.cli.console import say
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    say(_copied(rsync(head, head.session, source, target, down=True)))


def _copied(count: int) -> str:
    return f"{count} copied" if count else "nothing differs"


@click.command("cluster-dump")
@options.optional_file
@options.cluster_name
@click.option("-h", "--host", metavar="HOST,...", help="Only these hosts. With them no file is needed.")
@click.option("-U", "--ssh-user", metavar="USER", help="Override the SSH user.")
@click.option("-K", "--ssh-key", metavar="FILE", help="Override the SSH key.")
@click.option("-d", "--docker", metavar="NAME", help="The container that Ray runs in.")
@click.option("-L", "--local", is_flag=True, help="Include this machine.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="The archive to write.")
@click.option("-T", "--tempfile", "scratch", metavar="PATH", help="Keep temporary files beside this path.")
@click.option("--logs/--no-logs", default=True, help="Ray's logs.")
@click.option("--debug-state/--no-debug-state", default=True, help="Ray's debug state.")
@click.option("--pip/--no-pip", default=True, help="The installed packages.")
@click.option("--processes/--no-processes", default=True, help="Ray's processes.")
@click.option(
    "--processes-verbose/--no-processes-verbose",
    "all_processes",
    default=True,
    help="All other processes too.",
)
def cluster_dump(
    file: str | None,
    cluster_name: str | None,
    host: str | None,
    ssh_user: str | None,
    ssh_key: str | None,
    docker: str | None,
    local: bool,
    output: Path | None,
    scratch: str | None,
    **contents: bool,
) -> None:
    """Collect every node's logs and process lists in one archive."""
    from orchestrator.access.dump import Contents, dump
    from orchestrator.access.dump_sources import Sources
    from orchestrator.cli.console import complain, say
    from orchestrator.config.diagnostics import Severity
    from orchestrator.model.text import slug

    hosts = [name.strip() for name in (host or "").split(",") if name.strip()]
    head, sessions = Sources(file, cluster_name, hosts, ssh_user, ssh_key, docker, local).open()
    name = slug(head.spec.name) if head else "collected_logs"
    output = output or Path(f"{name}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.tar.gz")
    folder = scratch and str(Path(scratch).expanduser().absolute().parent)
    dump(
        sessions,
        head,
        Contents(**contents),
        output.expanduser(),
        folder,
        lambda text: complain(text, Severity.WARNING),
    )
    say(f"Wrote {output}. It holds whatever your programs logged, so read it before you share it.")


COMMANDS = (rsync_up, rsync_down, cluster_dump)
