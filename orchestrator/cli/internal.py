"""`rayfleet internal ROLE [FOLDER [MORE]]`: what the launcher runs on the head. It is not for users."""

import sys
from pathlib import Path

from orchestrator.model.head_files import HeadFiles


def main() -> None:
    role, files = sys.argv[2], HeadFiles(Path(*sys.argv[3:4]))
    if role == "build":
        from orchestrator.launcher.runtime.build import build_id, has_libraries

        if has_libraries(sys.argv[4:]):  # It may be installed without the extra that a provider needs.
            print(f"\n@rf\tbuild\t{build_id()}\t{sys.executable}")
    elif role == "receive":
        from orchestrator.content.receive import receive

        sys.exit(receive(files))
    elif role == "listing":
        from orchestrator.content.listing import print_listings

        print_listings(files, sys.argv[4])
    elif role == "archive":
        from orchestrator.jobs import archive

        sys.exit(archive.main(files, sys.argv[4]))
    elif role == "relay":
        from orchestrator.coordinator.relay import relay

        relay(files.socket)
    else:
        from orchestrator.coordinator import daemon

        sys.exit({"supervise": daemon.supervise, "coordinate": daemon.coordinate}[role](files))
