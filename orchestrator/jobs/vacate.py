"""Ends what we started on a machine."""

from orchestrator.jobs.session import Session


def vacate(session: Session) -> None:
    if session.spec.provider.type == "sandbox":
        session.call("stop_marked")  # The machine is the user's own, so only the marker says what is ours.
    else:
        session.call("vacate", "node", "unmarked")
