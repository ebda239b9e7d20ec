# The node's end of a transfer. It runs requests one by one, in the folder that it has entered.
# Names start with "./", and lists are ended by NULs and sorted by bytes.
# shellcheck shell=bash disable=SC2154

# ---- The exchange ----

# serve_requests TOKEN [quietly]: the token keeps data that a request has left unread from being run.
serve_requests() {
    local length request
    export LC_ALL=C
    set -o pipefail
    exec 2>&1 # Over SSH, an error could otherwise come after the reply that ends its request.
    # shellcheck disable=SC2086
    require $FILE_PROGRAMS || return
    [[ $2 ]] || begin_showing_life
    while read -r length && [[ $length == "$1"* ]] && read -rN "${length#"$1"}" request; do
        printf -v request %b "$request" && eval "$request" || break
        reply end 0
    done
    reply end 1
}

# Prints the ids of the processes that have FILE open as DESCRIPTOR. holding DESCRIPTOR FILE
holding() {
    local path
    for path in /proc/[0-9]*; do [[ ! $path/fd/$1 -ef $2 ]] || echo "${path#/proc/}"; done
}

# The same arguments. What it prints stays the same only while none of those processes runs.
activity() {
    local pid files=(/dev/null)
    for pid in $(holding "$@"); do files+=("/proc/$pid/stat" "/proc/$pid/status"); done
    grep -ahsE '^[0-9]|ctxt_switches' "${files[@]}" | sha256sum
}

# One byte every 5 s for as long as the work moves, so that only a hang is silent.
show_life() {
    local now before
    while read -r -t 5 _; (($? > 128)); do
        now=$(activity 7 "/proc/$1/fd/7")
        [[ $now == "$before" ]] || printf '\6'
        before=$now
    done
}

begin_showing_life() {
    local pid=$BASHPID
    exec 7> >(show_life "$pid")
}

# take SIZE: the request's data.
take() { dd bs=256K count="$1" iflag=count_bytes,fullblock status=none; }

unzipped() { take "$1" | gzip -dc; }

run_script() { script=$(unzipped "$1") && eval "$script"; }

# reply_data KIND: of standard input.
reply_data() { printf '\n@rf\t%s\t' "$1" && encode && echo; }

# ---- Looking ----

