"""Commands that copy files."""

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options

_paths = options.together(
    options.cluster,
    click.argument("source", required=False, type=click.Path(readable=False)),
    click.argument("target", required=False, type=click.Path(readable=False)),
    options.logging,
)


@click.command("rsync-up")
@_paths
@click.option("-A", "--all-nodes", is_flag=True, help="Send to every node.")
def rsync_up(
    file: str, source: str | None, target: str | None, cluster_name: str | None, all_nodes: bool
) -> None:
    """Copy files to the head: SOURCE to TARGET as rsync would, or all file mounts."""
    from orchestrator.access import rsync
    from orchestrator.cli.progress import copying
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    status = head.status() if all_nodes else None if source else head.ask("status")
    nodes = (
        [n for n in status.nodes if not n.head and n.state not in ("requested", "releasing")]
        if status
        else []
    )
    with copying() as progress:
        sessions = [head.session, *map(head.reach_node, nodes if all_nodes else ())]
        rsync.rsync_up(head, sessions, source, target, progress)
        if nodes and not all_nodes and head.spec.file_mounts and not head.spec.file_mounts_sync_continuously:
            progress.warn(
                "running worker nodes keep their files until Ray next starts there; -A sends to them too"
            )


@click.command("rsync-down")
@_paths
def rsync_down(file: str, source: str | None, target: str | None, cluster_name: str | None) -> None:
    """Copy files from the head: SOURCE to TARGET as rsync would, or all file mounts."""
    from orchestrator.access import rsync
    from orchestrator.cli.progress import copying
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    with copying() as progress:
        rsync.rsync_down(head, head.session, source, target, progress)


@click.command()
@options.cluster
@click.option("--watch", is_flag=True, help="Keep sending each change, until interrupted.")
@options.logging
def sync(file: str, cluster_name: str | None, watch: bool) -> None:
    """Mirror `rayfleet.workdir` to ~/workdir on every node. Nothing restarts."""
    from orchestrator.access import sync as workdir
    from orchestrator.cli.progress import copying
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    with copying() as progress:
        workdir.sync(head, progress)
        if watch:
            workdir.watch(head, progress)


@click.command("cluster-dump")
@options.optional_cluster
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
@click.option("--processes-verbose/--no-processes-verbose", default=True, help="All other processes too.")
def cluster_dump(host: str | None, output: Path | None, scratch: str | None, **flags: Any) -> None:
    """Collect every node's logs and process lists in one archive."""
    from orchestrator.access.dump import Wanted, dump
    from orchestrator.cli.console import say, warn

    hosts = [name.strip() for name in (host or "").split(",") if name.strip()]
    output = dump(Wanted(hosts=hosts, **flags), output, scratch, warn)
    say(f"Wrote {output}. It holds whatever your programs logged, so read it before you share it.")


COMMANDS = (sync, rsync_up, rsync_down, cluster_dump)
