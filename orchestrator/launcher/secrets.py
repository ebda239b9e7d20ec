"""Where the values of `rayfleet.secrets` come from: this machine, or else the head that already has them."""

import io
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.model.deployment import Deployment
from orchestrator.model.masking import SHORTEST, hide, hide_secrets_of
from orchestrator.model.text import digest, stored_json

_LARGEST_FILE = 1_000_000
_LARGEST_VALUE = 100_000  # Linux starts no program with a variable of 128 KiB.
_EPOCHS_KEPT = 20


@dataclass(frozen=True)
class GivenSecrets:
    spec: ClusterSpec
    values: Mapping[str, str] = field(repr=False)

    @classmethod
    def read(cls, spec: ClusterSpec, env_file: str | None) -> "GivenSecrets":
        """An empty value counts as none, as that is what CI services give for a secret that they lack."""
        in_file = _read_env_file(env_file) if env_file else {}
        found = {name: in_file.get(name) or os.environ.get(name) for name in spec.settings.secrets}
        values = {name: value for name, value in found.items() if value}
        for name, value in values.items():
            if "\0" in value or len(os.fsencode(value)) > _LARGEST_VALUE:
                raise UsageError(f"the secret {name} has a NUL in it, or over {_LARGEST_VALUE:,} bytes")
        hide(values.values())
        hide_secrets_of(spec, {})
        return cls(spec, values)

    @property
    def missing(self) -> list[str]:
        return [name for name in dict.fromkeys(self.spec.settings.secrets) if name not in self.values]

    def warnings(self) -> Iterator[str]:
        for name in (each for each, value in self.values.items() if len(value.strip()) < SHORTEST):
            yield f"the secret {name} has under {SHORTEST} characters, and so is not masked"

    def require_all(self) -> None:
        if self.missing:
            raise UsageError(no_value(self.missing))

    def settled_with(self, head: Head, earlier: Deployment | None) -> "Secrets":
        is_stored = earlier is not None and bool(earlier.secrets_epoch or self.spec.settings.secrets)
        by_epoch = stored_json(head.read(head.files.secrets)) if is_stored else {}
        hide_secrets_of(earlier.spec if earlier else self.spec, by_epoch)
        epoch = earlier.secrets_epoch if earlier else ""
        had = by_epoch.get(epoch, {})
        values = {**{name: had[name] for name in self.missing if name in had}, **self.values}
        if values != had or epoch not in by_epoch:
            epoch = secrets.token_hex(8) if values else ""
        by_epoch = dict([*by_epoch.items(), *[(epoch, values)] * bool(epoch)][-_EPOCHS_KEPT:])
        changed = tuple(name for name in values if values[name] != had.get(name, values[name]))
        return Secrets(self.spec, epoch, by_epoch, changed, tuple(n for n in self.missing if n not in had))


@dataclass(frozen=True)
class Secrets:
    """As they will be on the head. An epoch is random, so no digest of a secret is stored anywhere."""

    spec: ClusterSpec
    epoch: str
    by_epoch: Mapping[str, Mapping[str, str]] = field(repr=False)
    changed: tuple[str, ...]
    missing: tuple[str, ...]

    @property
    def fields(self) -> dict[str, str]:
        """For the deployment."""
        env = self.spec.settings.env
        return {
            "secrets_epoch": self.epoch,
            "variables": digest(env, self.epoch) if env or self.epoch else "",
        }

    def require_all(self) -> None:
        if self.missing:
            raise UsageError(no_value(list(self.missing)))

    def send(self, head: Head) -> None:
        """The last deployment's stay beside them, as it holds until the new one is written."""
        if self.epoch:
            head.write(head.files.secrets, json.dumps(self.by_epoch).encode())


def no_value(names: list[str]) -> str:
    what = f"the secret {names[0]} has" if len(names) == 1 else f"the secrets {', '.join(names)} have"
    return f"{what} no value; export {'it' if len(names) == 1 else 'them'}, or give --env-file"


def _read_env_file(path: str) -> dict[str, str | None]:
    from dotenv.parser import parse_stream

    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise UsageError(f"{path} is larger than {_LARGEST_FILE:,} bytes")
        text = content.decode(json.detect_encoding(content))
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UsageError(f"{path} cannot be read: {cause}") from None
    found = {}
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.error:  # The line may hold a secret, so only its number is shown.
            blank = len(binding.original.string) - len(binding.original.string.lstrip("\n"))
            raise UsageError(f"{path}:{binding.original.line + blank}: expected NAME=VALUE; check the quotes")
        found[binding.key or ""] = binding.value
    return found
