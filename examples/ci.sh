#!/usr/bin/env bash
# Runs one job on a cluster of its own, and exits with the job's status: ci.sh CLUSTER_FILE COMMAND...
# The cluster goes down however this ends. If the runner itself is killed, --stop and autostop see to that.
set -euo pipefail
file=${1:?give a cluster file, and a command}
shift

export RAYFLEET_USER=${RAYFLEET_USER:-ci}
name=ci-${CI_JOB_ID:-${GITHUB_RUN_ID:-$(date +%s)}}-$RANDOM # Runs side by side must not share one.
cluster=("$file" --cluster-name "$name" --set rayfleet.autostop_minutes=15)

# Bash runs no trap while it waits for a command in the foreground.
run() {
    "$@" &
    wait $!
}

finish() {
    local status=$?
    trap '' INT TERM HUP
    jobs -pr | xargs -r kill || true
    wait
    # If the archive cannot be written, the results are given up, and the machines do not stay for them.
    rayfleet down "${cluster[@]}" --yes --terminate ||
        rayfleet down "${cluster[@]}" --yes --terminate --no-archive ||
        status=$((status ? status : 1))
    rayfleet history "${cluster[@]}" --html rayfleet-history.html || true
    exit "$status"
}
trap finish EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

run rayfleet up "${cluster[@]}" --yes
run rayfleet job submit "${cluster[@]}" --stop -- "$@"
