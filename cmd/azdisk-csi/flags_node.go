package main

import (
	"cmp"
	"errors"
	"flag"
	"path/filepath"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

// nodeFlags are the flags that only the node uses.
type nodeFlags struct {
	set                  *flag.FlagSet
	config               plugin.NodeOptions
	attachLimit          int64
	strictIdentity       bool
	supportZone          bool
	keepTaintOff         bool
	formatTimeoutSeconds int64
}

func (f *nodeFlags) register(fs *flag.FlagSet) {
	f.set = fs
	c := &f.config
	fs.Int64Var(&f.attachLimit, "volume-attach-limit", -1, "most volumes on this node; if negative, it follows the VM's size")
	fs.Int64Var(&c.VM.ReservedSlots, "reserved-data-disk-slot-num", 0, "data-disk slots to keep for disks that are not this driver's")
	fs.BoolVar(&f.supportZone, "support-zone", true, "report the node's availability zone")
	fs.BoolVar(&f.keepTaintOff, "never-stop-taint-removal", true, "remove the startup taint again whenever it comes back")
	fs.BoolVar(&c.VM.NodeIDFromMetadata, "get-nodeid-from-imds", false, "report the VM's name as the node ID")
	fs.BoolVar(&c.VM.PreferLabels, "get-node-info-from-labels", false, "take the zone and size from the Node's labels before instance metadata")
	fs.BoolVar(&c.Tune, "enable-perf-optimization", false, "tune devices as their perfProfile says")
	fs.IntVar(&c.MaxConcurrentFormat, "max-concurrent-format", 2, "most runs of mkfs and of a full fsck at once; 0 for no limit")
	fs.Int64Var(&f.formatTimeoutSeconds, "concurrent-format-timeout", 300, "seconds after which a running mkfs or fsck no longer counts towards that limit; 0 for never")

	fs.StringVar(&c.SysRoot, "sys-root", "/sys", "sysfs tree in which data disks are sought")
	fs.StringVar(&c.DevRoot, "dev-root", "/dev", "device tree in which data disks are sought")
	fs.StringVar(&c.StateDir, "state-dir", "", "directory for the records of volumes (default: azdisk-state beside the CSI socket)")
	fs.StringVar(&c.MetadataEndpoint, "metadata-endpoint", imds.DefaultEndpoint, "instance metadata service; empty turns it off")
	fs.BoolVar(&f.strictIdentity, "strict-disk-identity", true, "refuse a disk that only its LUN identifies")
	fs.DurationVar(&c.DeviceWait, "device-wait", plugin.DefaultDeviceWait, "how long a call waits for a disk to appear")
	fs.DurationVar(&c.MetadataWait, "metadata-wait", plugin.DefaultMetadataWait, "how long instance metadata gets to speak about a disk whose attachment is not new")
	fs.DurationVar(&c.ReleaseWait, "release-wait", plugin.DefaultReleaseWait, "how long unstaging waits for a filesystem's holders to let go, before it makes it read-only")
}

func (f *nodeFlags) options(driverName string) (plugin.NodeOptions, error) {
	c := f.config
	switch {
	case c.DeviceWait <= 0 || c.MetadataWait <= 0 || c.ReleaseWait <= 0:
		return c, errors.New("--device-wait, --metadata-wait and --release-wait must be positive")
	case c.VM.ReservedSlots < 0:
		return c, errors.New("--reserved-data-disk-slot-num must not be negative")
	}
	c.DriverName, c.TrustLUN = driverName, !f.strictIdentity
	c.VM.IgnoreZones = !f.supportZone
	c.FormatTimeout = time.Duration(f.formatTimeoutSeconds) * time.Second
	c.StateDir = cmp.Or(c.StateDir, f.defaultStateDir(driverName))
	if f.attachLimit >= 0 {
		c.VM.AttachLimit = &f.attachLimit
	}
	return c, nil
}

// defaultStateDir is beside the socket: kubelet must reach that, so under any chart it is on the host and outlives the pod.
func (f *nodeFlags) defaultStateDir(driverName string) string {
	dir := filepath.Join("/var/lib/kubelet/plugins", driverName)
	if endpoint := f.set.Lookup("endpoint"); endpoint != nil {
		if socket, ok := strings.CutPrefix(endpoint.Value.String(), "unix:"); ok {
			dir = filepath.Dir(filepath.Join("/", socket))
		}
	}
	return filepath.Join(dir, "azdisk-state")
}
