# What rayfleet does on a node. Each call brings what it needs of this file and those beside it: none is stored there.
# It needs bash, coreutils, grep, awk, tar and util-linux. Replies are lines that start with "@rf".
# shellcheck shell=bash

RECORD_FORMAT=1

reply() {
    local IFS=$'\t'
    printf '\n@rf\t%s\n' "$*"
}

encode() { base64 -w 0; }

# init CLUSTER NODE INSTANCE: finds this cluster's directory. Locks and sockets must not be on a network disk.
init() {
    marker="RAYFLEET_NODE=$1/$2" instance=$3 base=$HOME/.rayfleet
    key_tag=rayfleet:$1 homes=$HOME/.rayfleet/homes/$1
    instance+=${RAYFLEET_CONTAINER:+-$RAYFLEET_CONTAINER} # A container's home may be mounted from the host.
    home_disk=${home_disk:-$(stat -f -c %T "$HOME" 2>/dev/null)}
    case ${RAYFLEET_CONTAINER:+container}$home_disk in
        container* | nfs* | cifs | smb* | lustre | gpfs | ceph | afs | panfs | fhgfs | beegfs | v9fs | fuse* | '')
            base=/var/tmp/rayfleet-$UID
            mkdir -m 700 "$base" 2>/dev/null
            if [[ -L $base || ! -O $base ]]; then
                echo "$base must be a directory of user $UID"
                return 1
            fi
            ;;
    esac
    cluster_dir=$base/clusters/$1
    node_dir=$cluster_dir/nodes/$2
}

make_dirs() { (umask 077 && exec mkdir -p "$@"); }

where() { reply where "$cluster_dir" "$HOME"; }

write_line() { printf '%s\n' "$2" >"$1.$$" && mv -f "$1.$$" "$1"; }

# ---- Processes ----

