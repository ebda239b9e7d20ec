# What rayfleet does on a node. A connection brings what it needs of this file and those beside it: none is stored there.
# host.sh lists the programs that it needs, GNU's or BusyBox's. Replies are lines that start with "@rf".
# shellcheck shell=bash disable=SC2154

RECORD_FORMAT=1

reply() {
    local IFS=$'\t'
    printf '\n@rf\t%s\n' "$*"
}

encode() { base64 -w 0; }

write_line() { { printf '%s\n' "$2" >"$1.$$" && mv -f "$1.$$" "$1"; } || { rm -f "$1.$$"; return 1; }; }

# ---- Processes ----

# Prints the ids of this user's live processes whose /proc FILE matches. matching FILE GREP-ARGUMENTS...
matching() {
    local file=$1 lines=$by_items path
    [[ $file != comm ]] || lines=-a # It alone ends in a newline, and has no NULs.
    shift
    # shellcheck disable=SC2013
    for path in $(exec grep "$lines" -ls "$@" /proc/[0-9]*/"$file"); do
        path=${path%/*}
        [[ -O $path && -e $path/exe ]] && echo "${path#/proc/}"
    done
    return 0
}

with_variable() { matching environ -xF -e "$1"; }

RAY_SCRIPTS='_private/(log_monitor|ray_process_reaper|workers/[a-z_]+|runtime_env/agent/main)'
RAY_SCRIPTS+='|dashboard/(dashboard|agent)|autoscaler/(_private|v2)/monitor'
RAY_DAEMONS='/ray/(_private/(log_monitor|runtime_env/agent/main)|dashboard/agent)\.py$|^ray::(Dashboard|RuntimeEnv)Agent'
RAY_DAEMONS+='|/ray/(dashboard/dashboard|autoscaler/(_private|v2)/monitor)\.py$|^ray-dashboard-|^ray\.util\.client\.server$'

# Prints "PID OWNER" for each Ray process of this user.
ray_processes() {
    local pid pids ours marked
    pids=$(matching comm -xE 'raylet|gcs_server|plasma_store|ray::.*'
        matching cmdline -E "/ray/($RAY_SCRIPTS)\.py\$|^ray\.util\.client\.server\$|^ray::|^ray-dashboard-")
    [[ $pids ]] || return 0
    pids=$(sort -u <<<"$pids")
    ours=" $(with_variable "$marker" | tr '\n' ' ')"
    marked=" $(matching environ '^RAYFLEET_NODE=' | tr '\n' ' ')"
    for pid in $pids; do
        if [[ $ours == *" $pid "* ]]; then
            echo "$pid node"
        elif [[ $marked == *" $pid "* ]]; then
            echo "$pid other"
        else
            echo "$pid unmarked"
        fi
    done
}

ray_of() { ray_processes | awk -v owners=" $* " 'index(owners, " " $2 " ") { print $1 }'; }

# end_all GRACE COMMAND...: ends the processes that COMMAND lists, firmly after GRACE seconds.
end_all() {
    local grace=$1 pids signal=TERM began=$SECONDS
    shift
    while pids=$("$@") && [[ $pids ]]; do
        ((SECONDS - began < grace)) || signal=KILL
        if ((SECONDS - began > grace + 10)); then
            echo "these processes cannot be ended: ${pids//$'\n'/ }"
            return 1
        fi
        # shellcheck disable=SC2086
        [[ ! $signal ]] || kill -s "$signal" $pids 2>/dev/null
        signal=
        reply alive
        sleep 0.1
    done
}

stop_ray() { end_all 3 ray_of "$@"; }

stop_marked() { end_all 3 with_variable "${1:-$marker}"; }

# Ray's own autoscaler rereads its file, and would remove every worker node on seeing our stub.
ray_autoscalers() {
    local pid
    for pid in $(matching cmdline -E '/ray/autoscaler/(_private|v2)/monitor\.py$'); do
        grep "$by_items" -qs '^--autoscaling-config' "/proc/$pid/cmdline" &&
            ! grep "$by_items" -qs '^RAYFLEET_NODE=' "/proc/$pid/environ" && echo "$pid"
    done
    return 0
}

stop_ray_autoscaler() {
    local pids
    pids=$(ray_autoscalers)
    [[ ! $pids ]] || reply stopped "${pids//$'\n'/ }"
    end_all 0 ray_autoscalers # Asked politely, it would release the worker nodes on its way out.
}

# ---- The record ----

# A record counts only on the instance that wrote it: a cloned disk or a shared home proves nothing.
find_identity() {
    local file key=
    for file in /etc/ssh/ssh_host_{ed25519,ecdsa,rsa}_key.pub; do
        [[ -r $file ]] && read -r _ key _ <"$file" && break
    done
    me="$RECORD_FORMAT $instance ${key: -32}"
}

# In a container the kernel's boot id outlives a restart, but the first process does not.
find_boot() {
    local id first=()
    read -r id </proc/sys/kernel/random/boot_id
    [[ ! -r /proc/1/stat ]] || read -r -a first </proc/1/stat
    booted=$id-${first[21]}
}

boot() { find_boot && echo "$booted"; }

read_line() {
    line=
    [[ ! -f $1 ]] || IFS= read -r line <"$1"
    return 0
}

record_is() { find_identity && read_line "$node_dir/record" && [[ $line == "$me $1" ]]; }

# open_record DIGEST ONLY_IF_RECORDED KEEP_START: reports what is done, after forgetting a record of other work.
open_record() {
    if ! record_is "$1"; then
        if [[ ${line%% *} =~ ^[0-9]+$ ]] && ((${line%% *} > RECORD_FORMAT)); then
            echo "its record was written by a newer rayfleet (format ${line%% *})"
            return 1
        fi
        if [[ $line == "$me "* ]]; then
            reply updating
        elif [[ $2 ]]; then
            reply absent
            return
        else
            set -- "$1" # The start was on another instance.
        fi
        if [[ -e $node_dir ]]; then
            rm -f "$node_dir/record" && stop_step && rm -rf "$node_dir"/{current,steps} &&
                { [[ $3 ]] || rm -f "$node_dir/start"; } || return
        fi
        make_dirs "$node_dir/steps" && write_line "$node_dir/record" "$me $1" || return
    fi
    [[ ! -e $node_dir/container ]] || check_container || return
    [[ ! -e $node_dir/variables ]] || reply variables
    read_record "$1"
}

# read_record DIGEST: changes nothing.
read_record() {
    local file
    record_is "$1" || return 0
    for file in "$node_dir"/steps/*.status; do
        read_line "$file"
        file=${file##*/}
        [[ $line != "0 "* ]] || reply finished "${file%.status}" "${line#0 }"
    done
    find_boot && read_line "$node_dir/start"
    [[ $line != "$booted "* ]] || reply start "${line#* }"
}

