"""Folders for tests of transfers: what one holds, and random changes to it."""

import hashlib
import os
import shutil
import stat
from pathlib import Path

NAMES = [
    "a",
    "b",
    "-c",
    "d e",
    "f\ng",
    "h'\"$(i)",
    "é*?[j]",
    "k\\l",
    "\x01\x7f",
    os.fsdecode(b"\xff"),
    "m" * 150,
]
TIMES = [10**9, 10**9 + 1, 1_500_000_000]
LARGE = 1_400_000


def contents(root, times=True):
    """By name, with the folder itself."""

    def of(path):
        status = path.lstat()
        if path.is_symlink():
            return "link", os.readlink(path)
        content = hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.is_file() else "folder"
        return content, oct(stat.S_IMODE(status.st_mode)), int(status.st_mtime) * times

    return {str(path.relative_to(root)): of(path) for path in entries(root)}


def entries(root):
    below = (Path(folder, name) for folder, folders, files in os.walk(root) for name in folders + files)
    return [root, *sorted(below)]


def write(path, content, mode=0o644, time=TIMES[0]):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    os.utime(path, (time, time))
    return path


def remove(path):
    shutil.rmtree(path) if _is_folder(path) else path.unlink()


def change(root, dice):
    """One change of any kind. Read-only folders take it too."""
    paths = entries(root)
    modes = {path: path.stat().st_mode for path in paths if _is_folder(path)}
    for folder in modes:
        folder.chmod(0o755)
    path, new = dice.choice(paths[1:] or [None]), dice.choice(list(modes)) / dice.choice(NAMES)
    action = dice.choice(["make"] * 4 + ["edit"] * 3 + ["kind", "kind", "rename", "remove", "mode", "time"])
    if action == "make" or path is None:
        _make(new, dice)
    elif action == "kind":
        _make(path, dice)
    elif action == "edit":
        _edit(
            dice.choice([each for each in paths if each.is_file() and not each.is_symlink()] or [None]), dice
        )
    elif action == "rename" and not os.path.lexists(new) and path not in new.parents:
        path.rename(new)
    elif action == "remove":
        remove(path)
    elif action == "mode" and path in modes:
        modes[path] = dice.choice([0o755, 0o555, 0o700, 0o500, 0o1777])
    elif action == "mode" and not path.is_symlink():
        path.chmod(dice.choice([0o644, 0o400, 0o755, 0o666]))
    elif action == "time":
        os.utime(path, (dice.choice(TIMES),) * 2, follow_symlinks=False)
    for folder, mode in modes.items():
        if _is_folder(folder) and folder.resolve() == folder:
            folder.chmod(mode)


def _is_folder(path):
    return path.is_dir() and not path.is_symlink()


def _make(path, dice):
    if os.path.lexists(path):
        remove(path)
    kind = dice.choice("fffddlL")
    if kind == "d":
        path.mkdir()
        for name in dice.sample(NAMES, dice.randrange(3)):
            write(path / name, dice.randbytes(4))
    elif kind == "l":
        path.symlink_to(dice.choice([*NAMES, ".", "..", "/nowhere"]))
    elif kind == "L":
        write(path, dice.randbytes(LARGE) if dice.random() < 0.5 else dice.randbytes(LARGE // 2).hex())
    else:
        write(path, dice.randbytes(dice.choice([0, 4, 4, 3000])))


def _edit(path, dice):
    """It keeps the time, and mostly the size."""
    if path:
        status, data = path.stat(), path.read_bytes()
        at, length = dice.randrange(len(data) + 1), min(len(data), 6)
        kept = max(at, length) - length
        path.chmod(0o600)
        data = data[:kept] + dice.randbytes(dice.choice([length] * 3 + [9])) + data[kept + length :]
        write(path, data, stat.S_IMODE(status.st_mode), status.st_mtime)
