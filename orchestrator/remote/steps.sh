# Runs lists of the user's commands, detached, and follows their output.
# shellcheck shell=bash disable=SC2154

# Output before the redirection is the start-up files' own, and is kept apart from the command's.
# shellcheck disable=SC2016
LOGIN='[ ! -f ~/.bashrc ] || source ~/.bashrc; exec >&61 2>&1 61>&-
source "$RAYFLEET_STEP.env"; [ ! -f "${RAYFLEET_STEP%/*}/../variables" ] || source "${RAYFLEET_STEP%/*}/../variables"
: >>"$RAYFLEET_STEP.began"; (eval "$(<"$RAYFLEET_STEP.command")")'
# Empties the output when it passes 8 MiB, and keeps its end. It lives as long as the command, or a daemon of it,
# holds descriptor 62, even once a later setup has deleted the file. The output does not pass through it, so its
# death breaks no pipe of the user's.
# shellcheck disable=SC2016
TRIMMER='wait=0.2 is_open=1
while ((is_open)); do
    read -r -t "$wait" _
    is_open=$(($? > 128)) wait=1 before=$size
    read -r _ size </proc/self/fdinfo/61
    ((size == before)) && continue
    wait=0.2
    ((size < 8 << 20)) && continue
    [[ ! $RAYFLEET_STEP.out -ef /proc/self/fd/61 ]] || tail -c 4000 "$RAYFLEET_STEP.out" >"$RAYFLEET_STEP.earlier"
    : >/proc/self/fd/61
done'
# Usage: LOGIN TRIMMER RECORD ATTEMPT RUN KEY... It goes on until a step fails, and prints a line as each ends.
# Each has a session and a mark of its own, so that ending one spares the daemons of those before it.
# On a full disk, the status takes the room of the environment.
# shellcheck disable=SC2016
RUNNER='dir=$RAYFLEET_RUNNER; unset RAYFLEET_RUNNER; trap : PIPE
for key in "${@:6}"; do
    export RAYFLEET_STEP=$dir/steps/$key RAYFLEET_RUN=$5-$key
    IFS= read -r record <"$dir/record" && [[ $record == "$3" ]] && echo "$key $RAYFLEET_RUN" >"$dir/current" || break
    [[ ! -e $dir/variables ]] || (umask 077 && : >"$RAYFLEET_STEP.out" && : >"$RAYFLEET_STEP.earlier") || break
    exec 61>>"$RAYFLEET_STEP.out" && exec 62> >(exec bash --norc -c "$2" rayfleet-step 9>&- >/dev/null) || break
    setsid bash --login -i -c "$1" >"$RAYFLEET_STEP.login" 2>&1 9>&-; status=$?
    exec 61>&- 62>&-
    if [[ ! -e $RAYFLEET_STEP.began ]]; then
        status=1
        { cat "$RAYFLEET_STEP.login"; echo "The login shell ended in its start-up files."; } >>"$RAYFLEET_STEP.out"
    fi
    echo "$status $4" >"$RAYFLEET_STEP.status" ||
        { : >"$RAYFLEET_STEP.env"; echo "$status $4" >"$RAYFLEET_STEP.status"; } || break
    ((status == 0)) || break
    echo
done
: >"$dir/runner"'

# Ends the runner, and the step that is running or what remains of one that died. Daemons of finished steps stay.
stop_step() {
    [[ ! -s $node_dir/runner ]] || end_all 0 with_variable "RAYFLEET_RUNNER=$node_dir" || return
    read_line "$node_dir/current"
    [[ ! $line || -s $node_dir/steps/${line% *}.status ]] || end_all 0 with_variable "RAYFLEET_RUN=${line#* }"
}

