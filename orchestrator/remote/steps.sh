# Runs the user's commands, detached, and follows their output.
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
# On a full disk, the status takes the room of the environment.
# shellcheck disable=SC2016
RUNNER='exec 61>>"$RAYFLEET_STEP.out"; exec 62> >(exec 9>&-; eval "$3")
bash --login -i -c "$1" >"$RAYFLEET_STEP.login" 2>&1 9>&-; status=$?
if [[ ! -e $RAYFLEET_STEP.began ]]; then
    status=1
    { cat "$RAYFLEET_STEP.login"; echo "The login shell ended in its start-up files."; } >>"$RAYFLEET_STEP.out"
fi
echo "$status $2" >"$RAYFLEET_STEP.status" || { : >"$RAYFLEET_STEP.env"; echo "$status $2" >"$RAYFLEET_STEP.status"; }'

# Ends the step that is running, or what remains of one that died. Daemons of finished steps stay.
stop_step() {
    read_line "$node_dir/current"
    [[ ! $line || -s $node_dir/steps/${line% *}.status ]] || end_all 0 with_variable "RAYFLEET_RUN=${line#* }"
}

# step DIGEST KEY ATTEMPT OFFSET ENVIRONMENT COMMAND: starts the step unless it runs or has run, and follows it.
# The runner inherits the lock, so the lock is free exactly when no step runs.
step() {
    local step=$node_dir/steps/$2 offset=$4 wait=0 launched='' before is_held
    # shellcheck disable=SC2086
    require $STEP_PROGRAMS || return
    exec 9>>"$node_dir/lock" || { find_full_disk; return 1; }
    while :; do
        before=$offset
        take_lock 9 "$wait"
        is_held=$?
        ((is_held < 2)) || return 1
        if ((is_held)); then
            follow
        elif read_line "$step.status" && [[ $line == "0 "* || $line == *" $3" ]]; then
            [[ ! -s $step.out ]] || follow
            if [[ $line == "0 "* ]]; then reply exit 0 '' ''; else report_failure "${line%% *}"; fi
            return
        elif [[ $launched ]] || ! record_is "$1"; then
            find_full_disk
            reply died
            return
        else
            launch "$2" "$3" "$5" "$6" || { find_full_disk; return 1; }
            launched=1 offset=0
            exec 9>&- 9>>"$node_dir/lock"
        fi
        ((wait = wait && offset == before ? (wait < 3 ? wait * 2 : 5) : 1)) # Its end is seen at once anyway.
    done
}

# The output is read before what was cut from it, so that a cut between the two loses nothing.
report_failure() {
    find_full_disk
    reply exit "$1" "$(tail -c 4000 "$step.out" | encode)" "$([[ ! -s $step.earlier ]] || encode <"$step.earlier")"
}

launch() {
    local run old=("$step".*)
    read -r run </proc/sys/kernel/random/uuid
    stop_step && echo "$1 $run" >"$node_dir/current" && { [[ ! -e ${old[0]} ]] || rm -f "$step".*; } &&
        : >"$step.out" && printf '%s' "$3" >"$step.env" && printf '%s' "$4" >"$step.command" || return
    # It may print a secret.
    [[ ! -e $node_dir/variables ]] || (umask 077 && rm -f "$step.out" && : >"$step.out" && : >"$step.earlier") || return
    set -m # Without job control, a background job ignores SIGINT, and so would Ray.
    # Without SPT_NOENV, Ray's agents write their titles over their environment, and so over our markers.
    SPT_NOENV=1 RAYFLEET_NODE=${marker#*=} RAYFLEET_STEP=$step RAYFLEET_RUN=$run \
        setsid bash --norc -c "$RUNNER" rayfleet-step "$LOGIN" "$2" "$TRIMMER" </dev/null >/dev/null 2>&1 &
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
# Without job control, setsid does not fork, and so is waited for.
in_login_shell() {
    # shellcheck disable=SC2016
    RAYFLEET_SCRIPT=$1 setsid bash --login -i -c \
        '[ ! -f ~/.bashrc ] || source ~/.bashrc; eval "$RAYFLEET_SCRIPT" >&8 2>&8' \
        8>&1 >/dev/null 2>&1 </dev/null
}
