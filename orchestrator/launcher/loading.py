"""From what a user calls a cluster to its spec, or to its head."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config.defaults import STUB_CONFIG
from orchestrator.config.document import MAX_BYTES, parse
from orchestrator.config.reader import Given, Reading, content_of, read_bytes
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher import bill
from orchestrator.launcher.cost_words import last_end
from orchestrator.launcher.errors import LaunchError, NotRunning, UsageError
from orchestrator.launcher.head import Head, deployments_in_sight
from orchestrator.launcher.known import Known, known_as, known_for, remember
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.machines import ProviderError
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect, plugin_called, plugin_of

Source = str | os.PathLike[str] | Mapping[str, Any]

SANDBOX = "sandbox"
_NO_SUCH_NAME = "check the path. No cluster of this name is known here either: see `rayfleet ls --help`"
_BUILT_IN = b"{cluster_name: sandbox, provider: {type: sandbox}, min_workers: 2, max_workers: 4}"


settings = ContextVar[tuple[str, ...]]("settings", default=())  # Those of `--set`.


@dataclass(frozen=True)
class Cluster:
    """One that a command names, and that may be running."""

    spec: ClusterSpec
    own_head: Head | None = None  # This machine, if the name was its ~/ray_bootstrap_config.yaml.
    given: Given | None = None  # The file, where one named it.
    named: Known | None = None  # Otherwise.

    def head(self) -> Head | None:
        head = self.own_head or Head.find(self.spec)
        if head and (given := self.given):
            head.on_login = lambda: remember(self.spec, given, "used", head.machine)
        return head

    def running_head(self, remedy: str = "`rayfleet up` starts it") -> Head:
        if head := self.head():
            return head
        raise NotRunning(bill.not_running(self.spec.name, remedy, last_end(self.copy_of_history())))

    def client(self) -> Client:
        """On the head, with the credentials that the coordinator has."""
        if head := self.own_head:
            return connect(self.spec, head.files, head.machine)
        return bill.Bill.of(self.spec).client

    @property
    def known(self) -> Known | None:
        return self.named or known_for(self.spec)

    def copy_of_history(self) -> bytes:
        with contextlib.suppress(OSError):
            return known.history.read_bytes() if (known := self.known) else b""
        return b""


def read(source: Source, cluster_name: str | None = None, **limits: int | None) -> Reading:
    """`source` is a path, a URL, a cluster's name, the word `sandbox`, or a file's content as a mapping."""
    if known := _known_called(source, cluster_name):
        return _read_again(known, cluster_name, **limits)
    reading = _read(source, cluster_name, **limits)
    if plugin_of(reading.spec).is_stub:
        raise UsageError(f"{STUB_CONFIG} only names a running cluster; give the cluster's own file")
    return reading


def _read_again(known: Known, cluster_name: str | None, **limits: int | None) -> Reading:
    """The file as it is now, while it still means that cluster. Otherwise our copy."""
    if known.how == "discovered":
        raise UsageError(
            f"{known.name} is known here only from its machines' tags; this needs its cluster file"
        )
    if os.path.isfile(known.file):
        now = replace(known.given, content=content_of(known.file))
        if known.is_of(read_given(now).spec) and _own_name(now) in (known.name, _own_name(known.given)):
            return _checked(known, read_given(now, cluster_name, settings.get(), **limits))
    return _checked(known, read_given(known.given, cluster_name, settings.get(), **limits))


def _own_name(given: Given) -> object:
    """Before any -n."""
    return parse(given.content).values.get("cluster_name")


def read_given(
    given: Given, cluster_name: str | None = None, more: tuple[str, ...] = (), **limits: int | None
) -> Reading:
    overrides: dict[str, Any] = {"cluster_name": cluster_name or given.cluster_name, **limits}
    return read_bytes(
        given.content, given.name, plugin_called, given.settings + more, given.folder, **overrides
    )


def _checked(known: Known, reading: Reading) -> Reading:
    if trouble := other_account(known, reading.spec):
        raise UsageError(f"{known.name} is {trouble}")
    return reading


def other_account(known: Known, spec: ClusterSpec) -> str:
    """With another account's credentials it would seem to be down, or a namesake would be taken for it."""
    with contextlib.suppress(ProviderError):  # The command's own calls then say what is wrong.
        if known.account and (account := connect(spec).account()) != known.account:
            return f"in the account {known.account}, and these credentials are for {account}"
    return ""


def locate(source: Source, cluster_name: str | None = None) -> Cluster:
    if known := _known_called(source, cluster_name):
        spec = _checked(known, read_given(known.given, cluster_name, settings.get())).spec
        is_itself = known.is_of(spec)
        return Cluster(
            _as_deployed(known, spec) if known.how == "discovered" else spec,
            named=known if is_itself else None,
        )
    own = [head for head in heads_here() if head.spec.name == source] if _is_a_name(source) else []
    if not own:
        reading = _read(source, cluster_name)
        if not plugin_of(reading.spec).is_stub:
            return Cluster(reading.spec, given=reading.given)
        if not (own := [head for head in heads_here() if head.spec.name == reading.spec.name]):
            where = "it works only on the running head, and outside its container"
            raise LaunchError(
                f"{STUB_CONFIG} names {reading.spec.name}, whose coordinator is not here; {where}"
            )
    here = _as_seen_from_head(own[0].spec)
    return Cluster(here, Head.here(here, own[0].machine))


