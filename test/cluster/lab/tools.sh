#!/usr/bin/env bash
# Installs and builds the programs that the lab runs.
#   tools.sh [helm|cluster|conformance]
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"

debian_packages() {
	local missing=() name
	command -v dpkg-query >/dev/null || die "the test cluster installs its tools with apt, so it needs Debian"
	for name; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
	done
	((${#missing[@]})) || return 0
	say "installing ${missing[*]}"
	# An unrelated source that fails must not stop the install, which checks for itself.
	apt-get update -qq || true
	DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy --no-install-recommends "${missing[@]}" >/dev/null
}

need_micromamba() {
	command -v micromamba >/dev/null || die 'micromamba is missing. It fetches Kubernetes and Helm. Install it with the script of its makers:
  curl -fsSL https://micro.mamba.pm/install.sh | BIN_FOLDER=/usr/local/bin bash'
}

conda_packages() {
	need_micromamba
	rm -rf "${cache:?}/$1"
	micromamba create --yes --quiet --prefix "$cache/$1" --override-channels --channel conda-forge "${@:2}"
}

# Other people's programs are compiled without optimisation, which is quicker.
quick_go() {
	CGO_ENABLED=0 go -C "$repo/tools/$1" "$2" -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' "${@:3}"
}

build_sidecars() {
	local client
	quick_go sidecars build -o "$cache/bin/" tool
	client=$(go -C "$repo/tools/sidecars" list -m -f '{{.Dir}}' github.com/kubernetes-csi/external-snapshotter/client/v8)
	rm -rf "$cache/snapshot-crds"
	cp -r --no-preserve=mode "$client/config/crd" "$cache/snapshot-crds"
}

build_suite() {
	quick_go conformance test -c -vet=off -o "$cache/bin/e2e.test" .
	quick_go conformance build -o "$cache/bin/" tool
}

helm_only() { once helm 4.2.0 conda_packages helm kubernetes-helm=4.2.0; }

cluster() {
	local kubernetes=(kubernetes-{server,node,client}"=1.34.3" etcd=3.4.16)
	need_root
	[[ -f $cache/stamps/kubernetes ]] || need_micromamba
	debian_packages buildah busybox-static containerd containernetworking-plugins curl debootstrap iproute2 iptables jq openssl runc socat
	helm_only
	once kubernetes "${kubernetes[*]}" conda_packages kubernetes "${kubernetes[@]}"
	once sidecars "$(cat "$repo"/tools/sidecars/go.mod)" build_sidecars
}

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
case ${1:-cluster} in
helm)
	helm_only >&2
	echo "$cache/helm/bin/helm"
	;;
cluster) cluster ;;
conformance) once suite "$(cat "$repo"/tools/conformance/{go.mod,*.go})" build_suite ;;
*) die "usage: $0 [helm|cluster|conformance]" ;;
esac
