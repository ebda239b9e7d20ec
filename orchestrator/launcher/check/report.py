"""All that `check` finds: in the file, at the provider, and on listed hosts."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from orchestrator.config.diagnostics import Severity
from orchestrator.config.reader import Reading
from orchestrator.launcher.check.hosts import check_hosts, check_this_machine
from orchestrator.launcher.check.key import check_key
from orchestrator.launcher.cost_words import range_of
from orchestrator.launcher.prices import PriceLookup
from orchestrator.launcher.secrets import GivenSecrets, no_value
from orchestrator.model.checks import Check, Result
from orchestrator.model.machines import ProviderError, oldest_head
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect

WORST_FIRST: tuple[Result, ...] = ("failed", "unknown", "warning", "ok")


@dataclass(frozen=True)
class Report:
    cluster: str
    checks: tuple[Check, ...]

    @property
    def result(self) -> Result:
        return min((each.result for each in self.checks), key=WORST_FIRST.index)

    def as_json(self) -> dict[str, Any]:
        return {"cluster": self.cluster, "result": self.result, "checks": list(map(asdict, self.checks))}


def check(reading: Reading, env_file: str | None = None) -> Report:
    return Report(
        reading.spec.name,
        (
            *_in_file(reading),
            *_secrets(reading, env_file),
            *check_key(reading.spec),
            *_at_provider(reading),
            *_cap(reading),
        ),
    )


def _in_file(reading: Reading) -> Iterator[Check]:
    found = [each for each in reading.diagnostics if each.severity is not Severity.NOTE]
    for each in found:
        result: Result = "failed" if each.severity is Severity.BLOCKER else "warning"
        yield Check("file", "", result, str(replace(each, fix="")), each.fix)
    if not found:
        spec = reading.spec
        yield Check("file", "", "ok", f"valid: {spec.provider.type}, with max_workers {spec.max_workers}")


def _secrets(reading: Reading, env_file: str | None) -> Iterator[Check]:
    given = GivenSecrets.read(reading.spec, env_file)
    if given.missing:
        yield Check("secret", "", "warning", no_value(given.missing), "only a running cluster can do without")
    elif given.values:
        yield Check("secret", "", "ok", f"there is a value for {', '.join(given.values)}")


def _at_provider(reading: Reading) -> list[Check]:
    spec = reading.spec
    try:
        client = connect(spec)
        return [*client.check(), *_on_hosts(client)]
    except ProviderError as error:
        if any(each.severity is Severity.BLOCKER for each in reading.diagnostics):
            return [Check("provider", "", "unknown", f"not checked: {error}", "mend the file first")]
        fix = "mend that, and run `rayfleet check` again: nothing else could be checked"
        return [Check("provider", "", "failed", str(error), fix)]


def _cap(reading: Reading) -> Iterator[Check]:
    """Only a cap makes a launch depend on prices. The file's own are held against it as it is read."""
    spec = reading.spec
    if spec.traits.bills and spec.settings.max_hourly_cost is not None:
        prices = PriceLookup(spec)
        if trouble := prices.trouble_with_cap():
            yield Check("cost", "", "failed", *trouble)
        else:
            yield Check("cost", "", "ok", range_of(prices.estimate())[0].removeprefix("cost: "))


def _on_hosts(client: Client) -> list[Check]:
    """Those that exist before any launch. Where nothing is bought, `resolve` only looks up their names."""
    spec = client.spec
    if spec.traits.shares_our_machine:
        return [check_this_machine(spec)]
    if spec.traits.bills or not spec.traits.fixed_hosts:
        return []
    spec, head = client.resolve(), oldest_head(client.machines())
    return check_hosts(spec, head) if head else []
