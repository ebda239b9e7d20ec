"""Launches, finds and releases the machines that images are made of. No coordinator sees them."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Unwritable
from orchestrator.jobs.teardown import DEADLINE_SECONDS, patient_listing
from orchestrator.launcher import bill
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head_launch import launch_journal
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.machines import BAKE, Intent, LaunchRequest, Machine, Refusal, outside_address
from orchestrator.model.text import names
from orchestrator.policy import backoff
from orchestrator.providers.contract import Client

_ADDRESS_SECONDS = 300.0
_RELEASE_TRIES = 8


def how_to_delete(what: str = "") -> str:
    return f"`rayfleet bake {bill.target.get()}{f' {what}' * bool(what)} --delete`"


class BakeMachines:
    def __init__(self, client: Client, audience: Audience, clock: Clock) -> None:
        self._client, self._audience, self._clock = client, audience, clock
        spec = client.spec
        journal = launch_journal(spec.model_copy(update={"name": f"{spec.name} bake"}))
        self._intents = Intents(journal, spec.traits.longest_lag)
        self._tokens: set[str] = set()  # Of our own launch.
        self._made: list[Machine] = []
        self._missing_at: float | None = None

    def settled(self) -> list[Machine]:
        """All that bill. It waits for those of launches that were cut short, as listings lag."""
        intents, now = self._intents, self._clock.now()
        for token, intent in list(intents.open.items()):
            intents.withdraw([token], min(now, intent.since + DEADLINE_SECONDS))
        found, lag = self._all(), self._client.spec.traits.listing_lag
        while any(self._clock.now() < (each.withdrawn_at or 0) + lag for each in intents.open.values()):
            self._clock.sleep(1)
            found = self._all()
        if intents.open:
            self._audience.warn(
                f"a bake was cut short as it launched; if a machine shows later, run {how_to_delete()}"
            )
        return [machine for machine in found if machine.phase not in ("ending", "gone")]

    def launch(self, node_type: str, needs_outside_address: bool) -> Machine:
        request = LaunchRequest(BAKE + self._intents.new_token(), node_type, 1, "for a bake")
        self._begin(request)
        while not self._made:
            intent = self._intents.open[request.token]
            self._clock.sleep(max(intent.retry_at - self._clock.now(), 0))
            reply = self._client.launch(replace(request, attempt=intent.errors))
            self._made += reply.machines
            verdict = self._intents.answer(request.token, reply, self._clock.now(), listings_work=True)
            if verdict.news:
                self._audience.say(verdict.news)
            if verdict.successor:
                self._begin(request := verdict.successor.request)
            elif verdict.refusal:
                raise LaunchError(f"no machine of type {node_type} can be launched: {verdict.refusal}")
        return self._with_address(needs_outside_address)

    def own(self) -> Machine | None:
        """Raises if it has ended. One listing without it proves nothing."""
        name, now = self._made[0].id, self._clock.now()
        machine = next((each for each in self._all() if each.id == name), None)
        if machine and machine.phase == "up":
            self._made, self._missing_at = [machine], None
            return machine
        self._missing_at = now if self._missing_at is None else self._missing_at
        if machine or now - self._missing_at > self._client.spec.traits.longest_lag:
            why = (machine and machine.fault) or "the cloud, a `down` or another bake has ended it"
            raise LaunchError(f"{name} is gone: {why}")
        return None

    def release_own(self) -> None:
        """However the bake has ended."""
        is_in_doubt = not self._made and self._tokens & self._intents.open.keys()
        self.release([m for m in self.settled() if m.token in self._tokens] if is_in_doubt else self._made)

    def release(self, machines: Sequence[Machine]) -> None:
        if not machines:
            return
        self._audience.say(f"releasing the bake's machine {names([machine.id for machine in machines])}")
        for tries in range(1, _RELEASE_TRIES + 1):
            outcomes = self._client.release(machines, "discard")
            errors = {name: each.error for name, each in outcomes.items() if each.error}
            if tries == _RELEASE_TRIES or all(
                error.refusal is not Refusal.RETRY for error in errors.values()
            ):
                break
            self._clock.sleep(backoff.exponential(1, tries, 15))
        if disks := [disk for each in machines if each.id not in errors for disk in each.lasting_disks]:
            self._audience.warn(
                f"these disks outlive their machine, and still cost money: {', '.join(disks)}"
            )
        if errors:
            lines = "".join(f"\n  {name}: {error}" for name, error in errors.items())
            raise LaunchError(
                f"a bake's machine cannot be released, and bills until {how_to_delete()}:{lines}"
            )

    def _all(self) -> list[Machine]:
        asked_at = self._clock.now()
        found = patient_listing(self._client.bake_machines, self._audience, self._clock)
        self._intents.note_listing(found, asked_at)
        return found

    def _begin(self, request: LaunchRequest) -> None:
        self._tokens.add(request.token)
        try:
            self._intents.begin(request, self._clock.now())
        except Unwritable:
            self._intents.open[request.token] = Intent(request, self._clock.now())

    def _with_address(self, is_outside: bool) -> Machine:
        deadline = self._clock.now() + _ADDRESS_SECONDS
        while self._clock.now() < deadline:
            machine = self.own()
            if machine and (outside_address(self._client.spec, machine) if is_outside else machine.ip):
                return machine
            self._clock.sleep(1)
        advice = "start the cluster, whose head then leads there, or set `provider.use_internal_ips: true`"
        raise LaunchError(f"{self._made[0].id} has no address to reach it at; {advice}")