# locate PATH: replies with each path that it stands for, and whether that is a directory.
locate() {
    local path found=() user=${1%%/*} IFS=
    full_path "$1"
    if [[ $user =~ ^~[A-Za-z_][A-Za-z0-9._-]*$ && $(eval "echo $user") == /* ]]; then
        path=$(eval "echo $user")${1#"$user"}
    fi
    # shellcheck disable=SC2206
    if [[ -e $path || -L $path ]]; then found=("$path"); else found=($path); fi
    [[ -e $found || -L $found ]] || found=("$path")
    for path in "${found[@]}"; do describe "$path"; done
}

describe() {
    local path kind=missing
    full_path "$1"
    [[ ! -e $path && ! -L $path ]] || kind=other
    [[ ! -d $path ]] || kind=directory
    printf '%s %s' "$kind" "$path" | reply_data path
}

enter_folder() { full_path "$1" && cd -P "$path"; }

# A directory that cannot be read comes a second time, with a slash at its end.
list_below() {
    # shellcheck disable=SC2016
    local closed='for each; do [[ -r $each && -x $each ]] || printf "%s/\0" "$each"; done'
    { find "$1" -print0; find "$1" -type d -exec bash -c "$closed" closed {} +; true; } 2>/dev/null |
        records | reply_data records
}

link_targets() { links_and_targets | reply_data links; }

hash_files() { { xargs -0r sha256sum 2>/dev/null || true; } | reply_data hashes; }

# Of standard input. Where there is an openssl, it is several times as fast.
hash_input() { if [[ $has_openssl ]]; then openssl dgst -sha256 -r; else sha256sum; fi 2>/dev/null; }

find_openssl() { has_openssl=$(openssl dgst -sha256 -r </dev/null 2>/dev/null) || has_openssl=; }

hash_large() { reply hash "$(hash_input 2>/dev/null <"$1")"; }

# range NAME OFFSET SIZE
range() { dd if="$1" bs=256K skip="$2" count="$3" iflag=skip_bytes,count_bytes status=none; }

hash_range() { reply hash "$(range "$@" 2>/dev/null | hash_input)"; }

# ---- Writing ----

# A transfer whose connection was cut may linger. One that has stopped moving is ended.
lock_folder() {
    local now before still=0
    exec 8>>"$state.lock" || return
    until take_lock 8 2; do
        (($? == 1)) || return
        now=$(activity 9 "$state.lock")
        if [[ $now != "$before" ]]; then before=$now still=0; else ((++still < 6)) || end_all 0 holding 9 "$state.lock" || return; fi
    done
    exec 9>&8 8>&-
}

remove_all() { [[ ! -e $1 && ! -L $1 ]] || { rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1"; rm -rf "$1"; }; }; }

# The lists of what we brought and what setup changed are in the home, so that they are shared as the files are.
find_lists() { state=$node_dir/files/$1 brought=$HOME/.rayfleet/brought/$1; }

# open_folder PATH KEY: what an earlier transfer has left behind goes.
open_folder() {
    local path was=there tar=
    full_path "$1"
    find_lists "$2"
    folder=$path stage=
    { [[ -d ${state%/*} ]] || make_dirs "${state%/*}"; } && lock_folder || return
    [[ -d $path ]] || { was=missing && mkdir -p "$path"; } || return
    [[ ! -e $state.stage ]] || IFS= read -r -d '' stage <"$state.stage" || stage=
    cd -P "$path" && close_stage || return
    trap 'close_stage 2>/dev/null' EXIT
    trap exit HUP PIPE TERM
    is_gnu stat && is_gnu uniq # So that the pipelines to come need not ask.
    is_gnu tar && tar=gnu
    reply folder "$was" "$UID" "$([[ ! . -ef $HOME ]] || echo home)" "$(machine_name)" "$(disk_kind .)" "$tar"
    printf %s "$PWD" | reply_data path
    printf '.\0' | records | reply_data root
}

# open_stage FOLDER: new entries wait there until they are whole and checked.
open_stage() { stage=$1 && printf '%s\0' "$stage" >"$state.stage" && remove_all "$stage" && mkdir -m 700 "$stage"; }

close_stage() { [[ ! $stage ]] || { remove_all "$stage" && rm -rf "$state".{stage,keys} && stage=; }; }

# read_index ONLY: the index has a record of each entry, from when it was known to be right.
# It counts for one boot: a machine that lost power may have kept a file's times and not its content.
read_index() {
    find_index_of "$1"
    read_line "$state.of"
    reply had "${line%% *}" "$([[ ${line#* } != "$index_of" ]] || echo indexed)"
}

find_index_of() { find_identity && find_boot && index_of="$me $booted $(exec stat -c %i .) $1"; }

changed_records() { records <"$state.names" | sort -z - "$state.records" | only_items -u; }

# Replies with the records that have changed, what we brought beyond the index, and what setup has changed.
survey() {
    [[ ! -e $state.of ]] || changed_records | reply_data changed || return
    if [[ -s $brought && -s $state.names && $(sha256sum <"$brought") == "$(sha256sum <"$state.names")" ]]; then
        reply brought-all
    elif [[ -s $brought ]]; then
        without "$state.names" <"$brought" | reply_data others || return
    fi
    [[ ! -s $brought.kept ]] || reply_data kept <"$brought.kept"
    [[ ! -e $node_dir/steps/mounts.status ]] || printf '%s\0' "$node_dir/steps/mounts.status" | records | reply_data since
}

# find_seal SNAPSHOT ROOT: sets `seal` to all that a delivery depends on, beyond the entries in the index.
# ROOT is ".", or empty for a folder whose own mode and time are not ours.
find_seal() {
    find_identity && find_boot && read_line "$state.of"
    seal="$1 $me $booted $line $(exec stat -c '%i %f %y %z' "$brought" "$brought.kept" ${2:+"$2"} 2>/dev/null)"
    [[ $line ]]
}

# The same arguments, after a delivery. Without a seal, the next check merely takes longer.
seal_folder() { find_seal "$1" "$2" && printf '%s\0' "$folder" "$2" "$seal" 2>/dev/null >"$state.seal"; return 0; }

# is_untouched KEY SNAPSHOT: whether another delivery would find nothing to do. If not, only that can tell why.
is_untouched() {
    (
        export LC_ALL=C
        set -o pipefail
        find_lists "$1"
        begin_showing_life
        { IFS= read -rd '' folder && read -rd '' root && IFS= read -rd '' sealed; } <"$state.seal" &&
            cd -P "$folder" && find_seal "$2" "$root" && [[ $seal == "$sealed" ]] && changed_records | { ! read -rn 1; }
    ) 2>/dev/null
}

# Standard input less the lines of FILE. Both are sorted.
without() { if [[ -s $1 ]]; then sort -zm - "$1" "$1" | only_items -u; else cat; fi; }

among_brought() { if [[ -s $brought ]]; then sort -zm - "$brought" | only_items -d; else cat >/dev/null; fi | reply_data brought; }

# edit_list FILE SIZE SIZE: the data are the lines to remove, and those to add.
edit_list() {
    { [[ -d ${1%/*} ]] || make_dirs "${1%/*}"; } && : >>"$1" && unzipped "$2" >"$1.old" &&
        unzipped "$3" >"$1.more" && without "$1.old" <"$1" | sort -zmu - "$1.more" >"$1.new" && mv -f "$1.new" "$1"
    set -- "$1" $?
    rm -f "$1".{old,more,new}
    return "$2"
}

keep_list() { make_dirs "${brought%/*}" && unzipped "$1" >"$brought.new" && mv -f "$brought.new" "$brought.kept"; }

# BusyBox's tar applies the umask even with -p. The stage is closed to others.
untar() { (umask 0 && untar_in "$stage" "$@"); }

# rewrite NAME: for a file that is mounted in a container, which would not see a new one. Room is made first.
rewrite() {
    local size said
    size=$(stat -c %s "$stage/$1") && chmod u+w "$1" || return
    said=$(fallocate -n -l "$size" "$1" 2>&1)
    [[ $said != *"No space"* && $said != *quota* ]] || { echo "$said"; return 1; }
    dd if="$stage/$1" of="$1" bs=256K conv=notrunc status=none && truncate -s "$size" "$1"
}

# ---- Sending ----

# send_range NAME OFFSET SIZE: what does not compress goes out as it is.
send_range() {
    if (($(range "$1" "$2" 65536 2>/dev/null | gzip -1 | wc -c) < 58000)); then
        range "$@" 2>/dev/null | gzip -1 | reply_data zipped
    else
        reply raw "$3"
        { range "$@"; head -c "$3" /dev/zero; } 2>/dev/null | head -c "$3"
    fi
    hash_range "$@"
}

# offer_files KEY TOKEN SIZE: the data are names. KEY can read one tar of them, once, within a minute.
offer_files() {
    local pipe=$HOME/.ssh/rayfleet-$2 names=$node_dir/files/offer-$2
    [[ $home_disk == local ]] || { echo "its home is on a network disk"; return 1; }
    is_gnu tar || { echo "its tar is not GNU's"; return 1; }
    trap "withdraw_offers $2" EXIT
    trap exit HUP PIPE TERM
    unzipped "$3" >"$names" && mkfifo -m 600 "$pipe" &&
        edit_keys "\$a restrict,command=\"cat ~/.ssh/rayfleet-$2\" $1 rayfleet-offer:${cluster_dir##*/}:$2" || return
    { withdraw_offers "$2"; printf '\n%s\n' "$2"; tar_of; } <"$names" >"$pipe" 2>/dev/null &
    reply offered "$(id -un)"
    reply end 0
    read -r -t 60 _
    [[ ! -p $pipe ]] || kill $!
    exit
}

