# shellcheck shell=bash disable=SC2154
# The simulated Azure, and what a node sees of it. Sourced after env.sh.

start_azure() {
	mkdir "$mem/azure"
	daemon azure "$built/azure" --dir "$mem/azure" --role "${AZDISK_LAB_ROLE-$repo/deploy/azure/role.json}" \
		--throttle="${AZDISK_LAB_THROTTLE:-true}" --pod-proxy "http://$service_net.2:3128"
	echo $! >"$mem/azure.pid"
	await 60 "the simulator" test -s "$mem/azure/nodes.json"
	offer azure 8443
	offer proxy 3128
	local index
	for index in $(seq "$node_count"); do offer "metadata$index" "809$index"; done
}

# vm INDEX FIELD
vm() { jq --raw-output --exit-status ".[$1 - 1].$2" "$mem/azure/nodes.json"; }

node_name() { vm "$1" 'ComputerName | ascii_downcase'; }

# become_vm INDEX gives this node its own devices and metadata, at the same places as on the others.
become_vm() {
	reach azure 127.0.0.1 8443
	ip address add "$service_net.2/32" dev lo
	reach proxy "$service_net.2" 3128
	reach "metadata$1" 127.0.0.1 8090
	mount --mkdir --bind "$(vm "$1" SysRoot)" /run/vm/sys
	mount --mkdir --bind "$(vm "$1" DevRoot)" /run/vm/dev
	rm -rf /etc/kubernetes
	install -Dm600 -t /etc/kubernetes "$mem/azure/azure.json"
}
