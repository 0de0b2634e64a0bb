package driver

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

func TestNodeParametersAreCheckedAtCreation(t *testing.T) {
	type parameters = map[string]string
	for name, c := range map[string]struct {
		parameters parameters
		fsType     string
		complaint  string
	}{
		"none":                    {},
		"any letter case":         {parameters: parameters{"FSTYPE": "XFS", "fsinodesize": "1024", "PerfProfile": "Basic"}},
		"every ext4 choice":       {parameters: parameters{"fsBlockSize": "2048", "fsInodeSize": "512", "fsBytesPerInode": "8192", "fsckPolicy": "Full"}},
		"for a Windows node":      {fsType: "ntfs"},
		"advanced tuning":         {parameters: parameters{"perfProfile": "advanced", "device-setting/queue/nr_requests": "64"}},
		"unknown filesystem":      {fsType: "zfs", complaint: `fsType "zfs"`},
		"text for a size":         {parameters: parameters{"fsBlockSize": "4096 -O ^has_journal"}, complaint: "fsBlockSize"},
		"blocks above a page":     {parameters: parameters{"fsBlockSize": "65536"}, complaint: "fsBlockSize"},
		"odd inode size":          {parameters: parameters{"fsInodeSize": "300"}, complaint: "fsInodeSize"},
		"inode too small for xfs": {parameters: parameters{"fsInodeSize": "256"}, fsType: "xfs", complaint: "fsInodeSize"},
		"inode size for btrfs":    {parameters: parameters{"fsInodeSize": "256"}, fsType: "btrfs", complaint: "fsInodeSize"},
		"inode density for xfs":   {parameters: parameters{"fsBytesPerInode": "8192"}, fsType: "xfs", complaint: "fsBytesPerInode"},
		"inodes too dense":        {parameters: parameters{"fsBytesPerInode": "512"}, complaint: "fsBytesPerInode"},
		"unknown fsck policy":     {parameters: parameters{"fsckPolicy": "sometimes"}, complaint: "fsckPolicy"},
		"full check of xfs":       {parameters: parameters{"fsckPolicy": "full"}, fsType: "xfs", complaint: "fsckPolicy"},
		"unknown profile":         {parameters: parameters{"perfProfile": "fast"}, complaint: "perfProfile"},
		"nothing to tune":         {parameters: parameters{"perfProfile": "advanced"}, complaint: "at least one"},
		"another device":          {parameters: parameters{"perfProfile": "advanced", "device-setting/../sda/queue/scheduler": "none"}, complaint: "not a tuning setting"},
		"deleting the device":     {parameters: parameters{"perfProfile": "advanced", "device-setting/device/delete": "1"}, complaint: "not a tuning setting"},
	} {
		t.Run(name, func(t *testing.T) {
			for key := range c.parameters {
				if !isNodeParameter(key) {
					t.Errorf("%s is not known as a node parameter", key)
				}
			}
			mount := &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: c.fsType}}
			err := checkNodeParameters(c.parameters, []*csi.VolumeCapability{{AccessType: mount}}, azure.Disk{})
			if c.complaint == "" && err != nil {
				t.Fatalf("refused: %v", err)
			}
			if c.complaint != "" && (!fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), c.complaint)) {
				t.Fatalf("got %v, want an invalid argument that mentions %s", err, c.complaint)
			}
		})
	}
}
