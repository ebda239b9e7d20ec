"""`down` on the head itself. The coordinator does it, since this process may end with Ray or the machine."""

import time

from orchestrator.jobs.teardown import DEADLINE_SECONDS
from orchestrator.launcher.cost_words import total_of
from orchestrator.launcher.deploy import stop_after
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience


def own_down(head: Head, audience: Audience, terminate: bool = False) -> None:
    spec, settings = head.spec, head.spec.settings
    if terminate and spec.traits.bills:
        raise UsageError("--terminate needs the cluster's own file; without it, `down` works from here")
    flag = stop_after(head, on_host=True)
    last = head.status()
    after = last.last_event
    head.write(flag, b"")
    audience.say(f"the coordinator takes {spec.name} down, and this machine last")
    if last.cost.applies:  # Now, as this process may end with the machine.
        audience.say(total_of(last))
    seconds = DEADLINE_SECONDS + len(settings.release_commands) * settings.release_command_minutes * 60
    deadline, has_begun = time.monotonic() + seconds, False
    while status := head.ask("status", after, patience=15):
        for event in status.events:
            audience.say(": ".join(filter(None, (event.node, event.text))))
        if has_begun and not status.is_closing:
            raise LaunchError(f"`rayfleet up` has taken {spec.name} back, so it is not taken down")
        if time.monotonic() > deadline:
            raise LaunchError(f"{spec.name} is not down yet, and the coordinator goes on trying")
        after, has_begun = status.last_event, status.is_closing
        time.sleep(0.5)
    # A head that bills keeps its files to the last.
    if head.files.stopped.exists() if spec.traits.bills else head.files.deployment.exists():
        raise LaunchError(f"some of {spec.name} may still run; `rayfleet logs` says why")
    audience.say(f"{spec.name} is down")
