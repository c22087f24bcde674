#!/bin/sh
# PID 1 of `main`. It runs under the static busybox that the sidecar copies into the pod, so it needs nothing from
# the user's image and behaves the same in every image. It exchanges lines with the sidecar over three named pipes:
#
#   requests   run ID [wipe] | wipe ID | source    with `wipe`, a success without outputs is wiped at once
#   signals    ID stop | ID tick | ID SIGNAL       read by a subshell while ID runs
#   events     ready | usage ID MEMORY CPU OOM_KILLS | copied ID STREAM BYTES | peak BYTES | exit CODE OOM_KILLS CPU
#              ended [wiping] | wiped clean | wiped changed | sourced STATUS
#
# Variables start with _k_ because the user's own are in the same environment.
# shellcheck shell=busybox

_k_tools=${0%/*}

# dash drops variables such as `a.b` when it starts a program. Print them, quoted, for the bootstrap to pass on.
if [ "$1" = environ ]; then
  while IFS= read -r -d '' _k_entry; do
    case ${_k_entry%%=*} in
      [0-9]* | *[!A-Za-z0-9_]*) printf "'%s' " "${_k_entry//\'/\'\\\'\'}" ;;
    esac
  done
  exit 0
fi

_k_work=$1 _k_termination_log=$2 _k_shm=$3 _k_exit_code=0

# `kill -1` signals every visible process, so the container must have its own PID namespace.
if [ $$ != 1 ]; then
  echo "kyarn: the launcher is not PID 1; the pod must not share a process namespace" | tee "$_k_termination_log" >&2
  exit 1
fi

# Opening the pipes blocks indefinitely if the sidecar has crashed, so SIGTERM must end this step.
trap exit TERM
exec 3<"$_k_tools/requests" 4<"$_k_tools/signals" 5>"$_k_tools/events" 7<>"$_k_tools/rusage" 9<>"$_k_tools/started"
exec 6>&2 2>/dev/null </dev/null
trap - TERM

# Each write wakes the sidecar, which costs more than a short command. So events wait until a slow step or the end.
_k_events=''
_k_queue_event() {
  _k_events="$_k_events$1
"
}
_k_flush_events() {
  [ -z "$_k_events" ] || printf %s "$_k_events" >&5
  _k_events=''
}
trap _k_flush_events EXIT

_k_cgroup=/sys/fs/cgroup _k_proc=/proc
# shellcheck source=operator/kyarn/sidecar/usage.sh
. "$_k_tools/usage.sh"

# Makes logs and outputs readable by the sidecar, which may be another user.
# chmod does not descend into a directory of another owner, so it is given the directory's entries.
# MapReduce leaves a map's output in run/output.
_k_fix_permissions() {
  set --
  for _k_directory in "$_k_work/logs/$_k_id" "$_k_work/out/$_k_id" "$_k_work/run/output"; do
    for _k_entry in "$_k_directory"/* "$_k_directory"/.[!.]* "$_k_directory"/..?*; do
      case ${_k_entry#"$_k_work/logs/$_k_id/"} in
        stdout | stderr | launch_container.sh) ;;
        *) [ -e "$_k_entry" ] && set -- "$_k_directory" "$@" && break ;;
      esac
    done
  done
  # Usually there is no such file, and then no process is started.
  [ $# = 0 ] || find "$@" -mindepth 1 -maxdepth 1 ! -type l -exec "$_k_tools/busybox" chmod -R a+rwX {} +
}

# The sidecar follows links from the output directory into the work directory.
_k_fix_link_target_permissions() {
  [ -z "$(find "$_k_work/out/$_k_id" -type l -print -quit)" ] ||
    find "$_k_work/run/$_k_id" -mindepth 1 -maxdepth 1 ! -type l -exec "$_k_tools/busybox" chmod -R a+rX {} +
}

_k_ignore_signals() { trap '' HUP INT QUIT USR1 USR2 TERM PIPE; }

# Signals every process group but the launcher's, in which `time` must survive to report on the command.
_k_send_signal() {
  _k_groups=' '
  for _k_entry in /proc/[0-9]*/stat; do
    _k_line=
    IFS= read -r -d '' _k_line <"$_k_entry"
    _k_line=${_k_line##*) ? } # PID (NAME) STATE PARENT GROUP ...
    _k_line=${_k_line#* }
    _k_group=${_k_line%% *}
    case " 0 1  $_k_groups" in
      *" $_k_group "*) ;;
      *) _k_groups="$_k_groups$_k_group " ;;
    esac
  done
  # A launch script that has not reached setsid is still in the launcher's group.
  [ "$_k_groups" != ' ' ] || _k_groups=1
  for _k_group in $_k_groups; do
    kill "-$1" "-$_k_group"
  done
}

