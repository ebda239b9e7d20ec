import os
import shutil
import subprocess

import pytest

from orchestrator.remote.trees import Selection, Tree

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
    assert set(Tree(str(source), Selection(excludes, filters)).entries) == copied


def test_the_digest_follows_content_names_and_modes_but_not_times(tmp_path):
    file = tmp_path / "a"
    file.write_text("one")
    seen = [Tree(str(tmp_path)).content_digest()]
    os.utime(file, (1, 1))
    assert Tree(str(tmp_path)).content_digest() == seen[0]
    for change in (
        lambda: file.write_text("two"),
        lambda: file.chmod(0o700),
        lambda: file.rename(tmp_path / "b"),
    ):
        change()
        seen.append(Tree(str(tmp_path)).content_digest())
    assert len(set(seen)) == 4
