#!/usr/bin/env bash
# The lab's first process: the simulator, the control plane and the nodes run under it.
#   init.sh STATE [PORT]
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"
port=${2:-}
[[ $$ == 1 ]] || die "start the lab with lab.sh"

if [[ -z ${AZDISK_LAB_INSIDE:-} ]]; then
	# This is still the host's /proc and the host's network.
	read -r host_pid _ </proc/self/stat
	echo "$host_pid" >"$state/pid"
	mount -t proc proc /proc
	mount -t tmpfs -o mode=755 lab "$mem"
	[[ -z $port ]] || reach api 127.0.0.1 "$port"
	AZDISK_LAB_INSIDE=$mem exec unshare --net "$0" "$@"
fi

stop() {
	set +e
	# shellcheck disable=SC2046 # One word for each process.
	kill -KILL $(cat "$mem"/*.pid) 2>/dev/null
	sleep 1
	own_loops | xargs --no-run-if-empty losetup --detach
	# The runtime makes this file in the machine's /dev for a pod that mounts it.
	[[ -s /dev/termination-log ]] || rm -f /dev/termination-log
	mkdir -p "$state/logs/pods"
	cp -r "$state"/nodes/*/log/pods/* "$state/logs/pods" 2>/dev/null
}

write_kubeconfig() {
	cat >"$1" <<-EOF
		apiVersion: v1
		kind: Config
		current-context: azdisk-lab
		contexts: [{name: azdisk-lab, context: {cluster: lab, user: admin}}]
		clusters: [{name: lab, cluster: {server: "https://127.0.0.1:$2", certificate-authority-data: $(base64 -w0 "$mem/api.crt")}}]
		users: [{name: admin, user: {token: "$(cut -d, -f1 "$mem/tokens.csv")"}}]
	EOF
}

start_control_plane() {
	openssl req -x509 -newkey rsa:2048 -noenc -days 30 -subj /CN=lab -keyout api.key -out api.crt \
		-addext "subjectAltName=IP:127.0.0.1,IP:$service_net.1" 2>/dev/null
	openssl genrsa -out accounts.key 2048
	echo "$(openssl rand -hex 24),admin,admin,system:masters" >tokens.csv
	write_kubeconfig kubeconfig 6443
	[[ -z $port ]] || write_kubeconfig "$state/kubeconfig" "$port"
	chmod 600 kubeconfig

	daemon etcd etcd --data-dir etcd --listen-peer-urls http://127.0.0.1:2380 \
		--listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
	daemon apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
		--endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv \
		--authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:6443 --service-account-key-file=accounts.key \
		--service-account-signing-key-file=accounts.key --service-cluster-ip-range="$service_net.0/24" --allow-privileged \
		--kubelet-preferred-address-types=InternalIP --feature-gates=MutableCSINodeAllocatableCount=true
	offer api 6443
	await 300 "the API server" kubectl get --raw /readyz
	daemon controller-manager kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
		--service-account-private-key-file=accounts.key --root-ca-file=api.crt --kube-api-qps=100 --kube-api-burst=200
	daemon scheduler kube-scheduler --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false

	kubectl create --kustomize "$cache/snapshot-crds"
	kubectl wait --for=condition=Established --timeout=2m crd --all
	daemon snapshot-controller snapshot-controller --kubeconfig=kubeconfig --kube-api-qps=50 --kube-api-burst=100
}

start_nodes() {
	local index
	for index in $(seq "$node_count"); do
		daemon "node$index" unshare --pid --fork --mount --uts --net "$here/node.sh" "$index"
		ip address add "$node_net.$index/32" dev lo
		reach "kubelet$index" "$node_net.$index" 10250
	done
	await 600 "the nodes to register" all_registered
	kubectl wait --for=condition=Ready --timeout=5m nodes --all
	await 120 "the default service account" kubectl get serviceaccount default
}

all_registered() { (($(kubectl get nodes --output name | wc -l) == node_count)); }

trap stop EXIT
trap exit TERM INT
cd "$mem"
export KUBECONFIG=$mem/kubeconfig KUBECACHEDIR=$mem/kube-cache
ip link set lo up
# shellcheck source=azure.sh
source "$here/azure.sh"
start_azure
own_loops >loops-at-start
start_control_plane
start_nodes
touch "$state/ready"
sleep infinity &
wait $!
