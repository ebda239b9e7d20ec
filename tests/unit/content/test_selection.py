import os
import random
import shutil
import subprocess

import pytest

from orchestrator.content.scan import Source, take_snapshot
from orchestrator.content.selection import Selection
from orchestrator.launcher.mounts import passing_store
from tests.trees import write

FILES = [
    *("a.py", "a.pyc", "build", "b[1].txt", ".git/config", "docs/build/x.html", "docs/a.py", "docs/keep.log"),
    *(
        "src/.git/HEAD",
        "src/data/big.bin",
        "src/deep/data/x.bin",
        "src/deep/top.txt",
        "src/top.txt",
        "src/z.log",
    ),
]
IGNORES = {".gitignore": "# comment\n*.log\n!keep.log\n\n", "src/.gitignore": "/top.txt\r\ndata/\r\n"}


def chosen(root, selection, kinds="dfl"):
    with passing_store() as store:
        snapshot = take_snapshot(store, Source(str(root), selection))
        return {name[2:] for name, entry in snapshot.walk() if entry.kind in kinds and name != "."}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    for name, text in (dict.fromkeys(FILES, "") | IGNORES).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.skipif(not shutil.which("rsync") and os.environ.get("CI") != "true", reason="needs rsync")
@pytest.mark.parametrize("filters", [[], [".gitignore"]])
@pytest.mark.parametrize(
    "excludes",
    [
        *(
            ["*.pyc"],
            ["/a.py"],
            ["build/"],
            ["build"],
            ["**/.git", "**/.git/**"],
            ["src/*/x.bin"],
            ["src/**.bin"],
        ),
        *(["data/*.bin"], ["/src/***"], ["a.py?"], ["[ab]*"], ["[!a-c]*.txt"], ["b\\[1].txt"], ["**/a.py"]),
        *(["+ a.py", "*.py*", "+ keep.log"], ["src/**/top.txt"], ["[[:alpha:]].py"], ["deep/**"]),
    ],
    ids=str,
)
def test_the_same_files_are_chosen_as_by_rsync(source, tmp_path, excludes, filters):
    options = [f"--exclude={text}" for text in excludes] + [
        f"--filter=dir-merge,- {name}" for name in filters
    ]
    subprocess.run(["rsync", "-a", *options, f"{source}/", tmp_path], check=True)
    copied = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert chosen(source, Selection(excludes, filters)) == copied


LINES = [
    *(
        "*.log",
        "!keep.log",
        "build",
        "build/",
        "/build",
        "!build/",
        "!docs/build/",
        "docs/*",
        "!docs/a.py",
        "*",
        "!*/",
    ),
    *(
        "!*.py",
        "src/data",
        "**/data/*.bin",
        "src/**",
        "!src/deep",
        "**/top.txt",
        "/top.txt",
        "data/",
        "!x.bin",
    ),
    *(
        "b\\[1].txt",
        "a.py[c]",
        "a.py  ",
        "# a.py",
        "!",
        "deep/**/x.bin",
        "a.pyc\r",
        "\\",
        "*/top.txt",
        "!data",
    ),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RAYFLEET_TEST_SEEDS", "40"))))
def test_a_workdir_has_the_files_that_git_does_not_ignore(tmp_path, seed):
    dice = random.Random(seed)
    for name in (each for each in FILES if ".git/" not in each):
        write(tmp_path / name, "")
    subprocess.run(["git", "init", "-q", "--template=", tmp_path], check=True)
    for name in (".gitignore", "src/.gitignore", "src/deep/.gitignore", ".git/info/exclude"):
        write(tmp_path / name, "\n".join(dice.sample(LINES, dice.randrange(5))))
    git = ["git", "-c", "core.excludesFile=/dev/null", "ls-files", "-z", "--others", "--exclude-standard"]
    for root in (tmp_path, tmp_path / "src"):
        listed = set(subprocess.check_output(git, cwd=root, text=True).split("\0")[:-1])
        if root == tmp_path or subprocess.run(["git", "check-ignore", "-q", "src"], cwd=tmp_path).returncode:
            assert chosen(root, Selection(follows_git=True), "f") == listed


def test_a_workdir_that_its_repository_ignores_is_not_empty_and_a_gitignore_may_be_saved_by_windows(tmp_path):
    write(tmp_path / ".git/HEAD", "")
    write(tmp_path / ".gitignore", "*\n")
    for name, text in {"a.py": "", "a.log": "", ".git": "gitdir: x", ".gitignore": "\ufeff*.log\r\n"}.items():
        write(tmp_path / "project/inner" / name, text)
    assert chosen(tmp_path / "project", Selection(follows_git=True), "f") == {
        "inner/a.py",
        "inner/.gitignore",
    }