def _is_a_name(source: Source) -> bool:
    """A file that exists comes first. A folder does not: projects are often called as their clusters are."""
    if not isinstance(source, str) or source == SANDBOX or source.startswith(("http://", "https://")):
        return False
    return os.path.isdir(path := os.path.expanduser(source)) or not os.path.lexists(path)


def _known_called(source: Source, cluster_name: str | None) -> Known | None:
    known = known_as(str(source)) if _is_a_name(source) else None
    if known:
        bill.target.set(shlex.join([str(source), *(["-n", cluster_name] if cluster_name else [])]))
    return known


def _as_deployed(known: Known, spec: ClusterSpec) -> ClusterSpec:
    """Tags say only where a cluster is. The head has the rest, but keys and folders are this machine's."""
    with contextlib.suppress(HostError):  # The command itself says so, unless it can do without.
        if head := Head.find(spec):
            with contextlib.closing(head):
                deployment = head.deployment()
            if deployment:
                theirs, ours = deployment.spec, ("aws_credentials", "gcp_credentials", "use_internal_ips")
                known.model_copy(update={"archive": theirs.settings.archive}).save()
                provider = theirs.provider.model_copy(
                    update={key: getattr(spec.provider, key) for key in ours}
                )
                own = theirs.settings.model_copy(update={"workdir": spec.settings.workdir})
                kept = {"auth": spec.auth, "file_mounts": spec.file_mounts, "is_key_found": False}
                return theirs.model_copy(update=kept | {"provider": provider, "settings": own})
    return spec


def _as_seen_from_head(spec: ClusterSpec) -> ClusterSpec:
    """The launching machine's folders are not here, so each mount's source is the head's copy."""
    mounts = {path: os.path.join(Path.home(), os.path.expanduser(path)) for path in spec.file_mounts}
    settings = spec.settings.model_copy(update={"workdir": None})
    return spec.model_copy(update={"file_mounts": mounts, "settings": settings})


def _read(source: Source, cluster_name: str | None, **limits: int | None) -> Reading:
    name = "cluster_config" if isinstance(source, Mapping) else os.path.expanduser(source)
    reading = read_given(Given(_content(source), name, settings.get(), "", cluster_name), None, (), **limits)
    if reading.given.settings:  # They may hold credentials, and the name stands for them all.
        bill.target.set(shlex.quote(reading.spec.name))
    elif not isinstance(source, Mapping):
        bill.target.set(shlex.join([os.fspath(source), *(["-n", cluster_name] if cluster_name else [])]))
    return reading


def _content(source: Source) -> bytes:
    if isinstance(source, Mapping):
        try:
            return yaml.safe_dump(dict(source), sort_keys=False).encode()
        except yaml.YAMLError as error:
            raise UsageError(f"cluster_config holds something that a cluster file cannot: {error}") from error
    name = os.fspath(source)
    if name.startswith(("http://", "https://")):
        return _fetch(name)
    if name == SANDBOX and not os.path.isfile(name):
        return _BUILT_IN
    may_be_a_name = not re.search(r"/|\.(ya?ml|json)$", name)
    return content_of(os.path.expanduser(name), _NO_SUCH_NAME if may_be_a_name else "check the path")


def _fetch(url: str) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            return bytes(reply.read(MAX_BYTES + 1))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UsageError(f"{url} cannot be fetched: {error}") from error


def heads_here() -> list[Head]:
    """The clusters whose head this machine is."""
    deployments = filter(None, (Deployment.parse(path.read_bytes()) for path in deployments_in_sight()))
    return list(filter(None, (Head.if_here(each.spec, each.head) for each in deployments)))


def locate_or_here(source: Source | None, cluster_name: str | None = None) -> Cluster:
    """With no source: the cluster whose coordinator is on this machine, or else the built-in sandbox."""
    if source is not None:
        return locate(source, cluster_name)
    if here := [head for head in heads_here() if cluster_name in (None, head.spec.name)]:
        if len(here) > 1:
            raise UsageError(f"choose a cluster with -n: {', '.join(head.spec.name for head in here)}")
        return Cluster(here[0].spec, here[0])
    if (cluster := locate(SANDBOX, cluster_name)).head() is None:
        choices = "the cluster file, or a name from `rayfleet ls`"
        raise UsageError(f"this machine is no cluster's head and runs no sandbox; give {choices}")
    return cluster


def find_head(source: Source | None, cluster_name: str | None = None) -> Head:
    cluster = locate_or_here(source, cluster_name)
    return cluster.running_head(
        f"`rayfleet up {'FILE' if isinstance(source, Mapping) else bill.target.get()}` starts it"
    )
