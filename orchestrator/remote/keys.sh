# Our lines in a host's authorized_keys. Each ends in a tag that names the cluster.
# shellcheck shell=bash disable=SC2154

add_key_line() {
    local file=$HOME/.ssh/authorized_keys
    make_dirs "${file%/*}" && (umask 077 && : >>"$file") || return
    [[ ! $(tail -c 1 "$file") ]] || echo >>"$file"
    printf '%s\n' "$1" >>"$file"
}

# authorize_key KEY: lets the head in with the key that was made for this cluster.
authorize_key() { grep -qsF -- "$1" "$HOME/.ssh/authorized_keys" || { revoke_key && add_key_line "$1 $key_tag"; }; }

revoke_key() {
    local file=$HOME/.ssh/authorized_keys
    ! grep -qs " $key_tag\$" "$file" || sed -i "/ $key_tag\$/d" "$(readlink -f "$file")"
}

find_team_keys() {
    local keys=
    [[ ! -r $HOME/.ssh/authorized_keys ]] || IFS= read -rd '' keys <"$HOME/.ssh/authorized_keys"
    [[ $keys != *" $key_tag:team"* ]] || reply team-keys
}

# keep_team_keys KEY...: those and no others. It writes only what differs, as hosts may share the file.
keep_team_keys() {
    local file=$HOME/.ssh/authorized_keys key line blob
    for key; do
        grep -qsxF -- "$key $key_tag:team" "$file" || add_key_line "$key $key_tag:team" || return
    done
    while IFS= read -r line; do
        for key in "$@" ''; do [[ $line == "$key $key_tag:team" ]] && break; done
        [[ $key ]] || { blob=$(sed 's/[][\\/.*^$]/\\&/g' <<<"$line") && sed -i "/^$blob\$/d" "$(readlink -f "$file")"; } || return
    done < <(grep -s " $key_tag:team\$" "$file")
}
