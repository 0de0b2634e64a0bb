#!/usr/bin/env bash
# Turns fresh process, mount, host name and network namespaces into a Kubernetes node.
#   node.sh INDEX
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=azure.sh
source "$here/azure.sh"
[[ -n ${AZDISK_LAB_INSIDE:-} ]] || die "start the lab with lab.sh"
index=$1
name=$(node_name "$index")
dir=$state/nodes/$name

unified_cgroups() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

join_cgroup() {
	echo "$1" >>"$state/cgroups"
	# After a real boot the old pods' cgroups are gone too. The kubelet would spend seconds on each before it registers.
	[[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +
	mkdir -p "$1"
	[[ $1 != /sys/fs/cgroup/cpuset/* ]] || cp "$1"/../cpuset.{cpus,mems} "$1/"
	echo $$ >"$1/cgroup.procs"
}

# The node gets a cgroup of its own as its root, so that the kubelet leaves the machine's alone.
join_cgroups() {
	local own controllers path
	own=azdisk-lab-$(<"$state/pid")-$index
	if unified_cgroups; then
		join_cgroup "/sys/fs/cgroup/$own"
		return
	fi
	while IFS=: read -r _ controllers path; do
		[[ -z $controllers ]] || join_cgroup "/sys/fs/cgroup/${controllers#name=}${path%/}/$own"
	done <<<"$(</proc/self/cgroup)"
}

mount_cgroups() {
	local controllers
	if unified_cgroups; then
		umount --lazy /sys/fs/cgroup
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		# A cgroup that holds processes cannot hand controllers down.
		mkdir /sys/fs/cgroup/system
		echo $$ >/sys/fs/cgroup/system/cgroup.procs
		sed -E 's/[^ ]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
		return
	fi
	umount --recursive /sys/fs/cgroup
	mount -t tmpfs cgroups /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		[[ -z $controllers ]] || mount --mkdir -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
	done </proc/self/cgroup
}

mount_private_files() {
	local setting
	mkdir -p "$dir"/{lib,log,etc,etc-work,sysctl}
	mount --bind "$dir/lib" /var/lib
	mount --bind "$dir/log" /var/log
	mount -t tmpfs run /run
	mount -t overlay -o "lowerdir=/etc,upperdir=$dir/etc,workdir=$dir/etc-work" etc /etc
	# The kubelet would set these for the whole machine, unless it reads what it wants.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"$dir/sysctl/${setting##*/}"
		mount --bind "$dir/sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
	done
}

connect() {
	hostname "$name"
	ip link set lo up
	ip address add "$node_net.$index/32" dev lo
	ip address add "$service_net.1/32" dev lo
	reach api 127.0.0.1 6443
	reach api "$service_net.1" 443
	offer "kubelet$index" 10250
	rm -rf /etc/cni
	mkdir -p /etc/cni/net.d
	cat >/etc/cni/net.d/pods.conf <<-EOF
		{"cniVersion": "1.0.0", "name": "pods", "type": "ptp",
		 "ipam": {"type": "host-local", "subnet": "$pod_net.$(((index - 1) * 64))/26", "routes": [{"dst": "$service_net.0/24"}]}}
	EOF
}

if [[ ${2:-} != joined ]]; then
	# This is still the lab's /proc.
	read -r lab_pid _ </proc/self/stat
	echo "$lab_pid" >"$mem/$name.pid"
	mount -t proc proc /proc
	join_cgroups
	exec unshare --cgroup "$0" "$index" joined
fi
mount_cgroups
mount_private_files
connect
become_vm "$index"
mount --make-rshared /

daemon "containerd$index" containerd --config "$here/containerd.toml"
await 120 containerd ctr version
for archive in "$cache"/images/*.tar "$built"/images/*.tar; do
	[[ -e $dir/has-images ]] || ctr --namespace k8s.io images import "$archive"
done
touch "$dir/has-images"
taints=disk.csi.azure.com/agent-not-ready:NoSchedule pool=main
# A zonal disk cannot follow its pod to the last node, which is alone in its zone. So only pods that ask go there.
((index < node_count)) || pool=azdisk-trial taints+=,pool=azdisk-trial:NoSchedule
# Not exec: as the node's first process, this shell reaps its orphans.
kubelet --config="$here/kubelet.yaml" --kubeconfig="$mem/kubeconfig" --node-ip="$node_net.$index" --provider-id="$(vm "$index" ProviderID)" \
	--register-with-taints="$taints" --node-labels="pool=$pool"
die "the kubelet ended"
