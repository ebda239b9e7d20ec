"""Runs in Ray's Python, by its text alone, and calls the user's class. It imports nothing of rayfleet's.

Each request and each reply is one line of JSON. It must run on every Python that a supported Ray does.
"""

from __future__ import annotations

import fcntl
import importlib
import json
import os
import signal
import sys
import tempfile
import traceback
from typing import Any

_BATCH = 5  # Ray never asks for more in one call.
_TAIL_BYTES = 600


class Refused(Exception):
    """The class cannot be used as it is."""


class Stale(Exception):
    """Its module has been installed again since it was loaded."""


class Calls:
    def __init__(self) -> None:
        self._class: Any = None
        self._instance: Any = None
        self._settings: object = None
        self._source = ("", 0.0)

    def load(self, path: str) -> None:
        if self._class is not None:
            if self._source != _stamp(self._source[0]):
                raise Stale
            return
        module, _, name = path.rpartition(".")
        try:
            found = getattr(importlib.import_module(module), name)
        except Exception as error:
            raise Refused(f"{sys.executable} cannot load {path} ({_words(error)})") from error
        self._class, self._source = found, _stamp(getattr(sys.modules[module], "__file__", None) or "")

    def inspect(self) -> dict[str, Any]:
        """By where each method is defined, as a class need not have Ray's as its base."""
        bases = [each.__name__ for each in self._class.__mro__]
        runner = next((each for each in self._class.__mro__ if "get_command_runner" in vars(each)), None)
        is_rays = runner is None or runner.__module__ == "ray.autoscaler.node_provider"
        needed = ("non_terminated_nodes", "node_tags", "internal_ip", "external_ip", "set_node_tags")
        return {
            "python": sys.executable,
            "has_runner": not is_rays,
            "is_batching": "BatchingNodeProvider" in bases,
            "lacks": [name for name in needed if not hasattr(self._class, name)],
        }

    def bootstrap(self, config: Any) -> dict[str, Any]:
        warning = ""
        try:
            config = getattr(self._class, "fillout_available_node_types_resources", _same)(config)
        except Exception as error:  # noqa: BLE001 - Ray only warns too
            warning = _words(error)
        return {"config": getattr(self._class, "bootstrap_config", _same)(config), "warning": warning}

    def connect(self, provider: Any, cluster: str) -> None:
        if self._settings != [provider, cluster]:
            self._instance = self._class(json.loads(json.dumps(provider)), cluster)
            self._settings = [provider, cluster]

    def for_head(self, config: Any) -> Any:
        return getattr(self._instance, "prepare_for_head_node", _same)(config)

    def nodes(self) -> list[dict[str, Any]]:
        found, failures = [], {}
        for node_id in self._instance.non_terminated_nodes({}):
            try:
                tags = {key: str(value) for key, value in self._instance.node_tags(node_id).items()}
            except Exception as error:  # noqa: BLE001 - one that has just gone may raise anything
                failures[node_id] = error
                continue
            addresses = {name: self._address(name, node_id) for name in ("internal_ip", "external_ip")}
            found.append({"id": node_id, "tags": tags, **addresses})
        for node_id in self._instance.non_terminated_nodes({}) if failures else ():
            if node_id in failures:
                raise failures[node_id]
        return found

    def _address(self, method: str, node_id: str) -> str:
        try:
            return str(getattr(self._instance, method)(node_id) or "")
        except Exception:  # noqa: BLE001 - a machine that is starting may have none
            return ""

    def create(self, config: Any, tags: Any, count: int, resources: Any, labels: Any) -> None:
        with_more = getattr(self._instance, "create_node_with_resources_and_labels", None)
        for start in range(0, count, _BATCH):
            given = json.loads(json.dumps([config, tags, min(count - start, _BATCH)]))
            if with_more and tags["ray-node-type"] != "head":
                with_more(*given, resources, labels)
            else:
                self._instance.create_node(*given)

    def tag(self, node_id: str, tags: Any) -> None:
        own_ids = {str(each): each for each in self._instance.non_terminated_nodes({})}
        self._instance.set_node_tags(own_ids.get(node_id, node_id), tags)

    def terminate(self, wanted: dict[str, str], key: str) -> dict[str, str]:
        """Only those whose tag `key` still has the given value, as an id may be used again."""
        due = self._still(wanted, key)
        try:
            if due:
                self._instance.terminate_nodes(due)
            return {}
        except Exception:  # noqa: BLE001 - one's refusal must hold up no other, so each is now tried alone
            errors = {}
        for node_id in self._still(wanted, key):
            try:
                self._instance.terminate_node(node_id)
            except Exception as error:  # noqa: BLE001 - it is reported
                errors[str(node_id)] = _words(error)
        return errors

    def _still(self, wanted: dict[str, str], key: str) -> list[Any]:
        """Their ids as the class gives them, which need not be text."""
        return [e["id"] for e in self.nodes() if wanted.get(str(e["id"])) == e["tags"].get(key, "")]

    def clean_up(self) -> None:
        getattr(self._instance, "cleanup_cluster_resources", lambda: None)()


def _same(config: Any) -> Any:
    return config


def _stamp(path: str) -> tuple[str, float]:
    return path, os.path.getmtime(path) if os.path.exists(path) else 0.0


def _words(error: BaseException) -> str:
    if hasattr(error, "category") and hasattr(error, "description"):
        return f"{error.category}: {error.description}"
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def _answer(calls: Calls, request: Any) -> dict[str, Any]:
    try:
        calls.load(request["class"])
        if "provider" in request:
            calls.connect(request["provider"], request["cluster"])
        return {"ok": True, "result": getattr(calls, request["call"])(*request["arguments"])}
    except (Refused, Stale) as error:
        return {"ok": False, "kind": type(error).__name__, "error": str(error)}
    except (Exception, SystemExit) as error:  # noqa: BLE001 - Ray's `cli_logger.abort` exits
        is_refusal = "NodeLaunchException" in (each.__name__ for each in type(error).__mro__)
        return {"ok": False, "kind": "NoMachine" if is_refusal else "Raised", "error": _words(error)}


def main(lock_path: str, limit: str) -> None:
    sys.path.append(sys.path.pop(0))  # The current folder comes last.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lock_path, calls = os.path.expanduser(lock_path), Calls()
    os.makedirs(os.path.dirname(lock_path), mode=0o700, exist_ok=True)
    with open(lock_path, "a") as lock, tempfile.TemporaryFile("a+b", buffering=0) as printed:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        for line in requests:
            printed.truncate(0)
            fcntl.flock(lock, fcntl.LOCK_EX)  # An earlier child may outlive its parent, to end its call.
            signal.alarm(int(limit))
            reply = _answer(calls, json.loads(line))
            signal.alarm(0)
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not reply["ok"]:
                sys.stdout.flush()
                printed.seek(max(printed.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                reply["printed"] = printed.read().decode(errors="replace")
            print("\n" + json.dumps(reply, default=str), file=replies, flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        os._exit(0)  # The class may have started threads.
