"""The way in. It is apart from the commands, so that a Ctrl-C while they are imported is an ordinary one."""

import sys


def main() -> None:
    try:
        from orchestrator.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
