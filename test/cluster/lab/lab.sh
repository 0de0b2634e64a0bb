#!/usr/bin/env bash
# A Kubernetes cluster of three nodes in two zones, with the simulator as its Azure.
#   lab.sh up [PORT]         start it, and with PORT offer its API at 127.0.0.1:PORT
#   lab.sh install [ARG...]  install or upgrade the chart, with more arguments for Helm;
#                            AZDISK_LAB_LOGIN=host or secret takes the place of workload identity
#   lab.sh run COMMAND...    run a command inside it, with kubectl and helm ready
#   lab.sh on NODE COMMAND...  run a command on a node
#   lab.sh loops             list its loop devices
#   lab.sh with COMMAND...   up, install, run and down
#   lab.sh bare COMMAND...   up, run and down
#   lab.sh welcome           say how to use it
#   lab.sh down              stop it and remove all but its logs
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"
need_root

# init_pid prints the lab's first process, if the recorded one still is that.
init_pid() {
	local pid
	pid=$(cat "$state/pid" 2>/dev/null) && grep -qzxF "$state" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

stopped() { ! init_pid; }
settled() { [[ -e $state/ready ]] || stopped; }

up() {
	stopped >/dev/null || die "a cluster is running already; stop it with \`make cluster-down\`"
	down
	rm -rf "$state/logs"
	mkdir -p "$state/logs" "$mem"
	chmod 700 "$state"
	say "starting the cluster; its logs are in $state/logs"
	setsid unshare --pid --mount --uts --ipc --fork --kill-child "$here/init.sh" "$state" "${1:-}" </dev/null &>"$state/logs/init.log" &
	await 30 "the lab's first process" test -s "$state/pid"
	await 900 "the cluster" settled
	if [[ ! -e $state/ready ]]; then
		tail -n 20 "$state/logs/init.log" >&2
		down
		die "the cluster did not start; see $state/logs"
	fi
}

remove_cgroups() {
	local dir
	while read -r dir; do
		[[ ! -d $dir ]] || find "$dir" -depth -type d -exec rmdir {} + || return
	done <"$state/cgroups"
}

down() {
	local pid
	# When the first process ends, the kernel ends all the others, and with them every mount.
	if pid=$(init_pid); then
		say "stopping the cluster"
		kill "$pid"
		await 120 "the cluster to stop" stopped
	fi
	[[ ! -f $state/cgroups ]] || await 120 "the cgroups to empty" remove_cgroups
	rm -rf "${state:?}"/{cgroups,kubeconfig,mem,nodes,pid,ready}
}

run() {
	local pid
	[[ -z ${AZDISK_LAB_INSIDE:-} ]] || exec "$@"
	pid=$(init_pid) || die "no cluster is running; start one with \`make cluster\`"
	nsenter --target "$pid" --pid --mount --net --wd="$PWD" env AZDISK_LAB_INSIDE="$mem" KUBECONFIG="$mem/kubeconfig" \
		KUBECACHEDIR="$mem/kube-cache" HELM_CACHE_HOME="$mem/helm" env -C "$PWD" "$@"
}

on() {
	# shellcheck disable=SC2016 # The file can be read only inside.
	run bash -c 'exec nsenter --target "$(<"$0")" --pid --mount --net --uts --cgroup "$@"' "$mem/$1.pid" "${@:2}"
}

install() {
	say "installing the chart"
	run helm upgrade --install azdisk "$repo/deploy/chart" --namespace kube-system --values "$here/values.yaml" \
		--values "$mem/azure/login-${AZDISK_LAB_LOGIN:-workload}.json" --wait --timeout 5m "$@" >/dev/null
}

bare() {
	stopped >/dev/null || die "a cluster is running already; stop it with \`make cluster-down\`"
	trap down EXIT
	up ""
	run "$@"
}

# shellcheck disable=SC2016 # The inner shell expands these.
with() { bare bash -c '"$0" install && exec "$@"' "$here/lab.sh" "$@"; }

welcome() {
	cat <<-EOF

		The cluster is ready. Its Azure is simulated. As root, try:

		  export KUBECONFIG=${state@Q}/kubeconfig PATH=${cache@Q}/kubernetes/bin:\$PATH
		  kubectl apply -f deploy/examples/statefulset.yaml
		  kubectl get pods,pvc,volumeattachments

		It cannot pull images, so pods must use busybox:stable. Stop it with \`make cluster-down\`.
	EOF
}

case ${1:-} in
up | down | run | on | install | with | bare | welcome) "$@" ;;
loops) run bash -c "$(declare -p mem && declare -f own_loops); own_loops" ;;
*) die "usage: $0 up|install|run|on|loops|with|bare|welcome|down" ;;
esac
