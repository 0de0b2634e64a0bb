# shellcheck shell=bash disable=SC2034
# What the lab's scripts share. Sourced, not run.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repo=$(cd "$here/../../.." && pwd)
# Tools and images that outlive a checkout.
cache=${AZDISK_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/azdisk-lab}
# This checkout's programs and images.
built=$repo/bin/lab
# One cluster's files. Its logs stay until the next one starts.
state=${AZDISK_LAB_STATE:-$repo/bin/cluster}
# A tmpfs, seen only inside the lab.
mem=$state/mem

PATH=$built:$cache/bin:$cache/kubernetes/bin:$cache/helm/bin:$PATH:/usr/sbin:/sbin
# Documentation addresses, on loopback interfaces that only the lab has.
service_net=198.51.100
node_net=192.0.2
pod_net=203.0.113
node_count=3

say() { printf '%(%T)T %s\n' -1 "$*" >&2; }

die() {
	echo "error: $*" >&2
	exit 1
}

need_root() { [[ $EUID == 0 ]] || die "the test cluster needs root for namespaces, mounts and loop devices"; }

# await SECONDS WHAT COMMAND... repeats a command until it succeeds.
await() {
	local deadline=$((SECONDS + $1)) what=$2
	shift 2
	until "$@" &>/dev/null; do
		((SECONDS < deadline)) || die "timed out waiting for $what; see $state/logs"
		sleep 0.5
	done
}

# once NAME KEY COMMAND... runs a command unless it last succeeded with the same key.
once() {
	local stamp=$cache/stamps/$1 key
	key=$({ declare -f "$3" && echo "$2"; } | sha256sum)
	[[ -f $stamp && $(<"$stamp") == "$key" ]] && return
	say "preparing $1"
	rm -f "$stamp"
	"${@:3}"
	mkdir -p "$cache/stamps"
	echo "$key" >"$stamp"
}

# daemon NAME COMMAND... starts a command with a log of its own.
daemon() { "${@:2}" &>>"$state/logs/$1.log" & }

# The lab's network namespaces have no links between them. `offer NAME PORT`
# in one and `reach NAME ADDRESS PORT` in another join them through a socket file.
offer() { daemon relays env -C "$mem" socat "UNIX-LISTEN:$1.sock,fork,backlog=256" "TCP:127.0.0.1:$2,nodelay"; }
reach() { daemon relays env -C "$mem" socat "TCP-LISTEN:$3,bind=$2,fork,reuseaddr,nodelay,backlog=256" "UNIX:$1.sock"; }

# Loop devices belong to no namespace. The lab's are those backed by its tmpfs:
# the simulator's disks, and those that a kubelet stacks on raw block volumes.
own_loops() {
	losetup --list --noheadings --output NAME,BACK-MAJ:MIN | awk -v ours="$(mountpoint --fs-devno "$mem")" '$2 == ours {print $1}' | sort
}
