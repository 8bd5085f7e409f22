# Keeps the servers' data in memory if there is room. Sourced by the scripts that run tests.
#
# On a busy disk, a flush can stall a server for longer than a lease. No test depends on flushes.
if [[ -z ${TMPDIR:-} && -w /dev/shm ]] && (($(df -k --output=avail /dev/shm | tail -n 1) > 8 << 20)); then
    export TMPDIR=/dev/shm
fi
