# What GNU's programs and BusyBox's do differently. Each is asked for itself, since a host may have some of both.
# shellcheck shell=bash

# is_gnu PROGRAM: it is asked once in a shell.
is_gnu() {
    local known=is_gnu_$1
    [[ ${!known} ]] || { printf -v "$known" %s "$(LC_ALL=C exec "$1" --version </dev/null)?"; } 2>/dev/null
    [[ ${!known} == *GNU* && ${!known} != *[Nn]ot\ GNU* ]]
}

# take_lock DESCRIPTOR SECONDS: 1 while another holds it, and 2 if locks do not work. BusyBox's flock has no -w.
take_lock() {
    local said tries=$(($2 * 5))
    said=$(exec flock -w "$2" "$1" 2>&1) && return
    [[ $said == *flock* ]] || return 1
    until said=$(exec flock -n "$1" 2>&1); do
        [[ $said != *flock* ]] || { echo "$said"; return 2; }
        ((tries--)) || return 1
        sleep 0.2
    done
}

# Sets `by_items`, the option with which grep's lines end at NULs. A BusyBox that has no -z ends them there anyway.
find_grep() { [[ ${by_items+known} ]] || if grep -qz '' /proc/self/comm 2>/dev/null; then by_items=-z; else by_items=-a; fi; }

RECORD='%f %u %s %i %.9Y %.9Z %n\0'

# A record for each of the names on standard input that exists.
records() {
    local bits owner size inode modified changed fine finer name more
    if is_gnu stat; then
        xargs -0r stat --printf "$RECORD" 2>/dev/null
        return 0
    fi
    { xargs -0r stat -c $'%f %u %s %i %Y %Z %y %z\n%n//' 2>/dev/null || true; } |
        while read -r bits owner size inode modified changed _ fine _ _ finer _ && IFS= read -r name; do
            while [[ $name != *// ]] && IFS= read -r more; do name+=$'\n'$more; done
            printf '%s\0' "$bits $owner $size $inode $modified.${fine#*.} $changed.${finer#*.} ${name%//}"
        done
}

# only_items -u|-d: of sorted items, those that come once, or more often. BusyBox's uniq -z splits them at newlines.
only_items() {
    local item before count=0
    if is_gnu uniq; then
        uniq -z "$1"
        return
    fi
    while IFS= read -r -d '' item; [[ $item || $before ]]; do
        if [[ $item != "$before" ]]; then
            case $1$count in -u1 | -d[2-9] | -d??*) printf '%s\0' "$before" ;; esac
            before=$item count=0
        fi
        ((++count))
    done
    return 0
}

# Each of the links that standard input names, and its target.
links_and_targets() {
    local name
    if is_gnu find; then
        # shellcheck disable=SC2016
        xargs -0r bash -c 'find "$@" -maxdepth 0 -printf "%p\0%l\0"' links 2>/dev/null
    else
        while IFS= read -r -d '' name; do printf '%s\0' "$name" && readlink -n "$name"; printf '\0'; done
    fi
    return 0
}

# Writes the entries that standard input names, and leaves it to the receiver to find what is amiss.
# BusyBox's tar makes several archives of a long list, and keeps hard links.
tar_of() {
    if is_gnu tar; then
        tar -b 128 -cf - --hard-dereference --no-recursion --ignore-failed-read --null -T - 2>/dev/null
    else
        xargs -0r tar -cf - --no-recursion 2>/dev/null
    fi
    return 0
}

# untar_in FOLDER OPTION...: it reads all of its input.
untar_in() {
    local options=()
    ! is_gnu tar || options=(-b 128 -i --warning=no-timestamp)
    tar -xpf - --no-same-owner "${options[@]}" -C "$@"
}
