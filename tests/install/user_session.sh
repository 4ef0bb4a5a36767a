#!/bin/sh
# Usage: user_session.sh UID COMMAND...
# Runs COMMAND as a throw-away user who has a real `systemd --user`.
# Start it as root, and as process 1 of new mount, pid, network and cgroup namespaces.
set -eu
[ $$ = 1 ] || { echo "refusing to run outside a new pid namespace" >&2; exit 1; }
uid=$1
shift
export XDG_RUNTIME_DIR="/run/user/$uid"
group="/sys/fs/cgroup/cachefix-test-${HOME##*/}"

# Exit status 77 says that this machine does not allow the session.
{ ip link set lo up && mount -t tmpfs tmpfs /run && mount -t cgroup2 none /sys/fs/cgroup && mkdir "$group"; } ||
    exit 77
clean_up() {
    echo 1 >"$group/cgroup.kill"
    while grep -q 'populated 1' "$group/cgroup.events"; do sleep 0.05; done
    find "$group" -depth -type d -exec rmdir {} +
}
trap clean_up EXIT

mkdir -p /run/systemd/system "$XDG_RUNTIME_DIR"
echo "tester:x:$uid:$uid::$HOME:/bin/sh" >/run/passwd
mount --bind /run/passwd /etc/passwd
chown -R "$uid:$uid" "$group" "$XDG_RUNTIME_DIR" "$HOME"
as_user="setpriv --reuid $uid --regid $uid --clear-groups"
sh -c "echo \$\$ >$group/cgroup.procs && exec env -i HOME=$HOME PATH=$PATH XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR \
    $as_user /lib/systemd/systemd --user --log-target=console" >&2 &
timeout 100 $as_user "$@"
