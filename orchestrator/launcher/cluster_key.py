"""The key that the head logs in to worker nodes with."""

import os
from base64 import b64decode

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, NodeError
from orchestrator.model.machines import Machine
from orchestrator.remote.login import has_key
from orchestrator.remote.private_keys import KeyFile, new_key, private_text, public_text
from orchestrator.remote.session import on_each
from orchestrator.remote.ssh_config import settings_for


def give_head_a_key(head: Head, earlier: Deployment | None, audience: Audience) -> None:
    """A key that its owner has locked, or keeps in an agent, stays on the launching machine where it can."""
    spec, files = head.spec, head.files
    if spec.traits.shares_our_machine:
        return
    file = KeyFile.read(spec.auth.ssh_private_key or "") if has_key(spec) else None
    is_shared = bool(spec.settings.authorized_keys)
    # A teammate's own key would open no new machine, and is not for the others to read.
    may_be_own = file is None or any(
        file.is_for(b64decode(key.split()[1] + "==")) for key in spec.settings.authorized_keys
    )
    if not spec.traits.fixed_hosts and may_be_own and earlier and head.read(files.ssh_key):
        return
    is_usable = (
        file and b"PRIVATE KEY" in file.content and not (file.is_locked or _has_certificate(spec, file))
    )
    if file and is_usable and not (is_shared and spec.traits.fixed_hosts):
        head.write(files.ssh_key, file.content)
        head.run('rm -f "$1"', files.cluster_public_key)
    elif spec.traits.fixed_hosts:
        had_key = is_shared and earlier and head.read(files.cluster_public_key)
        told = {each.id for each in earlier.spec.worker_hosts} if had_key and earlier else set()
        key, hosts = _cluster_key(head), [Machine.listed(each).host for each in spec.worker_hosts]
        for host, error in on_each(hosts, head.reach, lambda session: session.call("authorize_key", key)):
            is_locked_out = isinstance(error, NodeError) and error.failure.cause is Cause.ACCESS
            if not (is_locked_out and host.id in told):  # A host gets the team's keys only once it is used.
                audience.warn(f"{host.id} lacks the cluster's key ({error}); run `up` again once it answers")
    elif file:  # A cloud gives new machines only the key that the file names.
        if head.read(files.ssh_key) is None:
            audience.warn(f"the head needs {file.path} to log in to new machines, and gets it unlocked")
            audience.confirm("Go on?")
            head.write(files.ssh_key, private_text(file.key()))
    elif not spec.traits.lends_hosts:  # The hosts of a pool may well let each other in.
        raise LaunchError("the head needs a key to log in to worker nodes with; set `auth.ssh_private_key`")


def _has_certificate(spec: ClusterSpec, file: KeyFile) -> bool:
    """The hosts may then not take the bare key, and a certificate expires."""
    names = (host.alias or host.name for host in spec.worker_hosts)  # `up` has asked ssh of these already.
    return os.path.exists(f"{file.path}-cert.pub") or any(
        settings_for(name).certificate_files for name in names
    )


def _cluster_key(head: Head) -> str:
    if public := head.read(head.files.cluster_public_key):
        return public.decode()
    key = new_key()
    head.write(head.files.ssh_key, private_text(key))
    head.write(head.files.cluster_public_key, public_text(key).encode())
    head.flush()  # Before any host is given it.
    return public_text(key)
