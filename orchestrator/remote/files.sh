# Files to and from a node.
# shellcheck shell=bash

# full_path PATH: sets `path`. As with rsync, `~` and a relative path start at the home directory.
full_path() {
    path=${1/#\~\//"$HOME"/}
    [[ $1 != "~" ]] || path=$HOME
    [[ $path == /* ]] || path=$HOME/$path
}

# Standard input goes out in replies that are short enough for any awk.
reply_data() { base64 -w 4096 | awk '{ print "@rf\tdata\t" $0 }'; }

# put PATH MODE SIZE: standard input becomes the file, whole or not at all.
put() {
    local path partial
    full_path "$1"
    make_dirs "${path%/*}" && partial=$(mktemp "$path.XXXXXX") || return
    if cat >"$partial" && [[ $(stat -c %s "$partial") == "$3" ]] && chmod "$2" "$partial"; then
        mv -f "$partial" "$path"
    else
        rm -f "$partial"
        return 1
    fi
}

# get PATH [LINES [OFFSET]]: replies with the content, and the size that the file had.
get() {
    local path size from
    full_path "$1"
    [[ -f $path ]] && size=$(stat -Lc %s "$path" 2>/dev/null) || return 0
    from=$((${3:-0} > size ? 0 : ${3:-0})) # A log that was rotated is read from its start.
    reply file "$(tail -c "+$((from + 1))" "$path" | head -c "$((size - from))" | tail -n "${2:-+1}" | encode)" "$size"
}

is_ours() { [[ ! -O $1 ]] || reply ours; }

# unpack DESTINATION [FILE [IN_PLACE]]: standard input is a tar of a directory's contents, or of the one FILE.
# A file that is mounted in a container is written IN_PLACE, since the container would not see a new one.
unpack() {
    local path partial untar=(tar -xzpf - --no-same-owner --warning=no-timestamp)
    full_path "$1"
    if [[ ! $2 ]]; then
        mkdir -p "$path" && "${untar[@]}" --keep-directory-symlink -C "$path"
        return
    fi
    [[ ! $3 || ! -d $path ]] || rm -rf "$path"
    [[ ! -d $path && $path != */ ]] || path=${path%/}/$2
    mkdir -p "${path%/*}/" && partial=$(mktemp -d "${path%/*}/.rayfleet.XXXXXX") || return
    "${untar[@]}" -C "$partial" && if [[ $3 && -f $path ]]; then
        chmod u+w "$path" && cp --preserve=mode,timestamps "$partial/$2" "$path"
    else
        mv -fT "$partial/$2" "$path"
    fi
    set -- $?
    rm -rf "$partial"
    return "$1"
}

# list_tree PATH: "root" with its kind, then for each entry: kind, mode, size, time, link target and name.
list_tree() {
    local path
    full_path "$1"
    [[ -e $path || -L $path ]] || return 0
    reply root "$([[ -d $path ]] && echo directory)"
    find "$path" -printf '%y\0%m\0%s\0%Ts\0%l\0%P\0' 2>/dev/null | reply_data
}

# pack FOLDER: standard input holds names, and a tar of those entries goes out.
pack() {
    local path
    full_path "$1"
    tar -czf - --warning=no-file-changed --hard-dereference --no-recursion -C "$path" --null -T - | reply_data
    ((PIPESTATUS[0] <= 1)) # 1 is for a file that grew while it was read.
}

# sent_by_another DEPLOYMENT KEY: whether a node that shares this home has written that mount.
# shellcheck disable=SC2154
sent_by_another() { read_line "$homes/$1/$2" && { [[ ! $line || $line == "$instance" ]] || reply sent; }; }

# unpack_mount DEPLOYMENT KEY ARGUMENTS-OF-UNPACK...
unpack_mount() { unpack "${@:3}" && { write_line "$homes/$1/$2" "$instance" 2>/dev/null || true; }; }
