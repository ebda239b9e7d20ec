"""The key that the head logs in to worker nodes with."""

from concurrent.futures import ThreadPoolExecutor

from orchestrator.jobs.vacate import AT_ONCE
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.private_keys import KeyFile, new_key, private_text, public_text
from orchestrator.remote.session import problem_text


def give_head_a_key(head: Head, audience: Audience) -> None:
    """A key that its owner has locked, or keeps in an agent, stays on the launching machine where it can."""
    spec, files = head.spec, head.files
    if spec.traits.shares_our_machine:
        return
    file = KeyFile.read(spec.auth.ssh_private_key) if spec.auth.ssh_private_key else None
    if file and b"PRIVATE KEY" in file.content and not (file.is_locked or file.certificate):
        head.write(files.ssh_key, file.content)
        head.script('rm -f "$1"', files.cluster_public_key)
    elif spec.traits.fixed_hosts:
        _authorize_everywhere(head, _cluster_key(head), audience)
    elif file:  # A cloud gives new machines only the key that the file names.
        if head.read(files.ssh_key) is None:
            audience.warn(f"the head needs {file.path} to log in to new machines, and gets it unlocked")
            audience.confirm("Go on?")
            head.write(files.ssh_key, private_text(file.key()))
    else:
        raise LaunchError("the head needs a key to log in to worker nodes with; set `auth.ssh_private_key`")


def _cluster_key(head: Head) -> str:
    if public := head.read(head.files.cluster_public_key):
        return public.decode()
    key = new_key()
    head.write(head.files.ssh_key, private_text(key))
    head.write(head.files.cluster_public_key, public_text(key).encode())
    return public_text(key)


def _authorize_everywhere(head: Head, public_key: str, audience: Audience) -> None:
    def authorize(machine: Machine) -> None:
        session = head.reach(machine.host)
        try:
            session.call("authorize_key", public_key)
        except (NodeError, CallFailed) as error:
            remedy = "run `up` again once it answers"
            audience.warn(f"{machine.id} did not get the cluster's key ({problem_text(error)}); {remedy}")
        finally:
            session.line.hang_up()

    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(authorize, map(Machine.listed, head.spec.worker_hosts)))
