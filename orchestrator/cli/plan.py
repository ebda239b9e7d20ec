"""What `rayfleet plan` prints."""

from collections.abc import Iterator

from orchestrator.cli.console import say
from orchestrator.config.costs import per_hour
from orchestrator.launcher.cost_words import range_of
from orchestrator.launcher.plan import Planned
from orchestrator.launcher.update import describe
from orchestrator.model.outline import Outline
from orchestrator.model.text import names
from orchestrator.providers.registry import whereabouts

_STYLES = {"+": "green", "-": "red", "~": "yellow"}


def print_plan(planned: Planned) -> None:
    spec = planned.spec
    say(f"{spec.name} ({', '.join(whereabouts(spec))})", "bold")
    if planned.outline:
        say("\nA new cluster:", "bold")
        for title, text in _facts(planned, planned.outline):
            say(f"  {title:12}{text}", indent=14)
    if planned.differences:
        say("\nFiles:" if planned.outline else "\nWhat has changed:", "bold")
    for difference in planned.differences:
        first, *lines = difference.words()
        say(f"  {first}")
        for line in lines:
            say(f"  {line}", _STYLES.get(line.lstrip()[:1], ""), wrap=False)
    if planned.changes:
        say("\n`up` would:", "bold")
        say("\n".join(f"  {line}" for block in describe(planned.changes) for line in block.splitlines()))
    else:
        say(
            "\n`up` would hand that over, and restart nothing."
            if planned.differences
            else "\n`up` would change nothing."
        )
    if planned.images:
        say("\n" + "\n".join(f"After `up`, {image.words()}" for image in planned.images))
    if lines := range_of(planned.cost):
        say("\n" + "\n".join(lines))


def _facts(planned: Planned, outline: Outline) -> Iterator[tuple[str, str]]:
    spec = planned.spec
    ports = outline.open_ports or ["none, to addresses outside"] * bool(outline.account)
    facts = {
        "account": [outline.account],
        "region": [outline.region],
        "machines": list(_machines(planned, outline)),
        "hosts": [names([host.id for host in (spec.head_host, *spec.worker_hosts) if host])],
        "identity": [outline.identity],
        "login": [outline.login, *(f"and with {_whose(key)}" for key in spec.settings.authorized_keys)],
        "open ports": ports,
        "secrets": [", ".join(spec.settings.secrets)],
        "archive": [spec.settings.archive or ""],
    }
    for title, texts in facts.items():
        for n, text in enumerate(filter(None, texts)):
            yield title * (not n), text


def _machines(planned: Planned, outline: Outline) -> Iterator[str]:
    spec = planned.spec

    def kind(name: str) -> str:
        price = planned.cost.node_types[name].price if name in planned.cost.node_types else None
        facts = ", ".join(filter(None, (outline.machine_types.get(name), per_hour(price) if price else "")))
        return name + f" ({facts})" * bool(facts)

    yield f"the head: {kind(spec.head_node_type)}"
    for name, each in spec.node_types.items():
        if most := min(each.max_workers, spec.max_workers):
            yield f"{each.min_workers} to {most} x {kind(name)}"


def _whose(key: str) -> str:
    kind, blob, *comment = key.split(None, 2)
    return f"the key of {comment[0]}" if comment else f"the {kind} key that ends in {blob[-8:]}"