# run_steps DIGEST ATTEMPT OFFSET STOP-KEY ENVIRONMENT [KEY PRELUDE COMMAND]...
# Starts those that neither run nor have run, and follows them. It returns only if all succeed, and else exits.
# The step STOP-KEY only stops Ray. The runner inherits the lock, so the lock is free exactly when no step runs.
run_steps() {
    local digest=$1 attempt=$2 offset=$3 stop_key=$4 environment=$5 step wait=0 before launched='' has_lock='' hears=''
    shift 5
    # shellcheck disable=SC2086
    require $STEP_PROGRAMS || exit
    exec 9>>"$node_dir/lock" || { find_full_disk; exit 1; }
    while (($#)); do
        [[ $step == "$node_dir/steps/$1" ]] || reply step
        step=$node_dir/steps/$1 before=$offset
        if read_line "$step.status" && [[ $line == "0 "* || $line == *" $attempt" ]]; then
            [[ ! -s $step.out ]] || follow
            [[ $line == "0 "* ]] || { report_failure "${line%% *}"; exit 0; }
            reply exit 0 '' ''
            offset=0 wait=$((wait > 0))
            shift 3
        elif [[ ! $has_lock ]]; then
            await_runner "$wait" || exit
            [[ $has_lock || -s $step.status && $hears ]] || follow
            ((wait = wait && offset == before ? (wait < 3 ? wait * 2 : 5) : 1)) # Its end is seen at once anyway.
        elif [[ $launched ]] || ! record_is "$digest"; then
            find_full_disk
            reply died
            exit 0
        elif [[ $1 == "$stop_key" && ! $(ray_processes) ]] && echo "0 $attempt" >"$step.status"; then
            reply skipped
        else
            launch "$@" || { find_full_disk; exit 1; }
            launched=1 offset=0 has_lock='' hears=1
            exec 9>&- 9>>"$node_dir/lock"
        fi
    done
    exec 9>&- 5<&-
}

# await_runner SECONDS: sets `has_lock` once none runs. From one that this call has started, it hears of each step.
await_runner() {
    if [[ $hears ]]; then
        read -r -t "$1" -u 5 _
        (($? != 1)) || hears=''
        return 0
    fi
    take_lock 9 "$1"
    case $? in 0) has_lock=1 ;; 2) return 1 ;; esac
}

# The output is read before what was cut from it, so that a cut between the two loses nothing.
report_failure() {
    find_full_disk
    reply exit "$1" "$(tail -c 4000 "$step.out" | encode)" "$([[ ! -s $step.earlier ]] || encode <"$step.earlier")"
}

# launch [KEY PRELUDE COMMAND]...: the commands are in files, where `ray stop` and other users do not look.
launch() {
    local run file old keys=()
    read -r run </proc/sys/kernel/random/uuid
    stop_step || return
    while (($#)); do
        if ! is_done "$1"; then
            file=$node_dir/steps/$1 old=("$node_dir/steps/$1".*) keys+=("$1")
            [[ ! -e ${old[0]} ]] || rm -f "${old[@]}" || return
            printf '%s' "$environment$2" >"$file.env" && printf '%s' "$3" >"$file.command" || return
        fi
        shift 3
    done
    echo >"$node_dir/runner" && exec 5< <(:) && exec 6>/proc/self/fd/5 || return
    set -m # Without job control, a background job ignores SIGINT, and so would Ray.
    # Without SPT_NOENV, Ray's agents write their titles over their environment, and so over our markers.
    SPT_NOENV=1 RAYFLEET_NODE=${marker#*=} RAYFLEET_RUNNER=$node_dir setsid bash --norc -c "$RUNNER" rayfleet-step \
        "$LOGIN" "$TRIMMER" "$me $digest" "$attempt" "$run" "${keys[@]}" </dev/null >&6 2>/dev/null 5<&- 6>&- &
    disown
    set +m
    exec 6>&-
}

# Sends new output, at most the last 64 KiB of it, with the step's age and silence in seconds.
follow() {
    local size changed began now data=
    [[ ! -e $step.out ]] ||
        read -r -d '' size changed _ began < <(exec stat -c '%s %Y' "$step.out" "$node_dir/current" 2>/dev/null)
    [[ $began ]] || { reply alive; return; }
    ((offset <= size)) || offset=0
    ((size - offset <= 65536)) || offset=$((size - 65536))
    ((size == offset)) || data=$(tail -c "+$((offset + 1))" "$step.out" | head -c "$((size - offset))" | encode)
    offset=$size
    printf -v now '%(%s)T' -1
    reply output "$size" "$((now - began))" "$((now - changed))" "$data"
}

# in_login_shell SCRIPT: for a quick question of ours. The answer comes on descriptor 8.
# Without job control, setsid does not fork, and so is waited for.
in_login_shell() {
    # shellcheck disable=SC2016
    RAYFLEET_SCRIPT=$1 setsid bash --login -i -c \
        '[ ! -f ~/.bashrc ] || source ~/.bashrc; eval "$RAYFLEET_SCRIPT" >&8 2>&8' \
        8>&1 >/dev/null 2>&1 </dev/null
}
