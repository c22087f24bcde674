# The launcher's measurements of its cgroup, v1 or v2. It defines _k_cgroup, _k_proc and _k_queue_event, then
# sources this file.
#
# The cgroup's own peak includes page cache, and cannot be reset through a read-only mount. So a container's peak is
# the largest of three lower bounds: the peak RSS of one process, the sampled anonymous and shared memory of all
# processes, and the cgroup's peak less everything that may have been cache.
# shellcheck shell=busybox disable=SC2154

_k_read_field() {
  while read -r _k_key _k_value; do
    [ "$_k_key" = "$2" ] && return
  done <"$_k_cgroup/$1"
  _k_value=0
}

if [ -f "$_k_cgroup/cgroup.controllers" ]; then
  _k_stat=$_k_cgroup/memory.stat _k_peak_file=$_k_cgroup/memory.peak
  _k_read_oom_kills() { _k_read_field memory.events oom_kill; }
  _k_read_cpu() { _k_read_field cpu.stat usage_usec; _k_cpu_microseconds=$_k_value; }
else
  _k_stat=$_k_cgroup/memory/memory.stat _k_peak_file=$_k_cgroup/memory/memory.max_usage_in_bytes
  _k_read_oom_kills() { _k_read_field memory/memory.oom_control oom_kill; }
  _k_read_cpu() {
    read -r _k_value <"$_k_cgroup/cpuacct/cpuacct.usage"
    _k_cpu_microseconds=$((_k_value / 1000))
  }
fi
_k_cpu_microseconds=0 _k_value=0 _k_previous_peak=0

# Sets _k_peak to the cgroup's peak, or to 0 if the kernel has none (v2 before Linux 5.19).
_k_read_peak() { read -r _k_peak <"$_k_peak_file" || _k_peak=0; }

# RSS counts mapped pages that are charged to another cgroup, so it may be higher than this one's limit.
_k_limit_rss() {
  _k_read_peak
  _k_value=$(($1 > _k_peak && _k_peak > 0 ? _k_peak : $1))
}

_k_report_usage() {
  # shellcheck disable=SC2046
  set -- $(grep -shE '^(rss|anon|shmem|VmHWM:)[[:space:]]' "$_k_stat" "$_k_proc"/[0-9]*/status | awk '
    $1 == "VmHWM:" { if ($2 > kib) kib = $2; next }
    { used += $2 }
    END { printf "%.0f %.0f", used, kib * 1024 }')
  [ $# = 2 ] || return
  _k_limit_rss "$2"
  echo "peak $_k_value"
  _k_read_cpu
  _k_read_oom_kills
  echo "usage $_k_id $1 $_k_cpu_microseconds $_k_value"
}

# Whether the slot's earlier containers stayed below 16 MiB. Any substantial use by the next one then raises the
# cgroup's peak, so it runs without `time`, which saves one exec.
_k_has_low_peak() { [ $((_k_previous_peak > 0 && _k_previous_peak < 16 << 20)) = 1 ]; }

# After a command whose largest process had a peak RSS of $1 bytes, or 0 if that was not measured.
_k_queue_peak() {
  _k_limit_rss "$1"
  [ "$1" = 0 ] || _k_queue_event "peak $_k_value"
  # A peak that this container did not raise by 8 MiB, or that one process explains, needs no further process.
  if [ $((_k_peak - _k_previous_peak > 8 << 20 && _k_peak - $1 > 8 << 20)) = 1 ] && [ -r "$_k_proc/1/io" ]; then
    # Cache that has since been freed was read or written by a process that PID 1 has reaped.
    _k_value=$(grep -sh '' "$_k_stat" "$_k_proc/1/io" "$_k_cgroup/memory/memory.kmem.max_usage_in_bytes" |
      awk -v peak="$_k_peak" '
      $1 == "active_file" || $1 == "inactive_file" { cache += $2 }
      $1 == "read_bytes:" || $1 == "write_bytes:" { transferred += $2 }
      $1 == "slab" || NF == 1 { kernel += $NF }
      END { printf "%.0f", peak - kernel - (cache > transferred ? cache : transferred) }')
    _k_queue_event "peak $_k_value"
  fi
  _k_previous_peak=$_k_peak
}
