#!/bin/bash
# The lab's first process: a bridge with no route out, and a scratch disk that goes when it does.
# Usage: network.sh PATH...   Each PATH is kept, read-only, for the hosts to mount.
set -euo pipefail
mount -t tmpfs -o mode=755 lab /run
mkdir -p /run/sshd /run/lab/kept
number=0
for path; do
    mkdir "/run/lab/kept/$number"
    mount --bind -o ro "$path" "/run/lab/kept/$number"
    number=$((number + 1))
done
ip link set lo up
ip link add lab address 02:00:00:00:00:01 type bridge # Else its address changes as hosts come and go.
ip address add 10.77.0.1/16 dev lab
ip address add 10.78.255.254/16 dev lab # The emulated clouds' "public" addresses,
ip address add 172.31.255.254/16 dev lab # and their private ones.
ip link set lab up
echo 1 >/proc/sys/net/ipv4/ip_forward # Between those three only: there is no other route.
echo ready
read -r _ || true # The test holds standard input, so the lab ends with it.
