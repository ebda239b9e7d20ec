"""What the process that forks commands has done beforehand. See forked_command.py."""

import importlib
import pkgutil

from orchestrator.config.frozen import Frozen

# Not `orchestrator.cli`, which looks at its streams as it is imported.
_MODULES = (
    *("boto3", "click", "googleapiclient.discovery", "rich.live", "rich.table", "statistics"),
    *("orchestrator.launcher.up", "orchestrator.remote.ssh", "orchestrator.sdk"),
)


def _build(model):
    for each in model.__subclasses__():
        each.model_rebuild(raise_errors=False)
        _build(each)


for _name in _MODULES:
    importlib.import_module(_name)
for _name in ("aws", "gcp", "local", "sandbox"):
    pkgutil.resolve_name(f"orchestrator.providers.{_name}.plugin")
_build(Frozen)
