# The node plugin on a real SCSI and NVMe stack, in a QEMU guest.

GUEST_KERNEL := bin/guest-kernel
GUEST_PROGRAMS := qemu-system-x86_64 busybox cpio depmod secilc
GUEST_PACKAGES := qemu-system-x86 busybox-static cpio kmod secilc

.PHONY: test-guest guest-deps

test-guest: deps guest-deps $(GUEST_KERNEL) ## Test the node plugin on real SCSI and NVMe in a QEMU guest (x86-64 Debian)
	$(GO) build -o bin/ ./cmd/azdisk-csi
	AZDISK_GUEST_KERNEL=$(abspath $(GUEST_KERNEL)) AZDISK_GUEST_PLUGIN=$(abspath bin/azdisk-csi) \
		$(GO) test -count=1 -v -timeout 40m -run '$(RUN)' ./test/guest

guest-deps:
	@for p in $(GUEST_PROGRAMS); do command -v $$p >/dev/null && continue; \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(GUEST_PACKAGES); exit; \
	done

# Debian's kernel is unpacked here, and not installed.
$(GUEST_KERNEL): | guest-deps
	rm -rf $@.new && mkdir -p $@.new
	[ "$$(id -u)" != 0 ] || apt-get update -qq
	cd $@.new && apt-get download -qq $$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $$2; exit}')
	cd $@.new && dpkg-deb -x *.deb . && rm *.deb && { [ -e lib ] || ln -s usr/lib lib; } && depmod -b . $$(ls lib/modules)
	mv $@.new $@
