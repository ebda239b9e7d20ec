"""The command line of scripts/loadtest."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import click

from tests.lab.hosts import why_unavailable
from tests.lab.release import RELEASE
from tests.load import charts, table
from tests.load.chaos import Chaos
from tests.load.launch import launch, tasks_from_zero
from tests.load.scenario import FAULTS, UP_COMMANDS, Scenario
from tests.load.stage import Stage

_AMOUNT = click.FloatRange(0)


def _amount(name, words):
    return click.option(
        f"--{name}", type=_AMOUNT, default=getattr(Scenario, name.replace("-", "_")), help=words
    )


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--provider", type=click.Choice(["aws", "gcp", "local"]), default="aws")
@click.option("--nodes", type=click.IntRange(1, 500), default=Scenario.nodes, help="Worker nodes.")
@click.option(
    "--launcher",
    "launchers",
    type=click.Choice(list(UP_COMMANDS)),
    multiple=True,
    default=["rayfleet"],
    help=f"Repeat it to compare. The release is {RELEASE}, and v1 is Ray's older autoscaler.",
)
@click.option("--processes", "counts", type=click.IntRange(1), multiple=True, help="Repeat it for a sweep.")
@click.option("--runs", type=click.IntRange(1), default=1, help="Of each. The table has the median run.")
@_amount("boot", "Seconds from a launch to sshd. Private hosts are up already.")
@_amount("setup", "Seconds that the setup command takes.")
@_amount("latency", "Seconds that each API call takes.")
@_amount("operation", "Seconds that a Compute Engine operation takes.")
@_amount("delay-ms", "What each round trip to or from the head takes.")
@_amount("mount-mb", "The size of the file mount, which does not compress.")
@_amount("limit", "Seconds after which a launch is cut short.")
@click.option("--fault", "faults", type=click.Choice(list(FAULTS)), multiple=True, help="Of the cloud's API.")
@click.option("--real-raylets", is_flag=True, help="No stand-ins. A handful of nodes is comfortable.")
@click.option("--bare-start", is_flag=True, help="Worker nodes' start command only notes the time.")
@click.option("--bare-head", is_flag=True, help="The head has no rayfleet, so `up` installs it.")
@click.option("--empty-account", is_flag=True, help="The first-run set-up of the account is timed too.")
@click.option(
    "--favour-head", is_flag=True, help="CPU priority for the head and the cloud. Starves all else."
)
@click.option("--rest", type=_AMOUNT, default=0, help="Seconds to measure the head for once all are ready.")
@click.option("--task", is_flag=True, help="Time a task from zero nodes, on real Ray, instead.")
@click.option("--chaos", is_flag=True, help="Soak under faults instead, and judge what is left.")
@click.option("--minutes", type=_AMOUNT, default=10, help="Of chaos.")
@click.option("--seed", default=0, help="Of chaos.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="For JSON, pictures and logs.")
def main(launchers, counts, runs, rest, task, chaos, minutes, seed, out, **options):
    """Launch many nodes at once in the lab. Exits with 1 if a run is cut short or a promise is broken."""
    if (task or chaos) and options["provider"] == "local":
        raise click.UsageError("--task and --chaos need a cloud")
    if chaos and (task or options["real_raylets"] or not {*launchers} <= {"rayfleet", "rayfleet-eager"}):
        raise click.UsageError("--chaos is for rayfleet alone, on stand-in raylets")
    if (task or chaos) and options["bare_start"]:
        raise click.UsageError("--task and --chaos need raylets, which --bare-start leaves out")
    if "rayfleet-baked" in launchers and not task:
        raise click.UsageError("rayfleet-baked is for --task")
    if reason := why_unavailable():
        raise click.ClickException(reason)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    options |= {"real_raylets": True, "nodes": 1} if task else {}

    def run(scenario):
        name = scenario.launcher + f"-{scenario.processes}" * bool(scenario.processes)
        click.echo(f"running {name} ...", err=True)
        with Stage(scenario) as stage:
            try:
                if chaos:
                    return Chaos(stage, seed).run(minutes * 60)
                return tasks_from_zero(stage) if task else launch(stage, rest=rest)
            finally:
                if out:
                    _keep_logs(stage, out / f"{name}.log")

    scenarios = [Scenario(name, **options) for name in launchers]
    scenarios = [
        replace(each, processes=count)
        for each in scenarios
        for count in (counts if counts and not each.is_stock else [None])
    ]
    rounds = [list(map(run, scenarios)) for _ in range(runs)]  # In turns, as the machine's speed drifts.
    results = list(map(table.median_run, zip(*rounds, strict=True)))
    table.show(results)
    if out:
        _save(results, out)
    every = (result for each in rounds for result in each)
    sys.exit(
        any(not r["is_complete"] or r["unprepared"] or r.get("chaos", {}).get("findings") for r in every)
    )


def _keep_logs(stage, path):
    logs = stage.head.home.glob(".rayfleet/clusters/*/head/coordinator.log") if stage.head else ()
    texts = [log.read_text() for log in logs] or [stage.last_log]
    path.write_text("\n".join([stage.user.laptop.read("up.log"), *texts]))


def _save(results, out):
    (out / "results.json").write_text(json.dumps(results, indent=1))
    (out / "timeline.svg").write_text(charts.timeline(results))
    swept = [each for each in results if each["scenario"]["processes"] and each["start_seconds"]]
    if len(swept) > 1:
        (out / "sweep.svg").write_text(charts.sweep(swept))


main(prog_name="scripts/loadtest")