# claim_home DEPLOYMENT NODE: the first node to come leaves its name, and any other that sees it shares its home.
# The name is for one deployment only, so a disk that was cloned from an earlier one proves nothing.
claim_home() {
    local owner=$2 old
    make_dirs "$homes/$1" 2>/dev/null || return 0
    if ln -sn "$2" "$homes/$1/owner" 2>/dev/null; then
        for old in "$homes"/*; do [[ $old == "$homes/$1" ]] || rm -rf "$old"; done
    else
        owner=$(readlink "$homes/$1/owner") || return 0
    fi
    [[ $owner == "$2" ]] || : >"$homes/$1/shared"
    [[ -e $homes/$1/shared ]] || return 0
    reply home "$owner" "$([[ ! -e $node_dir/lock ]] || flock -n "$node_dir/lock" true || echo busy)" "$HOME"
}

# open_host_record DEPLOYMENT NODE ARGUMENTS-OF-OPEN_RECORD...
open_host_record() { open_record "${@:3}" && claim_home "$1" "$2" && find_team_keys; }

# read_host_record DEPLOYMENT NODE DIGEST
read_host_record() { read_record "$3" && claim_home "$1" "$2"; }

# forget_steps PATTERN...
forget_steps() {
    local pattern
    # shellcheck disable=SC2086
    for pattern; do rm -f "$node_dir"/steps/$pattern.status || return; done
}

# mark_done DIGEST KEY NOTE
mark_done() { record_is "$1" && write_line "$node_dir/steps/$2.status" "0 $3"; }

# vouch DIGEST JSON KEY...: writes the record of a node that Ray's launcher has set up and started.
vouch() {
    local digest=$1 json=$2 key
    shift 2
    make_dirs "$node_dir/steps" || return
    for key; do write_line "$node_dir/steps/$key.status" "0 vouched" || return; done
    note_start "$json" && find_identity && write_line "$node_dir/record" "$me $digest"
}

# is_prepared DIGEST KEY...: whether the record shows every one of the steps done.
is_prepared() {
    local key
    record_is "$1" || return
    for key in "${@:2}"; do is_done "$key" || return; done
}

# is_done KEY [NOTE]
is_done() { read_line "$node_dir/steps/$1.status" && [[ $line == "0 "* && ($# == 1 || $line == "0 $2") ]]; }

has_begun() { find_boot && read_line "$node_dir/start" && [[ $line == "$booted "*"\"$1\""* ]]; }

# begin_start TOKEN JSON: unless that start has begun already.
begin_start() {
    local old=("$node_dir"/steps/run-*)
    ! has_begun "$1" || return 0
    stop_step && : >"$node_dir/current" && { [[ ! -e ${old[0]} ]] || rm -f "$node_dir"/steps/run-*; } && note_start "$2"
}

note_start() { find_boot && write_line "$node_dir/start" "$booted $1"; }

# note_failed_start TOKEN JSON: if that start had begun.
note_failed_start() { ! has_begun "$1" || note_start "$2"; }

# keep_token TOKEN: only the shell itself handles it, so it shows in no command line.
keep_token() {
    local file=$HOME/.ray/auth_token
    (umask 077 && mkdir -p "${file%/*}" && printf '%s' "$1" >"$file.$$" && exec mv -f "$file.$$" "$file")
}

# keep_variables TEXT: the same. Steps and `exec` source the file.
keep_variables() {
    umask 077
    if [[ $1 ]]; then mkdir -p "$node_dir" && write_line "$node_dir/variables" "$1"; else rm -f "$node_dir/variables"; fi
}

# ---- Looking ----

list_ray() {
    local pid owner
    while read -r pid owner; do reply ray "$pid" "$owner"; done < <(ray_processes)
    reply cpus "$(getconf _NPROCESSORS_ONLN 2>/dev/null || grep -c '^cpu[0-9]' /proc/stat)"
}

# Replies "socket PORT(hex) STATE UID INODE", "holder INODE PID", "user UID NAME", "owner PID UID"
# and "command PID TEXT".
list_sockets() {
    awk '$10 ~ /^[1-9]/ { sub(/.*:/, "", $2); print "@rf\tsocket\t" $2 "\t" $4 "\t" $8 "\t" $10 }' \
        /proc/net/tcp /proc/net/tcp6 2>/dev/null
    # shellcheck disable=SC2012
    LC_ALL=C ls -ln /dev/null /proc/[0-9]*/fd 2>/dev/null | awk '/^\/proc/ { pid = $0; gsub(/[^0-9]/, "", pid) }
        / -> socket:\[[0-9]+\]$/ { gsub(/[^0-9]/, "", $NF); print "@rf\tholder\t" $NF "\t" pid }'
    awk -F: '{ print "@rf\tuser\t" $3 "\t" $1 }' /etc/passwd
    (cd /proc && exec stat -c $'@rf\towner\t%n\t%u' [0-9]* 2>/dev/null)
    list_commands /proc/[0-9]*
}

