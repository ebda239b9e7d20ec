"""Commands for a first use: a starter file, the editor's schema and the shell's completion."""

import json
import warnings
from importlib import resources

import click


@click.command()
@click.argument("provider", type=click.Choice(["sandbox", "local", "aws", "gcp"]))
@click.argument("file", default="cluster.yaml", type=click.Path(allow_dash=True))
def init(provider: str, file: str) -> None:
    """Write a short, commented cluster file. FILE is cluster.yaml unless given."""
    text = resources.files(__package__).joinpath(f"starters/{provider}.yaml").read_text()
    if file == "-":
        click.echo(text, nl=False)
        return
    try:
        with open(file, "x") as written:
            written.write(text)
    except FileExistsError:
        raise click.UsageError(f"{file} exists already; name another file") from None
    first = "" if provider == "sandbox" else "Fill in the lines marked EDIT.\n"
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
