"""Commands for a first use: a starter file, the editor's schema and the shell's completion."""

import json
import re
import warnings

import click


class _Providers(click.Choice):  # type: ignore[type-arg]  # It is generic only in newer releases.
    """They are looked up when they are needed, so that --help is quick."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from orchestrator.providers.registry import installed

        return tuple(installed())


@click.command()
@click.argument("provider", type=_Providers())
@click.argument("file", default="cluster.yaml", type=click.Path(allow_dash=True))
def init(provider: str, file: str) -> None:
    """Write a short, commented cluster file. FILE is cluster.yaml unless given."""
    from orchestrator.config.launch_checks import workdir_trouble
    from orchestrator.providers.registry import plugin_called

    text = plugin_called(provider).starter()
    if workdir_trouble("."):
        text = re.sub(r"(?m)^  workdir: \.", "  # workdir: ./project", text)
        text = re.sub(r"(?m)^rayfleet:\n(?!(  #.*\n)*  \w)", r"# \g<0>", text)  # If that was its only key.
    if file == "-":
        click.echo(text, nl=False)
        return
    try:
        with open(file, "x") as written:
            written.write(text)
    except FileExistsError:
        raise click.UsageError(f"{file} exists already; name another file") from None
    first = "Fill in the lines marked EDIT.\n" * ("# EDIT" in text)
    click.echo(f"Wrote {file}. {first}`rayfleet up {file}` starts the cluster.")


@click.command()
def schema() -> None:
    """Print the JSON Schema of a cluster file, for editors."""
    from orchestrator.config.schema import ClusterFile

    warnings.filterwarnings("ignore", "Default value")  # An empty frozen mapping, which needs no mention.
    described = ClusterFile.model_json_schema()
    described["patternProperties"] = {"^x-": {}}
    click.echo(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **described}, indent=1))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, /, shell: str) -> None:
    """Print the shell's completion script: eval "$(rayfleet completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "rayfleet", "_RAYFLEET_COMPLETE", f"{shell}_source")


COMMANDS = (init, schema, completion)
