# The chart, the manifests rendered from it, and the image.

# Installs Helm on first use, and prints where it is.
HELM = $$(test/cluster/lab/tools.sh helm)
RENDER = helm=$(HELM) && echo '\# Rendered from deploy/chart by `make manifests`. Do not edit.' && \
	"$$helm" template azdisk deploy/chart --namespace kube-system --kube-version 1.34.0 \
	--set image.repository=localhost/azdisk-csi,cloudConfig.secretName=azure-cloud-provider | grep -v -e helm.sh/chart -e kubernetes.io/managed-by -e kubernetes.io/version

IMAGE ?= localhost/azdisk-csi
PLATFORMS ?= linux/amd64,linux/arm64

.PHONY: manifests check-deploy image

manifests: ## Render deploy/manifests from the chart
	@mkdir -p bin
	@($(RENDER)) >bin/azdisk.yaml
	mv bin/azdisk.yaml deploy/manifests/azdisk.yaml

check-deploy: ## Test the chart, and check that the manifests match it
	$(GO) test -count=1 ./test/chart -helm "$(HELM)"
	@($(RENDER)) | diff -u deploy/manifests/azdisk.yaml - || { echo "the manifests are out of date: run make manifests" >&2; exit 1; }

image: ## Build and push IMAGE for PLATFORMS, with Docker
	docker buildx build --platform $(PLATFORMS) --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(VERSION) --push .
