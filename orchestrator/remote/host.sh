# Where our files lie on a host, and whether it can serve.
# shellcheck shell=bash

# ---- Our folder ----

# Vendors' network file systems have no name that `stat` knows, so it is the local ones that are listed.
disk_kind() {
    case $(exec stat -f -c %T "$1" 2>/dev/null) in
        ext[234]* | xfs | btrfs | zfs | bcachefs | f2fs | jfs | reiserfs | tmpfs | ramfs | overlay* | aufs | ecryptfs | wslfs)
            echo local ;;
        *) echo other ;;
    esac
}

# find_folders CLUSTER NODE INSTANCE IS_HEAD STATE_DIR: creates nothing. Locks and sockets need a local disk.
# A cluster stays where it is, whatever a later release or setting would choose.
# `link` is the cluster's usual place. From there a link leads to a chosen folder, for those who lack the setting.
find_folders() {
    local other=$HOME/.rayfleet
    find_grep
    marker="RAYFLEET_NODE=$1/$2" key_tag=rayfleet:$1 homes=$HOME/.rayfleet/homes/$1
    instance=$3${RAYFLEET_CONTAINER:+-$RAYFLEET_CONTAINER} # A container's home may be mounted from the host.
    usual=/var/tmp/rayfleet-$UID asked='' chosen='' base=''
    if [[ ! $RAYFLEET_CONTAINER ]]; then
        home_disk=${home_disk:-$(disk_kind "$HOME")}
        [[ $home_disk != local ]] || other=$usual usual=$HOME/.rayfleet
        [[ ! $5 ]] || asked=${5/#\~/"$HOME"} asked=${asked%/}/rayfleet-$UID chosen=$asked
        for base in "$usual" "$other" ''; do
            cluster_dir=$base/clusters/$1
            [[ -O $base ]] && { [[ -d $cluster_dir/nodes/$2 ]] || { [[ $4 ]] && may_be_our_head; }; } && break
        done
        [[ ! $base || ! -L $cluster_dir ]] || chosen=$(readlink "$cluster_dir") chosen=${chosen%/clusters/*} base=$chosen
    fi
    base=${base:-${chosen:-$usual}} link=$usual/clusters/$1
    cluster_dir=$base/clusters/$1
    node_dir=$cluster_dir/nodes/$2
}

may_be_our_head() { [[ -e $cluster_dir/head/deployment.json ]] && { [[ $base == "$usual" ]] || is_heads_machine; }; }

# In the home, it serves all of the user's heads that share it.
runtime_dir() {
    if [[ $base == "$chosen" ]] || is_noexec "$HOME"; then echo "$base/runtime"; else echo "$HOME/.rayfleet/runtime"; fi
}

# The same arguments. Every call that may write begins with it.
init() {
    find_folders "$@"
    own_folder "$base" || return
    if [[ $base == "$usual" ]]; then
        [[ ! -L $link ]] || rm -f "$link"
    elif [[ $base == "$chosen" && -d $cluster_dir && ! $link -ef $cluster_dir ]]; then
        { own_folder "$usual" && make_dirs "${link%/*}" && rmdir "$link"/{nodes,}; ln -sfT "$cluster_dir" "$link"; } &>/dev/null
    fi
    return 0
}

# Outside the home, another user could have made it first. On some images only root may make a chosen one.
own_folder() {
    [[ $1 != "$HOME/.rayfleet" ]] || return 0
    [[ -e $1 ]] || make_dirs "$1" 2>/dev/null ||
        { [[ $1 == "$chosen" ]] && sudo -n install -d -m 700 -o "$UID" "$1"; } &>/dev/null
    [[ -L $1 || ! -O $1 ]] || return 0
    echo "$1 must be a directory of user $UID. \`rayfleet.state_dir\` can name another place for it"
    return 1
}

make_dirs() { (umask 077 && exec mkdir -p "$@"); }

where() { reply where "$cluster_dir" "$HOME"; }

remove_empty_folders() {
    rmdir "$cluster_dir/nodes" "$cluster_dir" "${homes%/*}" 2>/dev/null
    [[ -e $link || ! -L $link ]] || rm -f "$link"
}

# keep_fresh IS_HEAD FOLDER...: sweepers of temporary folders take what has not been read for days.
# The times of writing stay, as they have meanings.
keep_fresh() {
    local folders=("$node_dir" "$node_dir".*)
    [[ ! $1 ]] || folders=("$cluster_dir" "$base/runtime")
    [[ $base != "$HOME/.rayfleet" ]] || folders=()
    [[ ! -L $link ]] || folders+=("$link")
    set -- "${folders[@]}" "${@:2}"
    (($# == 0)) || find "$@" -xdev -exec touch -ach {} + 2>/dev/null
    return 0
}

# ---- The head's machine ----

# Cloned machines share an id, and one may be renamed, so either its name with its id or its boot will do.
machine_name() { read_line /etc/machine-id && echo "$HOSTNAME $line"; }

note_machine() { find_boot && write_line "$cluster_dir/head/machine" "$booted $(machine_name)"; }

# A disk that others share shows them the head's files too. The first release left no note.
is_heads_machine() {
    find_boot && read_line "$cluster_dir/head/machine"
    if [[ $line ]]; then
        [[ ${line%% *} == "$booted" || ${line#* } == "$(machine_name)" ]]
    else
        [[ $base != "$HOME/.rayfleet" || $home_disk == local ]]
    fi || [[ $(with_variable "RAYFLEET_COORDINATOR=$cluster_dir/head") ]]
}

# ---- Programs ----

STEP_PROGRAMS='base64 cat flock grep head ln mkdir mv rm setsid sleep stat tail'
RAY_PROGRAMS='awk chmod ls mktemp sort tr' # Not needed before Ray starts, so setup may install them.
FILE_PROGRAMS='base64 cat chmod dd find flock grep gzip head mkdir mv readlink rm rmdir sha256sum sleep sort stat'
FILE_PROGRAMS+=' tar touch truncate uniq wc xargs'

# find_missing PROGRAM...: sets `missing`.
find_missing() {
    local program
    missing=()
    for program; do hash "$program" 2>/dev/null || missing+=("$program"); done
    [[ -e /proc/self/stat ]] || missing+=(Linux)
    ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 402)) || missing+=('bash 4.2')
}

require() {
    find_missing "$@"
    [[ $missing ]] || return 0
    reply no-programs "${RAYFLEET_CONTAINER:+the container}" "${missing[@]}"
    return 1
}

# ---- Disks ----

# Sets `path` to the folder, or to the nearest above it that exists.
nearest() {
    path=$1
    until [[ -d ${path:=/} ]]; do path=${path%/*}; done
}

free_bytes() {
    local free all size blocks
    read -r free all size blocks < <(exec stat -f -c '%a %f %S %b' "$1" 2>/dev/null)
    ((blocks == 0)) || echo $(((UID ? free : all) * size))
}

is_noexec() {
    local key id each options
    { while read -r key id && [[ $key != mnt_id: ]]; do :; done 5<"$1" </proc/self/fdinfo/5; } 2>/dev/null
    while read -r each _ _ _ _ options _; do
        [[ $each != "$id" || ,$options, != *,noexec,* ]] || return 0
    done </proc/self/mountinfo
    return 1
}

# Replies with a folder that a step could not write, and why. Only a write shows a quota, or a lack of inodes.
find_full_disk() {
    local said folder free
    said=$(LC_ALL=C; { printf %65536s '' >"$node_dir/room"; } 2>&1) || said=${said:-it cannot be written}
    rm -f "$node_dir/room"
    if [[ $said && -d $node_dir ]]; then
        reply full "$base" "${said##*: }"
        return
    fi
    for folder in "$HOME" "${TMPDIR:-/tmp}"; do
        free=$(free_bytes "$folder")
        [[ ! $free ]] || ((free > 65536)) || { reply full "$folder" 'No space left on device'; return; }
    done
}

# Changes nothing.
# shellcheck disable=SC2086
host_facts() {
    local path now=${EPOCHREALTIME/,/.}
    [[ $now ]] || printf -v now '%(%s)T' -1
    reply clock "$now"
    find_missing $STEP_PROGRAMS && reply for-steps "${missing[@]}"
    find_missing $RAY_PROGRAMS && reply for-ray "${missing[@]}"
    find_missing $FILE_PROGRAMS && reply for-files "${missing[@]}"
    nearest "$base"
    reply folder "$base" "$(disk_kind "$path")" "$(free_bytes "$path")" "$(free_bytes "$HOME")"
    [[ ! -d $node_dir && ! -e $cluster_dir/head/deployment.json ]] || reply in-use
    [[ $base == "${asked:-$base}" ]] || reply elsewhere
    is_noexec "$path" || reply can-run
    if [[ -e $base ]]; then
        [[ -w $base && ($base == "$HOME/.rayfleet" || (-O $base && ! -L $base)) ]]
    else
        [[ -w $path ]] || { [[ $base == "$chosen" ]] && sudo -n -l install &>/dev/null; }
    fi && reply can-write
    return 0
}
