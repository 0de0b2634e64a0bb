#!/usr/bin/env bash
# Builds the lab's images, as archives, without any image registry.
#   images.sh [cluster|conformance|release COMMIT]
# shellcheck source=env.sh
source "$(dirname "$0")/env.sh"
need_root

# Buildah's mounts must end with this script.
[[ -n ${in_own_mounts:-} ]] || in_own_mounts=1 exec unshare --mount "$0" "$@"

buildah() { command buildah --root "$cache/buildah" --runroot "$cache/buildah-run" --storage-driver overlay "$@"; }

save() {
	rm -f "$2"
	buildah push --quiet "$1" "docker-archive:$2:$1"
}

# image NAME ROOT SETTING... makes an image of a directory, and removes the directory.
image() {
	local container
	container=$(buildah from scratch)
	buildah add --quiet "$container" "$2" /
	buildah config --env PATH=/usr/local/go/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:3}" "$container"
	buildah commit --quiet --rm "$container" "$1" >/dev/null
	rm -rf "$2"
}

new_root() { install -dm755 "$cache/root" && find "$cache/root" -mindepth 1 -delete && echo "$cache/root"; }

# Stands for both debian:trixie-slim and, with this machine's Go mounted in, the golang image.
base_image() {
	local root
	root=$(new_root)
	debootstrap --variant=minbase trixie "$root" >/dev/null
	rm -rf "$root"/usr/share/{doc,info,locale,man}/* "$root"/var/cache/apt/* "$root"/var/lib/apt/lists/*
	image localhost/base "$root" --env GOCACHE=/host/cache --env GOMODCACHE=/host/mod --env GOPROXY=off
}

# program_image NAME FILE ARCHIVE
program_image() {
	local root
	root=$(new_root)
	cp "$2" "$root/"
	image "$1" "$root" --entrypoint "[\"/${2##*/}\"]"
	save "$1" "$3"
}

# shell_image NAME ARCHIVE [PROGRAM]
shell_image() {
	local root applet settings=(--cmd sh)
	root=$(new_root)
	install -D /bin/busybox "$root/bin/busybox"
	install -dm1777 "$root/tmp"
	for applet in $(busybox --list); do [[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"; done
	if [[ -n ${3:-} ]]; then
		cp "$3" "$root/"
		settings=(--entrypoint "[\"/${3##*/}\"]" --cmd pause)
	fi
	image "$1" "$root" "${settings[@]}"
	save "$1" "$2"
}

# driver_image SOURCE TAG
driver_image() {
	go -C "$1" list -deps ./cmd/azdisk-csi >/dev/null # Fetches the modules: the build has no proxy.
	buildah build --quiet --layers --pull-never --isolation chroot --build-arg BUILDER=localhost/base --build-arg BASE=localhost/base \
		--build-arg TARGETARCH="$(go env GOARCH)" --build-arg VERSION="${VERSION:-}" \
		--volume "$(go env GOROOT):/usr/local/go:ro" \
		--volume "$(go env GOMODCACHE):/host/mod" --volume "$(go env GOCACHE):/host/cache" \
		--tag "localhost/azdisk-csi:$2" "$1" >/dev/null
	save "localhost/azdisk-csi:$2" "$built/images/azdisk-csi-$2.tar"
}

postgres_image() {
	local container
	container=$(buildah from localhost/base)
	# The compiler behind its JIT is most of its size, and every node imports the image.
	buildah run --isolation chroot --env DEBIAN_FRONTEND=noninteractive "$container" sh -ec '
		mkdir -p /etc/postgresql-common && echo "create_main_cluster = false" >/etc/postgresql-common/createcluster.conf
		apt-get update -qq && apt-get install -qqy -o Dpkg::Options::=--force-confold --no-install-recommends postgresql
		ln -s /usr/lib/postgresql/*/bin /opt/postgresql && usermod --uid 999 --non-unique postgres
		rm -rf /usr/lib/*/libLLVM* /usr/lib/*/libz3* /usr/lib/postgresql/*/lib/bitcode /usr/share/locale/* /var/lib/apt/lists/*' >/dev/null
	buildah config --env PATH=/opt/postgresql:/usr/bin --env PGHOST=/tmp --user 999 "$container"
	buildah commit --quiet --rm "$container" localhost/postgres:lab >/dev/null
	save localhost/postgres:lab "$cache/images/postgres.tar"
}

# release COMMIT builds an earlier release's image, and leaves its chart beside it.
release() {
	rm -rf "$built/release"
	mkdir "$built/release"
	git -C "$repo" archive "$1" | tar --extract --directory "$built/release"
	VERSION=$1 driver_image "$built/release" release
	find "$built/release" -mindepth 1 -maxdepth 1 ! -name deploy -exec rm -r {} +
}

cluster() {
	local name image
	once base-image "" base_image
	# The examples name this image, and nothing can be pulled.
	once busybox-image "" shell_image docker.io/library/busybox:stable "$cache/images/busybox.tar"
	for name in csi-{provisioner,attacher,resizer,snapshotter,node-driver-registrar} livenessprobe; do
		# Where the chart looks for it, with localhost as its mirror.
		image=localhost/$(grep --only-matching "sig-storage/$name:.*" "$repo/deploy/chart/values.yaml")
		once "$name-image" "$image $(<"$cache/stamps/sidecars")" program_image "$image" "$cache/bin/$name" "$cache/images/$name.tar"
	done
	once postgres-image "" postgres_image
	rm -f "$built"/images/*.tar
	say "building the driver's image and the lab's programs"
	CGO_ENABLED=0 go -C "$repo" build -trimpath -tags grpcnotrace -ldflags='-s -w' -o "$built/" ./cmd/azdisk ./test/cluster/{azure,pause}
	program_image localhost/pause:lab "$built/pause" "$built/images/pause.tar"
	driver_image "$repo" lab
}

# These have the names and tags that the suite asks for.
conformance() {
	local name
	# It wants only a shell and its usual tools from these.
	for name in busybox:1.37.0-1 nginx:1.14-4; do
		shell_image "localhost/e2e/$name" "$built/images/e2e-${name%:*}.tar"
	done
	# From this one it wants GNU dd.
	buildah tag localhost/base localhost/e2e/jessie-dnsutils:1.7
	save localhost/e2e/jessie-dnsutils:1.7 "$built/images/e2e-jessie-dnsutils.tar"
	shell_image localhost/e2e/agnhost:2.56 "$built/images/e2e-agnhost.tar" "$cache/bin/agnhost"
	program_image localhost/e2e/pause:3.10.1 "$built/pause" "$built/images/e2e-pause.tar"
}

mkdir -p "$cache/images" "$built/images"
exec 9>"$cache/lock"
flock 9
case ${1:-cluster} in
cluster) cluster ;;
conformance) conformance ;;
release) release "$2" ;;
*) die "usage: $0 [cluster|conformance|release COMMIT]" ;;
esac
