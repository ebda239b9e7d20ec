"""`file_mounts` on their way to the head, which keeps an archive of each and sends it on to every node."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.head_copy import selection_of
from orchestrator.jobs.mounts import SMALL_ARCHIVE
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.text import counted, stored_json
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.trees import Tree

_PRUNE = """
folder=$1; shift
for path in "$folder"/*; do
    name=${path##*/}
    if [[ " $* " == *" ${name%%.*} "* ]]; then reply has "$name"; else rm -f "$path"; fi
done
"""
_PATCH = """
work=$(mktemp -d "$2.XXXXXX") || return
tar -xzpf "$1" -C "$work" && tar -xzpf "$2.changes" -C "$work" &&
    (set -o pipefail; tar -cf - --no-recursion -C "$work" --null -T "$2.names" | gzip -1 >"$work.gz") &&
    mv -f "$work.gz" "$2"
status=$?; chmod -R u+rwx "$work"; rm -rf "$work" "$work.gz" "$2.changes" "$2.names"; return $status
"""


@dataclass(frozen=True)
class Mounts:
    trees: dict[Mount, Tree]

    @classmethod
    def read(cls, spec: ClusterSpec) -> "Mounts":
        trees = {}
        for destination, source in spec.file_mounts.items():
            try:
                tree = Tree(source, selection_of(spec))
                mount = Mount(destination=destination, digest=tree.content_digest(), file_name=tree.file_name)
            except OSError as error:
                raise UsageError(f"file_mounts: {error.filename} cannot be read: {error.strerror}") from error
            trees[mount] = tree
        return cls(trees)

    def archive(self, mount: Mount, names: list[str] | None = None) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        self.trees[mount].pack(file, names)
        return file

    def send(self, head: Head, earlier: Deployment | None, say: Callable[[str], None]) -> None:
        files = head.files
        before = {mount.destination: mount for mount in (earlier.mounts if earlier else ())}
        in_use = [mount.digest for mount in (*self.trees, *before.values())]
        replies = head.script(_PRUNE, files.archive("").parent, *in_use) if in_use else []
        present = {reply[1] for reply in replies}
        for mount, tree in self.trees.items():
            if files.archive(mount.digest).name in present:
                continue
            old = before.get(mount.destination)
            is_large = bool(old and files.manifest(old.digest).name in present)
            if not (old and is_large and self._patch(head, old, mount, say)):
                say(f"sending {mount.destination} to the head")
                with self.archive(mount) as archive:
                    is_large = archive.tell() > SMALL_ARCHIVE
                    head.write(files.archive(mount.digest), archive)
            if is_large and not mount.file_name:
                head.write(files.manifest(mount.digest), json.dumps(tree.manifest).encode())

    def _patch(self, head: Head, old: Mount, new: Mount, say: Callable[[str], None]) -> bool:
        """The head makes the new archive from the old one and what has changed."""
        had = stored_json(head.read(head.files.manifest(old.digest)))
        manifest = self.trees[new].manifest
        changed = [name for name, hashed in manifest.items() if had.get(name) != hashed]
        say(f"sending {counted(len(changed), 'change')} in {new.destination} to the head")
        path = head.files.archive(new.digest)
        with self.archive(new, changed) as archive:
            head.write(path.with_name(f"{path.name}.changes"), archive)
        names = b"".join(os.fsencode(f"./{name}\0") for name in manifest)
        head.write(path.with_name(f"{path.name}.names"), names)
        try:
            head.script(_PATCH, head.files.archive(old.digest), path, silence=3600)
        except CallFailed:  # A directory has become a file, say.
            return False
        return True
