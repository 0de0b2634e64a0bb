package driver

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
)

// The StorageClass parameters that take effect on the node.
const (
	keyFSType          = "fsType"
	keyFSBlockSize     = "fsBlockSize"
	keyFSInodeSize     = "fsInodeSize"
	keyFSBytesPerInode = "fsBytesPerInode"
	keyFsckPolicy      = "fsckPolicy"
	keyPerfProfile     = "perfProfile"
	deviceSettingKeys  = "device-setting/"
)

var nodeParameterNames = []string{
	keyFSType, keyFSBlockSize, keyFSInodeSize, keyFSBytesPerInode, keyFsckPolicy,
	keyPerfProfile, deviceSettingKeys + "*",
}

// isNodeParameter reports whether a StorageClass key, in any letter case, is meant for the node.
func isNodeParameter(key string) bool {
	return strings.HasPrefix(strings.ToLower(key), deviceSettingKeys) ||
		slices.ContainsFunc(nodeParameterNames, func(name string) bool { return strings.EqualFold(name, key) })
}

// checkNodeParameters refuses at creation what the node would refuse when the volume is staged.
func checkNodeParameters(parameters map[string]string, capabilities []*csi.VolumeCapability, disk azure.Disk) error {
	profile, err := tuningProfileOf(parameters)
	if err = cmp.Or(err, profile.ValidateValues()); err != nil {
		return err
	}
	for _, capability := range capabilities {
		mount := capability.GetMount()
		// A Windows node, which runs another plugin, formats NTFS disks.
		if mount == nil || strings.EqualFold(fsTypeOf(parameters, mount), "ntfs") {
			continue
		}
		options, err := filesystemOptionsOf(parameters, mount)
		if err = cmp.Or(err, options.Fits(diskmanager.SizeOf(disk), int(diskmanager.SectorSizeOf(disk)))); err != nil {
			return err
		}
	}
	return nil
}

func fsTypeOf(parameters map[string]string, mount *csi.VolumeCapability_MountVolume) string {
	name, _ := lookup(parameters, keyFSType)
	return cmp.Or(name, mount.GetFsType())
}

func filesystemOptionsOf(parameters map[string]string, mount *csi.VolumeCapability_MountVolume) (fsoptions.Options, error) {
	fsType, err := fsoptions.ParseType(fsTypeOf(parameters, mount))
	if err != nil {
		return fsoptions.Options{}, err
	}
	policy, _ := lookup(parameters, keyFsckPolicy)
	options := fsoptions.Options{Type: fsType, AnyType: fsTypeOf(parameters, mount) == "", Check: cmp.Or(fsoptions.CheckPolicy(strings.ToLower(policy)), fsoptions.CheckAuto)}
	for _, size := range []struct {
		key   string
		bytes *int
	}{
		{keyFSBlockSize, &options.BlockSize},
		{keyFSInodeSize, &options.InodeSize},
		{keyFSBytesPerInode, &options.BytesPerInode},
	} {
		text, ok := lookup(parameters, size.key)
		if !ok {
			continue
		}
		if *size.bytes, err = strconv.Atoi(text); err != nil || *size.bytes < 1 {
			return fsoptions.Options{}, fault.Invalid.Errorf("%s is %q; it must be a positive number of bytes", size.key, text)
		}
	}
	return options, options.Validate()
}

func tuningProfileOf(parameters map[string]string) (tuning.Profile, error) {
	text := func(key string) string {
		value, _ := lookup(parameters, key)
		return value
	}
	// The controller checks these figures. Here, one that cannot be read means the tier's own.
	figure := func(key string) float64 {
		n, _ := strconv.ParseUint(text(key), 10, 32)
		return float64(n)
	}
	profile := tuning.Profile{
		Mode:        tuning.Mode(strings.ToLower(text(keyPerfProfile))),
		Settings:    map[string]string{},
		SKU:         cmp.Or(text("skuName"), text("storageAccountType")),
		Provisioned: tuning.Limits{IOPS: figure("DiskIOPSReadWrite"), MBps: figure("DiskMBpsReadWrite")},
	}
	for key, value := range parameters {
		if file, ok := strings.CutPrefix(strings.ToLower(key), deviceSettingKeys); ok {
			// Upstream's documentation leaves out the first part of the scheduler's directory.
			if file = path.Clean(file); path.Dir(file) == "iosched" {
				file = path.Join("queue", file)
			}
			profile.Settings[file] = value
		}
	}
	return profile, profile.Validate()
}
