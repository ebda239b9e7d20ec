# A delivery to a place where nothing is yet, in one call. It leaves the same lists as one by folders.sh.
# shellcheck shell=bash disable=SC2154

# is_vacant PATH KEY: nothing is there, or is on record as having been.
is_vacant() {
    full_path "$1"
    find_lists "$2"
    [[ ! -e $path && ! -L $path && ! -e $brought && ! -e $state.lock ]]
}

# find_vacant [PATH KEY]...
find_vacant() {
    local path state brought
    while (($#)); do
        ! is_vacant "$1" "$2" || reply vacant "$2"
        shift 2
    done
}

# unpack_new PATH KEY SNAPSHOT ONLY ROOT TAR-OPTION SUMS NAME...: standard input is a tar of the names.
# PATH becomes their folder. With an empty ROOT, it becomes the one file.
unpack_new() {
    export LC_ALL=C
    set -o pipefail
    # shellcheck disable=SC2086
    require $FILE_PROGRAMS && is_gnu tar && is_gnu stat && is_vacant "$1" "$2" || return
    folder=${path%/*}/ stage=
    begin_showing_life
    make_dirs "${state%/*}" "${brought%/*}" && exec 9>>"$state.lock" && flock -n 9 || return
    trap 'close_stage 2>/dev/null' EXIT
    trap exit HUP PIPE TERM
    { [[ -d $folder ]] || mkdir -p "$folder"; } && open_stage "$folder.rayfleet-$2" && untar ${6:+"$6"} &&
        cd "$stage" && index_new "${@:7}" || return
    printf '%s\0' "${@:8}" >"$state.names" && printf '%s\0' "${@:8}" >"$brought" || return
    if [[ $5 ]]; then # A folder's entries keep their records when it is renamed.
        mv -T "$stage" "$path" && stage='' folder=$path && : >"$state.stage"
    else
        mv -T "$8" "$path" && cd "$folder" && index_new "${@:7}"
    fi || return
    find_index_of "$4" && echo "$3 $index_of" >"$state.of" && seal_folder "$3" "$5"
}

# index_new SUMS NAME...: the records come first, so that any write that the sums miss shows in them later.
index_new() {
    stat --printf "$RECORD" "${@:2}" | sort -z >"$state.records" && sha256sum -c --status <<<"$1"
}
