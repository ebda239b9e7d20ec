# Makes a node's disk fit for an image, and gives a node that has booted from that image its record.
# The folder `baked` holds the image's nonce, and under their numbers the PATHs that a new machine would lose.
# shellcheck shell=bash disable=SC2154

as_root() { if ((EUID)); then sudo -n "$@"; else "$@"; fi; }

# A container's setup may have left root's files there.
move_whole() { as_root mv "$1" "$2" 2>/dev/null || mv "$1" "$2"; }

# An image has the blocks of deleted files too.
overwrite_below() { find "$@" -type f -exec shred -f -n 1 {} + 2>/dev/null || true; }

# seal_record NONCE PATH...: the record goes, with the variables and all output.
seal_record() {
    local note=$cluster_dir/baked number=0 path each
    read_line "$note/nonce"
    [[ $line == "$1" ]] || { rm -rf "$note" && make_dirs "$note" && write_line "$note/nonce" "$1"; } || return
    for each in "${@:2}"; do
        full_path "$each"
        ((++number))
        [[ ! -e $path ]] || move_whole "$path" "$note/$number" || return
    done
    overwrite_below "$node_dir" "$HOME/.ray/auth_token"
    rm -rf "$node_dir" "$homes" "$HOME/.ray/auth_token"
}

# seed_record NONCE DIGEST MOUNTS KEYS PATH...: only once, so a copy of this node's disk has nothing to seed from.
seed_record() {
    local note=$cluster_dir/baked number=0 path each
    [[ ! -e $node_dir/record ]] || return 0
    read_line "$note/nonce"
    [[ $line == "$1" ]] || { reply unbaked "its disk lacks the image's mark"; return; }
    for each in "${@:5}"; do
        full_path "$each"
        ((++number))
        [[ ! -e $note/$number ]] || { [[ ! -e $path ]] && mkdir -p "${path%/*}" && move_whole "$note/$number" "$path"; } ||
            { reply unbaked "$path cannot be put back"; return; }
    done
    make_dirs "$node_dir/steps" || return
    for each in $4; do echo '0 baked' >"$node_dir/steps/$each.status" || return; done
    [[ ! $3 ]] || echo "0 $3" >"$node_dir/steps/mounts.status" || return
    find_identity && write_line "$node_dir/record" "$me $2" && rm -rf "$note" && reply baked
}

container_variables() {
    local listed
    find_running && listed=$("$engine" container inspect --format '{{json .Config.Env}}' "$id") &&
        reply variables "$(encode <<<"$listed")"
}

# Replies with each mount point that a boot would not bring back.
passing_mounts() {
    local place
    while read -r _ place _; do
        [[ $place =~ ^/(proc|sys|dev|run|snap|var/lib/(docker|containers|containerd))(/|$) ]] ||
            grep -qswF -- "$place" /etc/fstab || reply mount "$place"
    done </proc/mounts
}

# Without them, and with nothing that makes new ones, sshd would not start.
makes_host_keys() {
    command -v google_guest_agent || { command -v cloud-init && [[ ! -e /etc/cloud/cloud-init.disabled ]]; }
} >/dev/null

# scrub_machine AUTHORIZED-KEYS: replies with what has to stay. No login works after this.
scrub_machine() {
    local keys=$HOME/.ssh/authorized_keys
    if ! as_root true 2>/dev/null; then
        reply stays "its host keys, machine id and cloud-init's state, as \`sudo -n\` is not allowed there"
    else
        if command -v cloud-init >/dev/null; then
            as_root timeout 300 cloud-init status --wait >/dev/null # It would write them again.
            as_root cloud-init clean --logs || return
        fi
        [[ ! -s /etc/machine-id ]] || as_root truncate -s 0 /etc/machine-id || return
        [[ -L /var/lib/dbus/machine-id ]] || as_root rm -f /var/lib/dbus/machine-id || return
        as_root rm -f /etc/google_instance_id /var/lib/systemd/random-seed || return
        [[ $HOME == /root ]] || as_root rm -f /root/.ssh/authorized_keys || return
        if makes_host_keys; then
            as_root shred -f -n 1 /etc/ssh/ssh_host_*_key 2>/dev/null
            as_root rm -f /etc/ssh/ssh_host_* || return
        else
            reply stays "its host keys, as it has no cloud-init or guest agent to make new ones"
        fi
    fi
    [[ ! -e $keys ]] || printf %s "$1" >"$keys" || return
    rm -f "$node_dir".* && sync
}
