#!/usr/bin/env bash
# Ends every process of a node at once, or boots it again from its files. Azure is not told.
#   lab.sh run power.sh off|on INDEX
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=azure.sh
source "$here/azure.sh"
[[ -n ${AZDISK_LAB_INSIDE:-} && $# == 2 ]] || die "usage: lab.sh run $0 off|on INDEX"
index=$2
pid_file=$mem/$(node_name "$index").pid

case $1 in
off)
	pid=$(<"$pid_file")
	kill -KILL "$pid"
	await 120 "the node to stop" test ! -e "/proc/$pid"
	rm -f "$pid_file" "$mem/kubelet$index.sock"
	;;
on)
	[[ ! -e $pid_file ]] || die "node $index is running"
	# A real boot would also be rid of the loop devices that the kubelet had stacked on raw volumes. Their files' mounts are gone.
	for loop in $(own_loops); do
		[[ $(losetup --noheadings --output BACK-FILE "$loop") != /@(| \(deleted\)) ]] || losetup --detach "$loop"
	done
	cd "$mem"
	daemon "node$index" setsid unshare --pid --fork --mount --uts --net "$here/node.sh" "$index"
	await 30 "the node's first process" test -s "$pid_file"
	;;
*) die "$1 is neither off nor on" ;;
esac
