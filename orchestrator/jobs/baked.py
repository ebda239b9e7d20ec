"""Carries a node's finished steps through an image, to the nodes that boot from it."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.jobs.mounts import SETTLED, mount_target
from orchestrator.jobs.record import Opened
from orchestrator.jobs.steps import NodeLog, StepRunner
from orchestrator.model.containers import path_inside, run_command, runs_on_host, staging_folder
from orchestrator.model.failures import Cause
from orchestrator.model.images import nonce_for
from orchestrator.model.jobs import Note
from orchestrator.model.recipes import SetupRecipe, Step, commands_of, mounts_digest
from orchestrator.model.text import names
from orchestrator.remote.calls import decode
from orchestrator.remote.session import Session

# In the host's record: its first container is made from the baked one. Such keys go when a container does.
_FROM_BAKED = "container-baked"
_LOST_AT_BOOT = ("/tmp/", "/dev/shm/")
_MOVE_SECONDS = 1800.0  # Mounts may have to be copied between two disks.


def seal(session: Session, recipe: SetupRecipe, nonce: str, secrets: Mapping[str, str]) -> list[str]:
    """On a node that is prepared, which is then no node any more. Gives warnings."""
    warnings = []
    if container := commands_of(session.spec, session.host.machine).container:
        session.inside.call("seal_record", nonce)
        # An engine copies a container's variables into its image, even those that it is told to change.
        ((_, listed),) = session.call("container_variables")
        variables = json.loads(decode(listed)) or ()
        if given := [name for name, value in secrets.items() if any(value in each for each in variables)]:
            cause = f"`run_options` gives the container the secret {names(given)}, so only the pull is kept"
            warnings.append(f"{cause}, and its setup runs on each node. Commands get secrets without that")
        else:
            commit = shlex.join([container.engine, "commit", container.name, _container_image(nonce)])
            runner = StepRunner(session, NodeLog(None), recipe.digest, nonce, "")
            runner.run([Step("commit", "keeping the container", commit)], Cause.SETUP)
        session.call("remove_container")
    session.call("seal_record", nonce, *_carried(session, recipe), silence=_MOVE_SECONDS)
    return warnings


def seed_host(session: Session, recipe: SetupRecipe, log: NodeLog) -> None:
    """Before its record is opened. Any machine but one that we launched from our image is not even asked."""
    if not (nonce := nonce_for(session.host.machine, recipe.digest)):
        return
    keys = [step.key for step in recipe.initialization]
    keys += (
        [recipe.container[0].key, _FROM_BAKED] if recipe.container else [step.key for step in recipe.setup]
    )
    keys += [SETTLED] * bool(recipe.mounts)
    words = nonce, recipe.digest, mounts_digest(recipe.mounts), " ".join(keys), *_carried(session, recipe)
    for kind, *why in session.call("seed_record", *words, silence=_MOVE_SECONDS):
        if kind == "baked":
            log.heading("it has booted from a baked image, whose steps are skipped")
        elif kind == "unbaked":
            log.heading(text := f"it has booted from a baked image, but {why[0]}, so setup runs in full")
            session.context.report(Note(text))


def container_steps(session: Session, recipe: SetupRecipe, host: Opened) -> tuple[Step, ...]:
    container = commands_of(session.spec, session.host.machine).container
    if not (container and (nonce := _container_nonce(session, recipe, host))):
        return recipe.container
    (*pulls, run), image = recipe.container, _container_image(nonce)
    own = run_command(session.spec.name, container.model_copy(update={"image": image}), recipe.mounts)
    command = f"if has_image {container.engine} {image}; then\n{own}\nelse\n{run.command}\nfi"
    return *pulls, replace(run, command=command)


def seed_container(session: Session, recipe: SetupRecipe, host: Opened) -> None:
    """Setup commands for the host run again, as what they start is in no image."""
    if nonce := _container_nonce(session, recipe, host):
        container = session.spec.head_commands.container
        inner = (step.key for step in recipe.setup if not runs_on_host(container, step.command))
        session.inside.call("seed_record", nonce, recipe.digest, "", " ".join(("host", *inner)))


def _container_nonce(session: Session, recipe: SetupRecipe, host: Opened) -> str:
    """Once the mounts have been sent afresh, they lack what the baked container's setup made there."""
    is_intact = host.finished.keys() >= {_FROM_BAKED, "mounts"}
    return nonce_for(session.host.machine, recipe.digest) * is_intact


def _container_image(nonce: str) -> str:
    return f"localhost/rayfleet-baked:{nonce}"


def _carried(session: Session, recipe: SetupRecipe) -> list[str]:
    """Mounts that a boot would wipe, and the lists of what setup changed that are named per machine."""
    if recipe.container:
        places = [staging_folder(session.spec.name)]
    else:
        paths = (path_inside(mount.destination, mount.file_name) for mount in recipe.mounts)
        places = sorted(path for path in paths if path.startswith(_LOST_AT_BOOT))
    targets = (mount_target(session, mount) for mount in recipe.mounts)
    keys = (target.key for target in targets if target.path.startswith("/"))
    return places + [f"~/.rayfleet/brought/{key}{ending}" for key in keys for ending in ("", ".kept")]