edit_keys() { flock "$HOME/.ssh" sed -i "$1" "$(readlink -f "$HOME/.ssh/authorized_keys")"; }

# withdraw_offers TOKEN-PATTERN
withdraw_offers() {
    local tag=" rayfleet-offer:${cluster_dir##*/}:$1\$"
    rm -f "$HOME/.ssh/rayfleet-$1" "$node_dir/files/offer-$1"
    ! grep -qs "$tag" "$HOME/.ssh/authorized_keys" || edit_keys "/$tag/d"
}

# fetch_offer USER ADDRESS PORT HOST-KEY TOKEN PRIVATE-KEY: a failure is a reply, as the head can still send.
fetch_offer() {
    # shellcheck disable=SC2016
    local keys=$state.keys said status=0 progress=(--checkpoint=100 --checkpoint-action='exec=printf "\\n@rf\\trecords\\t%s\\n" $TAR_CHECKPOINT >&6')
    exec 6>&1
    make_dirs "$keys" && (umask 077 && printf %s "$6" >"$keys/key") && echo "peer $4" >"$keys/known" || return
    said=$(exec 2>&1 && cd "$keys" && ssh -nT -F /dev/null -i key -l "$1" -p "$3" -o BatchMode=yes -o ConnectTimeout=5 \
        -o IdentitiesOnly=yes -o HostKeyAlias=peer -o UserKnownHostsFile=known -o StrictHostKeyChecking=yes \
        -c aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes256-ctr -- "$2" fetch |
        { while IFS= read -r line && [[ $line != "$5" ]]; do :; done; cd "$OLDPWD" && untar "${progress[@]}"; }) || status=$?
    rm -rf "$keys"
    reply fetched "$status" "$(tail -c 300 <<<"$said" | encode)"
}

# into_container ENGINE NAME STAGE: standard input names entries of this folder.
into_container() {
    local id
    is_gnu tar && find_running "$1" "$2" && tar_of | "$engine" exec -i "$id" tar -xpf - --no-same-owner -C "$3" &>/dev/null
    return 0
}