# Prints the ids of this user's live processes whose /proc FILE matches. matching FILE GREP-ARGUMENTS...
matching() {
    local file=$1 path
    shift
    # shellcheck disable=SC2013
    for path in $(exec grep -ls "$@" /proc/[0-9]*/"$file"); do
        path=${path%/*}
        [[ -O $path && -e $path/exe ]] && echo "${path#/proc/}"
    done
    return 0
}

with_variable() { matching environ -zxF -e "$1"; }

RAY_SCRIPTS='_private/(log_monitor|ray_process_reaper|workers/[a-z_]+|runtime_env/agent/main)'
RAY_SCRIPTS+='|dashboard/(dashboard|agent)|autoscaler/(_private|v2)/monitor'
RAY_DAEMONS='/ray/(_private/(log_monitor|runtime_env/agent/main)|dashboard/agent)\.py$|^ray::(Dashboard|RuntimeEnv)Agent'

# Prints "PID OWNER" for each Ray process of this user.
ray_processes() {
    local pid pids ours marked
    pids=$(matching comm -xE 'raylet|gcs_server|plasma_store|ray::.*'
        matching cmdline -zE "/ray/($RAY_SCRIPTS)\.py\$|^ray\.util\.client\.server\$|^ray::|^ray-dashboard-")
    [[ $pids ]] || return 0
    pids=$(sort -u <<<"$pids")
    ours=" $(with_variable "$marker" | tr '\n' ' ')"
    marked=" $(matching environ -z '^RAYFLEET_NODE=' | tr '\n' ' ')"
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
    for pid in $(matching cmdline -zE '/ray/autoscaler/(_private|v2)/monitor\.py$'); do
        grep -qsz '^--autoscaling-config' "/proc/$pid/cmdline" &&
            ! grep -qsz '^RAYFLEET_NODE=' "/proc/$pid/environ" && echo "$pid"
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
identity() {
    local file key=
    for file in /etc/ssh/ssh_host_{ed25519,ecdsa,rsa}_key.pub; do
        [[ -r $file ]] && read -r _ key _ <"$file" && break
    done
    echo "$RECORD_FORMAT $instance ${key: -32}"
}

# In a container the kernel's boot id outlives a restart, but the first process does not.
boot() {
    local id first=()
    read -r id </proc/sys/kernel/random/boot_id
    [[ ! -r /proc/1/stat ]] || read -r -a first </proc/1/stat
    echo "$id-${first[21]}"
}

read_line() {
    line=
    [[ ! -f $1 ]] || IFS= read -r line <"$1"
    return 0
}

record_is() { read_line "$node_dir/record" && [[ $line == "$(identity) $1" ]]; }

# open_record DIGEST ONLY_IF_RECORDED KEEP_START: reports what is done, after forgetting a record of other work.
open_record() {
    if ! record_is "$1"; then
        if [[ ${line%% *} =~ ^[0-9]+$ ]] && ((${line%% *} > RECORD_FORMAT)); then
            echo "its record was written by a newer rayfleet (format ${line%% *})"
            return 1
        fi
        if [[ $line == "$(identity) "* ]]; then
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
        make_dirs "$node_dir/steps" && write_line "$node_dir/record" "$(identity) $1" || return
    fi
    [[ ! -e $node_dir/container ]] || check_container || return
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
    read_line "$node_dir/start"
    [[ $line != "$(boot) "* ]] || reply start "${line#* }"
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
open_host_record() { open_record "${@:3}" && claim_home "$1" "$2"; }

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
    note_start "$json" && write_line "$node_dir/record" "$(identity) $digest"
}

# begin_start DIGEST TOKEN JSON KEY...: refuses unless the record shows every one of the steps done.
begin_start() {
    local digest=$1 token=$2 json=$3 key
    shift 3
    record_is "$digest" || { reply unprepared record; return; }
    for key; do
        read_line "$node_dir/steps/$key.status"
        [[ $line == "0 "* ]] || { reply unprepared "$key"; return; }
    done
    read_line "$node_dir/start"
    [[ $line != "$(boot) "*"\"$token\""* ]] || return 0
    stop_step && rm -f "$node_dir/current" "$node_dir"/steps/run-* && note_start "$json"
}

note_start() { write_line "$node_dir/start" "$(boot) $1"; }

# keep_token TOKEN: only the shell itself handles it, so it shows in no command line.
keep_token() {
    local file=$HOME/.ray/auth_token
    umask 077
    mkdir -p "${file%/*}" && printf '%s' "$1" >"$file.$$" && mv -f "$file.$$" "$file"
}

# ---- Steps ----

# Output before the redirection is the start-up files' own, and is kept apart from the command's.
# shellcheck disable=SC2016
LOGIN='[ ! -f ~/.bashrc ] || source ~/.bashrc; exec >>"$RAYFLEET_STEP.out" 2>&1
source "$RAYFLEET_STEP.env"; : >>"$RAYFLEET_STEP.began"; (eval "$(<"$RAYFLEET_STEP.command")")'
# shellcheck disable=SC2016
RUNNER='bash --login -i -c "$1" >"$RAYFLEET_STEP.login" 2>&1 9>&-; status=$?
if [[ ! -e $RAYFLEET_STEP.began ]]; then
    status=1
    { cat "$RAYFLEET_STEP.login"; echo "The login shell ended in its start-up files."; } >>"$RAYFLEET_STEP.out"
fi
echo "$status $2" >"$RAYFLEET_STEP.status"'

# Ends the step that is running, or what remains of one that died. Daemons of finished steps stay.
stop_step() {
    read_line "$node_dir/current"
    [[ ! $line || -e $node_dir/steps/${line% *}.status ]] || end_all 0 with_variable "RAYFLEET_RUN=${line#* }"
}

# step DIGEST KEY ATTEMPT OFFSET ENVIRONMENT COMMAND: starts the step unless it runs or has run, and follows it.
# The runner inherits the lock, so the lock is free exactly when no step runs.
step() {
    local step=$node_dir/steps/$2 offset=$4 wait=0 launched='' before
    exec 9>>"$node_dir/lock" || return
    while :; do
        before=$offset
        if ! flock -w "$wait" 9; then
            follow
        elif read_line "$step.status" && [[ $line == "0 "* || $line == *" $3" ]]; then
            [[ ! -s $step.out ]] || follow
            reply exit "${line%% *}" "$([[ $line == "0 "* ]] || tail -c 4000 "$step.out" | encode)"
            return
        elif [[ $launched ]] || ! record_is "$1"; then
            reply died
            return
        else
            launch "$2" "$3" "$5" "$6" || return
            launched=1 offset=0
            exec 9>&- 9>>"$node_dir/lock"
        fi
        ((wait = wait && offset == before ? (wait < 3 ? wait * 2 : 5) : 1)) # Its end is seen at once anyway.
    done
}

launch() {
    local run old=("$step".*)
    read -r run </proc/sys/kernel/random/uuid
    stop_step && echo "$1 $run" >"$node_dir/current" && { [[ ! -e ${old[0]} ]] || rm -f "$step".*; } &&
        : >"$step.out" && printf '%s' "$3" >"$step.env" && printf '%s' "$4" >"$step.command" || return
    set -m # Without job control, a background job ignores SIGINT, and so would Ray.
    # Without SPT_NOENV, Ray's agents write their titles over their environment, and so over our markers.
    SPT_NOENV=1 RAYFLEET_NODE=${marker#*=} RAYFLEET_STEP=$step RAYFLEET_RUN=$run \
        setsid bash --norc -c "$RUNNER" rayfleet-step "$LOGIN" "$2" </dev/null >/dev/null 2>&1 &
    disown
    set +m
    reply launched
}

# Sends new output, at most the last 64 KiB of it, with the step's age and silence in seconds.
follow() {
    local size changed began now data=
    read -r -d '' size changed _ began < <(exec stat -c '%s %Y' "$step.out" "$step.command" 2>/dev/null)
    [[ $began ]] || { reply alive; return; }
    ((offset <= size)) || offset=0
    ((size - offset <= 65536)) || offset=$((size - 65536))
    ((size == offset)) || data=$(tail -c "+$((offset + 1))" "$step.out" | head -c "$((size - offset))" | encode)
    offset=$size
    printf -v now '%(%s)T' -1
    reply output "$size" "$((now - began))" "$((now - changed))" "$data"
}

# in_login_shell SCRIPT: for a quick question of ours. The answer comes on descriptor 8.
in_login_shell() {
    # shellcheck disable=SC2016
    RAYFLEET_SCRIPT=$1 setsid -w bash --login -i -c \
        '[ ! -f ~/.bashrc ] || source ~/.bashrc; eval "$RAYFLEET_SCRIPT" >&8 2>&8' \
        8>&1 >/dev/null 2>&1 </dev/null
}

# ---- Looking ----

list_ray() {
    local pid owner
    while read -r pid owner; do reply ray "$pid" "$owner"; done < <(ray_processes)
    reply cpus "$(getconf _NPROCESSORS_ONLN)"
}

# Replies "socket PORT(hex) STATE UID INODE", "holder INODE PID", "user UID NAME", "owner PID UID"
# and "command PID TEXT".
list_sockets() {
    awk '$10 ~ /^[1-9]/ { sub(/.*:/, "", $2); print "@rf\tsocket\t" $2 "\t" $4 "\t" $8 "\t" $10 }' \
        /proc/net/tcp /proc/net/tcp6 2>/dev/null
    find /proc/[0-9]*/fd -maxdepth 1 -lname 'socket:*' -printf '%l %h\n' 2>/dev/null |
        awk '{ gsub(/[^0-9 ]/, ""); print "@rf\tholder\t" $1 "\t" $2 }'
    awk -F: '{ print "@rf\tuser\t" $3 "\t" $1 }' /etc/passwd
    find /proc/[0-9]* -maxdepth 0 -printf '@rf\towner\t%f\t%U\n' 2>/dev/null
    list_commands /proc/[0-9]*
}

# Processes end while they are being read, which grep passes over and awk does not.
list_commands() {
    printf '%s/cmdline\0' "$@" | xargs -0 grep -asHz '' | tr '\n\t\0' '  \n' | awk -F/ '
        length(command[$3]) < 300 { pid = $3; sub(/^[^:]*:/, ""); command[pid] = command[pid] $0 " " }
        END { for (pid in command) print "@rf\tcommand\t" pid "\t" substr(command[pid], 1, 300) }'
}

# Lines of Ray's logs, since the last start began, that tell why it did not come up.
ray_complaints() {
    find "${1:-${RAY_TMPDIR:-/tmp}/ray}"/session_2*/logs -maxdepth 1 -type f -newer "$node_dir/current" \
        \( -name 'raylet*' -o -name 'gcs_server*' -o -name '*agent*' \) -print0 2>/dev/null |
        xargs -0 -r grep -hiE -m 2 'failed to (start the grpc server|bind)|address already in use|check failed' |
        cut -c 1-600 | while IFS= read -r text; do reply complaint "${text//$'\t'/ }"; done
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

# Replies with how many GPUs this user can see here.
count_gpus() {
    if command -v nvidia-smi >/dev/null; then
        reply gpus "$(timeout 30 nvidia-smi -L 2>/dev/null | grep -c '^GPU')"
    else
        reply gpus "$(find /dev -maxdepth 1 -name 'nvidia[0-9]*' | grep -c .)"
    fi
}

# list_usage ONLY_MARKED: "usage PID START TICKS" for this user's processes, but not for Ray's daemons or this call.
list_usage() {
    local uptime pids daemons
    read -r uptime _ </proc/uptime
    reply clock "$uptime" "$(getconf CLK_TCK)"
    if [[ $1 ]]; then pids=$(with_variable "$marker"); else pids=$(matching comm -vxE 'sshd.*'); fi
    [[ ! $(matching comm -x raylet) ]] || reply raylet
    daemons=$(matching comm -x raylet; matching cmdline -zE "$RAY_DAEMONS|^rayfleet-call\$")
    pids=$(grep -vxF -e "${daemons:-none}" -e '' <<<"$pids" | sed 's|^|/proc/|')
    [[ $pids ]] || return 0
    # shellcheck disable=SC2086
    list_commands $pids
    # shellcheck disable=SC2086
    printf '%s/stat\0' $pids | xargs -0 grep -ash '' | awk '{ pid = $1; sub(/.*\) /, "")
        printf "@rf\tusage\t%s\t%s\t%.0f\n", pid, $20, $12 + $13 + $14 + $15 }'
    command -v nvidia-smi >/dev/null || return 0
    timeout 10 nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits |
        awk '$1 ~ /^[0-9]+$/ { print "@rf\tgpu\t" $1 }'
    timeout 10 nvidia-smi --query-compute-apps=pid --format=csv,noheader | awk '{ print "@rf\tgpu-process\t" $1 }'
}

# ---- Leaving ----

# keep_watch TERMS SCRIPT: a word for watchdog.sh, which is started unless it runs. Empty terms end it.
keep_watch() {
    local terms=$node_dir.watchdog
    [[ $1 ]] || { rm -f "$terms"; return; }
    read_line "$terms"
    [[ $line == "$1" ]] || { make_dirs "${terms%/*}" && write_line "$terms" "$1"; } || return
    touch "$terms" || return # This works on a full disk too.
    if flock -n "$terms.lock" true; then
        write_line "$terms.sh" "$2" && setsid -f bash --norc "$terms.sh" "$terms" </dev/null &>/dev/null || return
    fi
    PATH=$PATH:/usr/sbin:/sbin command -v shutdown >/dev/null || { echo "it has no \`shutdown\`"; return 1; }
    { sudo -n true || sudo -n -l shutdown; } &>/dev/null || { echo "\`sudo -n shutdown\` is not allowed there"; return 1; }
}

# Replies with the record's digest if Ray was started here, after ending a setup or start that still runs.
started_record() {
    [[ -e $node_dir/start ]] || return 0
    read_line "$node_dir/current"
    [[ $line == run-release-* ]] || stop_step || return
    read_line "$node_dir/record"
    [[ $line != "$(identity) "* ]] || reply record "${line##* }"
}

# vacate [unmarked]: stops the running step and Ray. What setup left on the disk stays, and so does its record.
# A Ray without our marker may be a colleague's, unless this cluster has started Ray here.
vacate() {
    [[ ! -e $node_dir/start ]] || set -- unmarked
    stop_step && remove_container && stop_ray node "$@" && rm -f "$node_dir/start"
}

# authorize_key KEY: lets the head in with the key that was made for this cluster.
authorize_key() {
    local file=$HOME/.ssh/authorized_keys
    grep -qsF -- "$1" "$file" && return
    revoke_key && make_dirs "${file%/*}" && (umask 077 && : >>"$file") || return
    [[ ! $(tail -c 1 "$file") ]] || echo >>"$file"
    echo "$1 $key_tag" >>"$file"
}

revoke_key() {
    local file=$HOME/.ssh/authorized_keys
    ! grep -qs " $key_tag\$" "$file" || sed -i --follow-symlinks "/ $key_tag\$/d" "$file"
}

forget_node() {
    revoke_key
    withdraw_offers '[0-9a-f]*'
    rm -rf "$node_dir" "$homes"
    rmdir "$cluster_dir/nodes" "$cluster_dir" "${homes%/*}" 2>/dev/null
    return 0
}
