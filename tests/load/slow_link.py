"""Passes frames between two interfaces, each after a delay. Not every kernel has netem.

Usage, inside the lab: slow_link.py SECONDS INTERFACE INTERFACE
"""

import collections
import contextlib
import select
import socket
import sys
import time

_EVERY_PROTOCOL, _SOL_PACKET, _VNET_HEADER, _FORCED_BUFFER = 3, 263, 15, 33


def _tap(interface):
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    tap.setsockopt(_SOL_PACKET, _VNET_HEADER, 1)  # Frames stay large, and their checksums stay left out.
    tap.setsockopt(socket.SOL_SOCKET, _FORCED_BUFFER, 256 << 20)
    tap.bind((interface, _EVERY_PROTOCOL))
    return tap


def main(delay, *interfaces):
    one, other = map(_tap, interfaces)
    peer, waiting = {one: other, other: one}, collections.deque()
    print("ready", flush=True)
    while True:
        timeout = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for tap in select.select(peer, [], [], timeout)[0]:
            with contextlib.suppress(OSError):  # Its link is down.
                frame, (_, _, kind, *_) = tap.recvfrom(1 << 17)
                if kind != socket.PACKET_OUTGOING:
                    waiting.append((time.monotonic() + float(delay), peer[tap], frame))
        while waiting and waiting[0][0] <= time.monotonic():
            _, tap, frame = waiting.popleft()
            with contextlib.suppress(OSError):
                tap.send(frame)


if __name__ == "__main__":
    main(*sys.argv[1:])