_k_stop_command() {
  echo stopped >>"$_k_termination_log"
  _k_send_signal TERM
}

# Reports how many bytes the process $2 has read from the named pipe $1.
_k_report_copied_bytes() { read -r _k_key _k_value <"/proc/$2/io" && echo "copied $_k_id $1 $_k_value"; }

_k_serve_signals() {
  _k_ignore_signals
  # A signal would be lost before the command's process exists.
  while read -r _k_line <&9 && [ "$_k_line" != "$_k_run_count" ]; do :; done
  while read -r _k_target_id _k_request; do
    [ "$_k_target_id" = "$_k_id" ] || continue
    case $_k_request in
      stop) _k_stop_command ;;
      tick)
        _k_fix_permissions
        _k_report_usage >&5
        _k_report_copied_bytes stdout "$_k_stdout_pid" >&5
        _k_report_copied_bytes stderr "$_k_stderr_pid" >&5
        ;;
      KILL)
        _k_report_usage >&5
        kill -KILL -1
        ;;
      *) _k_send_signal "$_k_request" ;;
    esac
  done <&4
  # The pipe is closed, so the sidecar has exited and the command's result cannot be reported.
  _k_stop_command
  sleep 2
  kill -KILL -1
}

# For launch scripts. This shell would run its own applet in place of the image's program of that name.
kyarn_find() {
  kyarn_program=$1
  case $1 in */*) return ;; esac
  local IFS=: _k_directory
  for _k_directory in $PATH "$_k_tools/bin"; do
    kyarn_program=${_k_directory:-.}/$1
    [ -f "$kyarn_program" ] && [ -x "$kyarn_program" ] && return
  done
  echo "kyarn: $1: not found in the image's PATH ($PATH)" >&2
  exit 127
}

# For launch scripts: runs the command, and exits with its status.
# `time` gets the kernel's peak RSS from wait4. Its own session keeps `kill 0` in the command away from the launcher.
kyarn_exec() {
  if _k_has_low_peak; then
    # This shell stays the command's parent, as `time` would. It must not report a signal in the command's stderr.
    exec 8>&2 2>/dev/null
    (exec "$_k_tools/busybox" setsid "$@" 2>&8 8>&-)
    exit
  fi
  exec time -f 'rss %M' -o "$_k_tools/rusage" "$_k_tools/busybox" setsid "$@"
}

# `time` exits with the bare number of a fatal signal, and writes nothing if it was killed or never started.
_k_read_rusage() {
  echo end >&7
  while read -r _k_line <&7 && [ "$_k_line" != end ]; do
    case $_k_line in
      'Command terminated by signal '*) _k_exit_code=$((128 + ${_k_line##* })) ;;
      'rss '*) _k_rss=$((${_k_line##* } * 1024)) ;;
    esac
  done
}

# Copies the named pipe $1 to the log file of that name and to this shell's stdout. Run it in a subshell.
# The shell copies the first 40 bytes, which costs less than starting tee. Many streams end before that.
_k_copy_stream() {
  _k_ignore_signals
  exec <"$_k_tools/$1"
  _k_log=$_k_logs/$1 _k_text='' _k_count=0
  # The sidecar renames a file before it punches holes in it. A retry continues that file.
  [ ! -e "$_k_logs/.kyarn-$1" ] || _k_log=$_k_logs/.kyarn-$1
  while IFS= read -r -n 1 -d '' _k_byte; do
    _k_text=$_k_text$_k_byte
    if [ -z "$_k_byte" ]; then
      _k_flush_text '\0' # no variable can hold a NUL byte
    elif ! read -r -t 0; then
      _k_flush_text # the next read would block
    fi
    [ $((_k_count += 1)) -lt 40 ] || { _k_flush_text; exec tee -a "$_k_log"; }
  done
  _k_flush_text
}

# Writes _k_text, then the escape sequence $1, to _k_log and to stdout.
_k_flush_text() {
  [ -n "$_k_text$1" ] || return 0
  printf '%s%b' "$_k_text" "$1" >>"$_k_log"
  printf '%s%b' "$_k_text" "$1"
  _k_text=''
}

# Whether a process other than the launcher and its three subshells exists.
_k_has_other_process() {
  for _k_entry in /proc/[0-9]*; do
    case ${_k_entry#/proc/} in
      1 | "$_k_signal_pid" | "$_k_stdout_pid" | "$_k_stderr_pid") ;;
      *) return 0 ;;
    esac
  done
  return 1
}

_k_run_container() {
  _k_logs=$_k_work/logs/$_k_id _k_run_count=$((_k_run_count + 1))
  : >"$_k_termination_log"
  # The command writes to pipes, not files, because `echo >/dev/stderr` would truncate a file.
  _k_copy_stream stdout &
  _k_stdout_pid=$!
  _k_copy_stream stderr >&6 &
  _k_stderr_pid=$!
  _k_serve_signals &
  _k_signal_pid=$!
  # In the foreground, because a background job ignores INT and QUIT.
  # shellcheck source=/dev/null
  (
    exec >"$_k_tools/stdout" 2>"$_k_tools/stderr"
    echo "$_k_run_count" >&9
    exec 3<&- 4<&- 5>&- 6>&- 7>&- 9>&-
    . "$_k_tools/launch.sh"
  )
  _k_exit_code=$? _k_rss=0 _k_has_outputs=
  _k_read_rusage
  # The termination message preserves the exit code if the sidecar dies now, unless outputs remain to be stored.
  set -- "$_k_work/out/$_k_id"/* "$_k_work/out/$_k_id"/.[!.]* "$_k_work/out/$_k_id"/..?*
  for _k_entry; do
    [ -e "$_k_entry" ] || [ -L "$_k_entry" ] && _k_has_outputs=1 && break
  done
  [ -n "$_k_has_outputs" ] || echo "exit $_k_id $_k_exit_code" >>"$_k_termination_log"
  _k_read_cpu
  _k_read_oom_kills
  _k_queue_event "exit $_k_exit_code $_k_value $_k_cpu_microseconds"
  kill -CONT "$_k_stdout_pid" "$_k_stderr_pid" # the command may have stopped every process
  if _k_has_other_process; then
    # Processes that outlive the command run until they exit or the sidecar requests KILL.
    _k_flush_events
    wait "$_k_stdout_pid" "$_k_stderr_pid"
    while _k_has_other_process && kill -0 "$_k_signal_pid"; do
      "$_k_tools/busybox" sleep 0.02
    done
  else
    wait "$_k_stdout_pid" "$_k_stderr_pid"
  fi
  kill -KILL -1
  wait
  _k_fix_permissions
  [ -z "$_k_has_outputs" ] || _k_fix_link_target_permissions
  _k_queue_peak "$_k_rss"
  if [ "$_k_option" = wipe ] && [ "$_k_exit_code" = 0 ] && [ -z "$_k_has_outputs" ]; then
    _k_queue_event 'ended wiping'
    _k_clean_directories
  else
    _k_queue_event ended
  fi
}

_k_is_empty_directory() {
  [ -d "$1" ] && [ ! -L "$1" ] && [ -r "$1" ] && [ -w "$1" ] && [ -x "$1" ] || return
  for _k_child in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ ! -e "$_k_child" ] && [ ! -L "$_k_child" ] || return
  done
}

_k_remove_entries() {
  for _k_entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$_k_entry" ] || [ -L "$_k_entry" ] || continue
    # The sidecar renames an empty work directory for the next container, which saves an rm and a mkdir.
    [ "$_k_entry" = "$_k_work/run/$_k_id" ] && _k_is_empty_directory "$_k_entry" && continue
    _k_flush_events
    rm -rf "$_k_entry" || { chmod -R u+rwX "$_k_entry"; rm -rf "$_k_entry"; } || return
  done
}

_k_mounts() { exec cut -b1- /proc/self/mountinfo; }

# Exits if the slot cannot be reused. The sidecar's snapshot defines _k_fingerprint and the variables.
_k_clean_directories() {
  # Mounts are checked first, because rm would descend into a new one.
  [ -z "$_k_expected_mounts" ] || [ "$(_k_mounts)" = "$_k_expected_mounts" ] || exit "$_k_exit_code"
  # A WORKDIR that was removed and created again is not this shell's directory any more.
  [ ! -d . ] || [ . -ef "$PWD" ] || exit "$_k_exit_code"
  [ ! -L "$_k_work/run" ] && [ -r "$_k_work/run" ] && [ -w "$_k_work/run" ] && [ -x "$_k_work/run" ] ||
    exit "$_k_exit_code"
  _k_remove_entries "$_k_work/run" && { [ -z "$_k_shm" ] || _k_remove_entries "$_k_shm"; } || exit "$_k_exit_code"
  if [ -n "$_k_expected_fingerprint" ] && [ "$(_k_fingerprint)" = "$_k_expected_fingerprint" ]; then
    _k_queue_event 'wiped clean'
  else
    _k_queue_event 'wiped changed'
  fi
}

trap : PIPE
_k_expected_mounts='' _k_expected_fingerprint='' _k_run_count=0
echo ready >&5
while read -r _k_request _k_id _k_option <&3; do
  case $_k_request in
    run) _k_run_container ;;
    wipe) _k_clean_directories ;;
    source)
      # shellcheck source=/dev/null
      . "$_k_tools/request.sh"
      _k_queue_event "sourced $?"
      ;;
  esac
  _k_flush_events
done
exit "$_k_exit_code"
