import textwrap

import pytest
import yaml

from orchestrator.config.diagnostics import ConfigError, Severity
from orchestrator.config.frozen import FrozenDict
from orchestrator.config.reader import read_bytes
from orchestrator.providers.gcp.tpu.slice_types import SliceType, slice_configs
from orchestrator.providers.registry import plugin_called

LOCAL = {"type": "local", "head_ip": "10.0.0.1", "worker_ips": ["10.0.0.2", "10.0.0.3", "10.0.0.4"]}
AWS = {"type": "aws", "region": "us-west-2"}


def read(text=None, **keys):
    if text is None:
        text = yaml.safe_dump({"cluster_name": "c", "provider": LOCAL, **keys}, sort_keys=False)
    return read_bytes(
        text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode(), "c.yaml", plugin_called
    )


def with_layouts(spec):
    """Of its TPU types, as `up` would find them."""
    slices = slice_configs(spec).items()
    layouts = {name: SliceType.of(config).layout(spec.node_types[name]) for name, config in slices}
    types = {n: t.model_copy(update={"layout": layouts.get(n, t.layout)}) for n, t in spec.node_types.items()}
    return spec.model_copy(update={"node_types": FrozenDict(types)})


def errors(text=None, **keys):
    with pytest.raises(ConfigError) as raised:
        read(text, **keys)
    return [each for each in raised.value.diagnostics if each.severity is Severity.ERROR]


def said(reading, severity=None):
    return "\n".join(str(each) for each in reading.diagnostics if severity in (None, each.severity))


def limits(spec):
    return spec.max_workers, {
        name: (each.min_workers, each.max_workers) for name, each in spec.node_types.items()
    }
