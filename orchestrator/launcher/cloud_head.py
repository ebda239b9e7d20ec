"""Finds or makes a cluster's head on a cloud. It is the only machine that the launcher ever creates."""

import secrets
import time
from dataclasses import replace
from typing import Literal

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.watching import Audience
from orchestrator.model.machines import LaunchRequest, Machine, ProviderError, Refusal, outside_address
from orchestrator.model.recipes import launch_digest
from orchestrator.providers.cloud import STOPPED_MACHINES, Cloud, until

CLOSING_SECONDS = 600  # A mark older than this is from a `down` that was interrupted.
_RETRY_SECONDS = 180.0
_LISTING_SECONDS = 300.0
_CHECK_SECONDS = 3.0
_MISSING_SECONDS = 30.0  # One listing without it proves nothing.


class LostRace(Exception):
    """Another `up` made its head first, and ours has been released."""


class CloudHead:
    def __init__(self, cloud: Cloud, audience: Audience) -> None:
        self._cloud, self._audience = cloud, audience
        self._checked_at = 0.0
        self._made: Literal["new", "restarted"] | None = None
        self._listed_at: float | None = None
        self._is_unsettled = False
        self.machine: Machine | None = None

    def cost(self) -> str | None:
        """What an `up` that ends early leaves behind."""
        if self.machine:
            return f"the head, {self.machine.id}, runs and costs money until `rayfleet down` removes it"
        return (
            "a head may have been launched all the same; `rayfleet down` removes it"
            if self._is_unsettled
            else None
        )

    def acquire(self) -> Machine:
        self._made = self._listed_at = None
        self.machine = self._existing() or self._create()
        deadline = time.monotonic() + _LISTING_SECONDS
        while not (self.check() and outside_address(self._cloud.spec, self.machine)):
            if time.monotonic() > deadline:
                advice = "; if it has no public address, set `provider.use_internal_ips: true`" * bool(
                    self._listed_at
                )
                raise LaunchError(f"the head, {self.machine.id}, has no address to reach it at{advice}")
            time.sleep(0.5)
        return self.machine

    def check_when(self, is_urgent: bool) -> None:
        if is_urgent or time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self.check()

    def check(self) -> bool:
        """Raises if the head should no longer be used. False while the listing does not show it running."""
        assert self.machine is not None
        self._checked_at = time.monotonic()
        heads = [machine for machine in self._cloud.machines() if machine.is_head]
        own = next((m for m in heads if (m.id, m.token) == (self.machine.id, self.machine.token)), None)
        if any(_is_closing(head) and head.phase == "up" for head in heads):
            self._give_back()
            raise LaunchError("`rayfleet down` is removing this cluster; run `up` again when it is done")
        if own and own.phase == "up":
            self.machine, self._listed_at = own, self._checked_at
            oldest = min((m for m in heads if m.phase == "up"), key=lambda m: (m.created_at, m.id))
            if self._made and oldest is not own:
                self._give_back()
                raise LostRace
            return True
        missing_for = self._checked_at - self._listed_at if self._listed_at else 0
        if missing_for > _MISSING_SECONDS or (own and (self._listed_at or own.phase in ("ending", "gone"))):
            lost, self.machine = self.machine, None
            raise LaunchError(f"the head, {lost.id}, is gone: {(own and own.fault) or 'it was removed'}")
        return False

    def _existing(self) -> Machine | None:
        head, spec = self._cloud.find_head(), self._cloud.spec
        if head is None or _is_closing(head) or spec.provider.disable_launch_config_check:
            return head
        wanted = launch_digest(spec.node_types[spec.head_node_type])
        if head.node_type == spec.head_node_type and head.launch_digest in ("", wanted):
            return head
        self._audience.warn(
            f"the head's node_config has changed: {head.id} is replaced, and its disk and all work lost"
        )
        self._audience.confirm("Replace the head?")
        self._cloud.release([head], discard=True)
        # While it runs, its coordinator would race the new one.
        until(
            lambda: head.id not in {each.id for each in self._cloud.heads()},
            f"the old head, {head.id}, to go",
            300,
        )
        return None

    def _create(self) -> Machine:
        spec = self._cloud.spec
        self._audience.say(f"launching the head, of type {spec.head_node_type}")
        request = LaunchRequest(secrets.token_hex(16), spec.head_node_type, 1, is_head=True)
        deadline = time.monotonic() + _RETRY_SECONDS
        self._is_unsettled = True
        while not (reply := self._cloud.launch(request)).machines:
            error = reply.error
            if error and error.refusal is Refusal.RETRY and time.monotonic() < deadline:
                request = replace(request, attempt=request.attempt + 1)
                if request.attempt == 1:
                    self._audience.say(f"trying again: {error}")
                time.sleep(min(0.5 * request.attempt, 5))
            elif reply.is_worth_going_on:
                if error:
                    self._audience.say(f"not in {reply.place}: {error}")
                request = request.in_next_place(secrets.token_hex(16), reply.place, 1)
            else:
                self._is_unsettled = error is not None and error.refusal is Refusal.RETRY
                raise error or ProviderError(Refusal.FATAL, "the cloud gave no machine for the head")
        self._is_unsettled, self._made = False, "restarted" if reply.place == STOPPED_MACHINES else "new"
        return reply.machines[0]

    def _give_back(self) -> None:
        if self._made and self.machine:
            self._cloud.release([self.machine], discard=self._made == "new")
            self.machine = None


def _is_closing(head: Machine) -> bool:
    return head.closing_since is not None and time.time() - head.closing_since < CLOSING_SECONDS
