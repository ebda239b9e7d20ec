"""The `rayfleet` command."""

import sys

from .packages import ROOT, are_shadowed


def main() -> None:
    if are_shadowed():
        sys.path.insert(0, ROOT)  # Our child processes are given this path too.
    from orchestrator.__main__ import main

    main()


if __name__ == "__main__":
    main()