# Processes end while they are being read, which head and grep pass over and awk does not.
list_commands() {
    head -v -c 300 "${@/%//cmdline}" 2>/dev/null | tr '\t\0' '  ' | awk -F/ '
        /^==> \/proc\/[0-9]+\/cmdline <==$/ { pid = $3; next }
        /./ { command[pid] = command[pid] (command[pid] == "" ? "" : " ") $0 }
        END { for (pid in command) print "@rf\tcommand\t" pid "\t" command[pid] }'
}

# Lines of Ray's logs, since the last start began, that tell why it did not come up.
ray_complaints() {
    local file text
    for file in "${1:-${RAY_TMPDIR:-/tmp}/ray}"/session_2*/logs/{raylet*,gcs_server*,*agent*}; do
        [[ -f $file && -s $node_dir/current && $file -nt $node_dir/current ]] || continue
        grep -iE -m 2 'failed to (start the grpc server|bind)|address already in use|check failed' "$file"
    done 2>/dev/null | while IFS= read -r text; do
        text=${text:0:600}
        reply complaint "${text//$'\t'/ }"
    done
}

# The versions that `ray` in a login shell would run with. Its own interpreter answers faster than it does.
ray_versions() {
    # shellcheck disable=SC2016
    in_login_shell 'ray=$(type -P ray) || exit; read -r first <"$ray"
        [[ $first =~ ^#!(/[^\ ]*python[0-9.]*)$ ]] && "${BASH_REMATCH[1]}" -c "
import os, sys
found = (name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder))
name = next(name for name in found if name.startswith(\"ray-\") and name.endswith(\".dist-info\"))
print(\"\n@rf\", \"versions\", name[4:-10], sys.version.split()[0], sep=\"\t\")" ||
        "$ray" --version | awk "/version/ { print \"\n@rf\tversions\t\" \$NF }"'
    return 0
}

# has_versions RAY PYTHON: the latter without its patch number.
has_versions() { [[ $(ray_versions) == *$'\tversions\t'"$1"$'\t'"$2".* ]]; }

# in_rays_python VARIABLES ARGUMENTS: both as shell text.
in_rays_python() {
    # shellcheck disable=SC2016
    in_login_shell "$1"'
        read -r first <"$(type -P ray)"; python=python
        [[ ! $first =~ ^#!(/[^\ ]*python[0-9.]*)$ ]] || python=${BASH_REMATCH[1]}
        "$python" '"$2"
}

# Replies with how many GPUs this user can see here.
count_gpus() {
    if command -v nvidia-smi >/dev/null; then
        reply gpus "$(timeout 30 nvidia-smi -L 2>/dev/null | grep -c '^GPU')"
    else
        reply gpus "$(compgen -G '/dev/nvidia[0-9]*' | grep -c .)"
    fi
}

# list_usage ONLY_MARKED: "usage PID START TICKS" for this user's processes, but not for Ray's daemons or ours.
list_usage() {
    local pid pids daemons folders=()
    reply_clock
    if [[ $1 ]]; then pids=$(with_variable "$marker"); else pids=$(matching comm -vxE 'sshd.*'); fi
    [[ ! $(matching comm -x raylet) ]] || reply raylet
    daemons=$'\n'$(matching comm -xE 'raylet|gcs_server'; matching environ -E '^RAYFLEET_(COORDINATOR|RELAYED)='
        matching cmdline -E "$RAY_DAEMONS|^rayfleet-call\$")$'\n'
    for pid in $pids; do [[ $daemons == *$'\n'$pid$'\n'* ]] || folders+=("/proc/$pid"); done
    [[ $folders ]] || return 0
    list_commands "${folders[@]}"
    grep -ash '' "${folders[@]/%//stat}" | awk '{ pid = $1; sub(/.*\) /, "")
        printf "@rf\tusage\t%s\t%s\t%.0f\n", pid, $20, $12 + $13 + $14 + $15 }'
    command -v nvidia-smi >/dev/null || return 0
    timeout 10 nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits |
        awk '$1 ~ /^[0-9]+$/ { print "@rf\tgpu\t" $1 }'
    timeout 10 nvidia-smi --query-compute-apps=pid --format=csv,noheader | awk '{ print "@rf\tgpu-process\t" $1 }'
}

reply_clock() {
    local uptime
    read -r uptime _ </proc/uptime
    reply clock "$uptime" "$(getconf CLK_TCK 2>/dev/null || echo 100)"
}

# list_people all|own|marked: "process PID PARENT SESSION TERMINAL START TICKS NAME", and "visit TIME" for what a short stay leaves.
list_people() {
    local folder folders=() files=("$node_dir/used")
    reply_clock
    case $1 in
    all) folders=(/proc/[0-9]*) files+=(/var/log/wtmp) ;;
    marked) for folder in $(with_variable "$marker"); do folders+=("/proc/$folder"); done ;;
    # A login's sshd is this user's, but its files in /proc are root's.
    own) for folder in $(grep -lsE "^Uid:.$UID\b" /proc/[0-9]*/status); do folders+=("${folder%/*}"); done ;;
    esac
    stat -c $'@rf\tvisit\t%y' "${files[@]}" 2>/dev/null
    [[ $folders ]] || return 0
    list_commands "${folders[@]}"
    grep -ash '' "${folders[@]/%//stat}" | awk '{ pid = $1; name = $0; sub(/^[^(]*\(/, "", name); sub(/\) [^)]*$/, "", name)
        gsub(/\t/, " ", name); sub(/.*\) /, "")
        printf "@rf\tprocess\t%s\t%s\t%s\t%s\t%s\t%.0f\t%s\n", pid, $2, $4, $5, $20, $12 + $13, name }'
}

