# For the steps that make a node's container. They run in the user's login shell, which knows the engine.
# shellcheck shell=bash

has_image() { "$1" image inspect "$2" >/dev/null 2>&1; }

container_label() { "$engine" container inspect --format "{{index .Config.Labels \"rayfleet.$1\"}}" "$name" 2>/dev/null; }

discard_container() {
    local tries=0
    "$engine" stop --time 1 "$1" >/dev/null 2>&1
    "$engine" rm --force "$1" >/dev/null 2>&1
    while "$engine" container inspect "$1" >/dev/null 2>&1; do # With --rm, the engine removes it in its own time.
        ((++tries < 120)) || { echo "the old container $1 cannot be removed"; return 1; }
        sleep 0.5
    done
}

# ensure_container ENGINE NAME IMAGE [--detect-shm-size] [--detect-gpus] [--bind SOURCE TARGET]... -- OPTIONS...
# A running container is kept only if its image, its options and the very files behind its mounts are the same.
ensure_container() {
    local name=$2 image=$3 file=${RAYFLEET_STEP%/steps/*}/container engine home wanted owner old id
    local detect='' inodes='' binds=() detected=()
    engine=$(type -P "$1") || { echo "$1 is not installed; install it in \`initialization_commands\`"; return 127; }
    has_image "$engine" "$image" || "$engine" pull "$image" || return
    home=$("$engine" image inspect --format '{{range .Config.Env}}{{println .}}{{end}}' "$image" | sed -n 's/^HOME=//p')
    shift 3
    while [[ $1 != -- ]]; do
        if [[ $1 == --bind ]]; then
            inodes+=" $(stat -c '%i %W' "$2")" || return # Or the engine would make it, as root.
            binds+=(-v "$2:${3/#\~/"${home:-/root}"}")
            shift 2
        else
            detect+=" $1"
        fi
        shift
    done
    shift
    wanted=$({ "$engine" image inspect --format '{{.Id}}' "$image"; echo "$detect $inodes ${binds[*]} $*"; } | cksum)
    owner=$(container_label node)
    if [[ $owner == */* && $owner != "$RAYFLEET_NODE" ]]; then
        echo "the container $name belongs to $owner (cluster/node); choose another \`container_name\`"
        return 1
    fi
    id=$("$engine" container inspect --format '{{if .State.Running}}{{.Id}}{{end}}' "$name" 2>/dev/null)
    if [[ ! $id || $(container_label wanted) != "$wanted" ]]; then
        # shellcheck disable=SC1090
        old=$(source "$file" 2>/dev/null && echo "${container:-}")
        discard_container "$name" && discard_container "${old:-$name}" && detect_options "$@" || return
        # The engine's own processes must not count as this step's, or as Ray's.
        id=$(env -u RAYFLEET_NODE -u RAYFLEET_RUN -u RAYFLEET_STEP "$engine" run --rm --name "$name" -d -it \
            --label "rayfleet.node=$RAYFLEET_NODE" --label "rayfleet.wanted=$wanted" "${binds[@]}" \
            -e LC_ALL=C.UTF-8 -e LANG=C.UTF-8 "$@" "${detected[@]}" --net=host "$image" bash) || return
    fi
    engine_access >"$file.partial" &&
        printf 'engine=%q container=%q\n' "$engine" "${id##*$'\n'}" >>"$file.partial" && mv -f "$file.partial" "$file"
}

# As Ray does: a third of the free memory for the object store, and NVIDIA's runtime where there is a GPU.
detect_options() {
    if [[ $detect == *shm* && ! $* =~ --shm-size|--ipc[=\ ]host ]]; then
        detected+=("$(awk '/^MemAvailable/ { size = $2 * 1024 * 0.33
            printf "--shm-size=%.0fb", (size < 2e11 ? size : 2e11) }' /proc/meminfo)")
    fi
    if [[ $detect == *gpus* && $* != *--runtime* ]] &&
        "$engine" info --format '{{.Runtimes}}' 2>/dev/null | grep -q nvidia && nvidia-smi >/dev/null 2>&1; then
        detected+=(--runtime=nvidia)
    fi
}
