from orchestrator.cli.cost import chart
from orchestrator.model.cost_rows import Period, Spent


def period(n, **dollars):
    phases = {
        each: Spent(machine_hours=dollars.get(each, 0) / 2, total=dollars.get(each, 0))
        for each in ("starting", "working", "idle")
    }
    return Period(start=n * 3600, seconds=3600, **phases)


def test_the_chart_stacks_the_phases_and_hides_no_small_cost():
    history = [
        period(0, starting=2),
        period(1, working=6, starting=2),
        period(2, working=1, idle=3),
        period(3, idle=0.1),
    ]
    title, *rows, _, legend = (line.plain for line in chart(history, in_dollars=True))
    assert (title, legend.split()) == ("dollars an hour", ["#", "working", "-", "idle", ".", "starting"])
    assert rows == [
        "$8.00 |    ....",
        "      |    ....",
        "      |    ####",
        "      |    ####",
        "      |    ####----",
        "      |    ####----",
        "      |....####----",
        "    0 |....########----",
    ]
    assert next(each.plain for each in chart(history, in_dollars=False) if "|" in each.plain).startswith(
        "4 |"
    )
    assert list(chart([period(0)], in_dollars=True)) == []
