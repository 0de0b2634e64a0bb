package main

import (
	"flag"

	"github.com/azdisk/azdisk-csi/diskmanager"
)

// diskFlags are the controller's flags for the life cycle of disks and snapshots.
type diskFlags struct {
	listVolumes, listSnapshots   bool
	onlineResize                 bool
	waitForSnapshots             bool
	reportConversions            bool
	snapshotMetadata             bool
	snapshotMetadataOnly         bool
	metadataHost, metadataTLSDir string
	keepDeletedFor               diskmanager.Period
}

func (f *diskFlags) register(fs *flag.FlagSet) {
	fs.BoolVar(&f.listVolumes, "enable-list-volumes", true, "offer ListVolumes, with which the attacher notices a disk that was detached from outside")
	fs.BoolVar(&f.listSnapshots, "enable-list-snapshots", true, "offer ListSnapshots, with which the snapshotter checks imported snapshots")
	fs.BoolVar(&f.onlineResize, "enable-disk-online-resize", true, "grow disks while they are attached")
	fs.BoolVar(&f.waitForSnapshots, "wait-for-snapshot-ready", false, "make CreateSnapshot wait up to 10 minutes for the background copy")
	fs.BoolVar(&f.reportConversions, "enable-migration-monitor", true, "report a conversion to PremiumV2_LRS with events and a label")
	fs.Var(&f.keepDeletedFor, "keep-deleted-for", "keep deleted disks and snapshots in the recycle bin for this long, such as 7d, unless their class said otherwise")
	fs.BoolVar(&f.snapshotMetadata, "enable-snapshot-metadata", false, "offer changed-block tracking to backup tools; give it to nodes too, which advertise the same")
	fs.BoolVar(&f.snapshotMetadataOnly, "snapshot-metadata-only", false, "serve changed-block tracking and no controller calls, beside the real controller")
	fs.StringVar(&f.metadataHost, "snapshot-metadata-host", "", "with --snapshot-metadata-only, make a certificate for this Service's DNS name, and announce both to backup tools")
	fs.StringVar(&f.metadataTLSDir, "snapshot-metadata-tls-dir", "/tls", "where the sidecar reads that certificate and its key")
}

func (f *diskFlags) options() diskmanager.Options {
	return diskmanager.Options{
		OfflineExpansionOnly: !f.onlineResize, WaitForSnapshots: f.waitForSnapshots, QuietConversions: !f.reportConversions, KeepDeletedFor: f.keepDeletedFor,
	}
}