# stay_in_use COMMAND: until the caller goes, autostop sees that this command of rayfleet's is running.
stay_in_use() {
    grep -qsE '"autostop_minutes": ?[0-9]' "$cluster_dir/head/deployment.json" || return 0
    touch "$node_dir/used" 2>/dev/null
    echo '{"ok": true}'
    exec env "$marker" bash --norc -c 'while read -r; do :; done' rayfleet-use "$1"
}

# ---- Leaving ----

# keep_watch TERMS SCRIPT: a word for watchdog.sh, which is started unless it runs. Empty terms end it.
keep_watch() {
    local said
    # shellcheck disable=SC2086
    [[ ! $1 ]] || require $STEP_PROGRAMS || return
    said=$(tell_watchdog "$@" 2>&1) || reply cannot-power-off "${said//[$'\t\n']/ }"
}

tell_watchdog() {
    local terms=$node_dir.watchdog program
    [[ $1 ]] || { rm -f "$terms"; return; }
    read_line "$terms"
    if [[ $line == "$1" ]]; then
        touch "$terms" # This works on a full disk too.
    else
        make_dirs "${terms%/*}" && write_line "$terms" "$1"
    fi || return
    if [[ ! -e $terms.lock ]] || flock -n "$terms.lock" true; then
        write_line "$terms.sh" "$2" || return
        setsid bash --norc "$terms.sh" "$terms" </dev/null &>/dev/null &
    fi
    for program in shutdown poweroff ''; do PATH=$PATH:/usr/sbin:/sbin command -v "$program" >/dev/null && break; done
    [[ $program ]] || { echo "it has no \`shutdown\`"; return 1; }
    { sudo -n true || sudo -n -l "$program"; } &>/dev/null || { echo "\`sudo -n $program\` is not allowed there"; return 1; }
}

# Replies with the record's digest if Ray was started here, after ending a setup or start that still runs.
started_record() {
    [[ -e $node_dir/start ]] || return 0
    read_line "$node_dir/current"
    [[ $line == run-release-* ]] || stop_step || return
    find_identity && read_line "$node_dir/record"
    [[ $line != "$me "* ]] || reply record "${line##* }"
}

# vacate [unmarked]: stops the running step and Ray. What setup left on the disk stays, and so does its record.
# A Ray without our marker may be a colleague's, unless this cluster has started Ray here.
vacate() {
    [[ ! -e $node_dir/start ]] || set -- unmarked
    stop_step && remove_container && stop_ray node "$@" && rm -f "$node_dir"/{start,variables}
}

forget_node() {
    revoke_key
    find_team_keys
    withdraw_offers '[0-9a-f]*'
    rm -rf "$node_dir" "$homes"
    remove_empty_folders
}

# Of a host that goes back to a pool while the cluster runs on. A home that others share stays as it is.
leave_host() {
    if compgen -G "$homes/*/shared" >/dev/null; then rm -rf "$node_dir"; else keep_team_keys && forget_node; fi
}
