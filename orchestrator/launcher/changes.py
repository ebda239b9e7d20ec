"""What a second `up` will do to nodes that run."""

from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import has_other_hardware, launch_digest, setup_recipe, start_recipe


def disruptions(earlier: Deployment, new: Deployment) -> list[str]:
    found = []
    for name in new.spec.node_types.keys() & earlier.spec.node_types.keys():
        if new.spec.node_types[name].max_workers:
            made_from = "" if new.spec.has_fixed_hosts else launch_digest(earlier.spec.node_types[name])
            machine = Machine("", name, "", launch_digest=made_from)
            if change := _change(earlier, machine, new, machine):
                found.append(f"worker nodes of type {name}: {change}")
    if change := _change(earlier, earlier.head, new, new.head):
        found.append(f"the head: {change}, which ends all running work")
    return sorted(found)


def _change(earlier: Deployment, was: Machine, new: Deployment, machine: Machine) -> str | None:
    if setup_recipe(earlier, was).digest != setup_recipe(new, machine).digest:
        return "file mounts or setup changed, so all setup runs again and Ray restarts"
    if has_other_hardware(new.spec, machine) and not new.spec.provider.disable_launch_config_check:
        return None if machine.is_head else "node_config changed, so each is replaced once it is empty"
    if start_recipe(earlier, was).digest != start_recipe(new, machine).digest:
        return "how Ray is started changed, so Ray restarts"
    return None
