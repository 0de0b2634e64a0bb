# A real Kubernetes cluster on this machine. All of these need root.

LAB := test/cluster/lab
CLUSTER_PORT ?= 16443

.PHONY: lab-tools lab-images lab-tests e2e e2e-recovery e2e-upgrade conformance cluster cluster-down

lab-tools:
	$(LAB)/tools.sh

lab-images: lab-tools
	VERSION=$(VERSION) $(LAB)/images.sh

E2E = env -C test/cluster $(CURDIR)/bin/lab/e2e -test.v -test.parallel 8 -test.timeout 45m
# Each level of FLOWS gets its own parentheses, since a test's name is not split at a slash inside them.
NEXT_LEVEL := )/(
LEVELS = ($(subst /,$(NEXT_LEVEL),$(FLOWS)))

lab-tests: lab-images
	$(GO) test -c -tags e2e -o bin/lab/e2e ./test/cluster

e2e: lab-tests ## Test the image and the chart on real Kubernetes; FLOWS=regexp narrows it
	$(LAB)/lab.sh with $(E2E) -test.run 'TestCluster/$(LEVELS)'

e2e-recovery: lab-tests ## Test undelete, adopt, restore and move there, each killed at every step; FLOWS=regexp narrows it
	$(LAB)/lab.sh with $(E2E) -test.run 'TestRecovery/$(LEVELS)'

FROM ?= f3ec246
e2e-upgrade: lab-tests ## Upgrade from the release FROM, under a busy PostgreSQL
	$(LAB)/images.sh release $(FROM)
	$(LAB)/lab.sh bare $(E2E) -test.run TestUpgradeFromRelease

conformance: lab-images ## Run Kubernetes' external storage suite; FOCUS=regexp narrows it
	$(LAB)/tools.sh conformance
	$(LAB)/images.sh conformance
	AZDISK_LAB_THROTTLE=false $(LAB)/lab.sh with test/conformance/run.sh

cluster: lab-images ## Start a cluster with the driver and a simulated Azure, and leave it running
	$(LAB)/lab.sh up $(CLUSTER_PORT)
	$(LAB)/lab.sh install
	@$(LAB)/lab.sh welcome

cluster-down: ## Stop that cluster and discard its disks
	$(LAB)/lab.sh down
