#!/usr/bin/env bash
# Runs Kubernetes' external storage suite inside the test cluster. `make conformance` calls it.
# shellcheck source=../cluster/lab/env.sh
source "$(dirname "$0")/../cluster/lab/env.sh"
[[ -n ${AZDISK_LAB_INSIDE:-} ]] || die "this runs only in the test cluster: use \`make conformance\`"
suite=$repo/test/conformance

# pass NAME SKU BINDING GINKGO_FLAG... runs specs with one kind of class. Ginkgo keeps the serial ones for last.
pass() {
	mkdir -p "$mem/$1"
	cp "$suite"/*.yaml "$mem/$1"
	sed -i "s/skuName: .*/skuName: $2/; s/volumeBindingMode: .*/volumeBindingMode: $3/" "$mem/$1/storageclass.yaml"
	# The suite looks for SSH keys in the home directory, and must not find the user's.
	HOME=$mem/$1 KUBE_TEST_REPO_LIST=$suite/images.yaml ginkgo --procs="${PROCS:-6}" --timeout=3h --no-color --silence-skips \
		--focus="External.Storage.*(${FOCUS:-})" --output-dir="$state/logs" --json-report="conformance-$1.json" "${@:4}" "$cache/bin/e2e.test" -- \
		-kubeconfig="$KUBECONFIG" -provider=skeleton -disable-log-dump -repo-root="$mem/$1" -storage.testdriver="$mem/$1/driver.yaml"
}

# The suite takes a tainted node for a broken one, and its topology specs need the second zone.
kubectl taint nodes --selector pool=azdisk-trial pool-

status=0
# One spec needs a volume populator's images, which only a registry has.
pass main StandardSSD_LRS WaitForFirstConsumer --skip='any volume data source' --label-filter='!(Feature: containsAny VolumeAttributesClass)' || status=$?
# Azure changes the performance of an attached disk only for some SKUs, and two specs modify claims that no pod uses.
pass modify PremiumV2_LRS Immediate --label-filter='Feature: containsAny VolumeAttributesClass' || status=$?
jq --slurp --raw-output --from-file "$suite/summary.jq" "$state"/logs/conformance-*.json
exit "$status"
