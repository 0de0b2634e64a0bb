package cluster

import (
	"context"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
)

// Users finds who else counts on a disk or a snapshot. Its answers may justify a detach or a deletion, so each is
// read afresh. An error means "could not tell".
type Users interface {
	// UseOn says who has a volume on a node. The orchestrator compares handles as text, so same tells which others name that volume.
	UseOn(ctx context.Context, node, handle string, same func(handle string) bool) (NodeUse, error)
	// Volumes and Snapshots return the references to those of every driver.
	Volumes(ctx context.Context) ([]Reference, error)
	Snapshots(ctx context.Context) ([]Reference, error)
	// SnapshotGroups returns the resource groups that the driver's snapshot classes name.
	SnapshotGroups(ctx context.Context) ([]string, error)
	// Awaits reports whether a claim is still waiting for the volume that is being made for it under this name.
	Awaits(ctx context.Context, namespace, claim, volumeName string) (bool, error)
}

// NodeUse is what keeps a volume on a node. Each field names an object for people, or is empty.
type NodeUse struct {
	// Attachment is a live one under another spelling of the handle. Its own end brings another detach.
	Attachment string
	// MountedBy is set if the node may have the volume mounted, and has not been declared dead.
	MountedBy string
}

// Reference is an object of the orchestrator that names a volume or a snapshot.
type Reference struct {
	// Name is the object's.
	Name   string
	Handle string
	// SourceVolume is the handle of the volume that a snapshot was taken of, if that is recorded.
	SourceVolume string
	// GroupSnapshot is the handle of the group with which a snapshot's object comes and goes, if any.
	GroupSnapshot string
	// Live is false once the object only waits for its own deletion.
	Live bool
	// Origin is what the object knows, which does not include the cluster.
	Origin tags.Origin
}

// Registry is what the tags of new disks, and the recycle bin, need of the orchestrator.
type Registry interface {
	// ClusterID is the same for as long as the orchestrator keeps its objects.
	ClusterID(ctx context.Context) (string, error)
	// ClaimOrigin is zero for a claim that does not exist.
	ClaimOrigin(ctx context.Context, namespace, claim string) (tags.Origin, error)
	// BinGroups returns each resource group that was noted, as "subscription/name".
	BinGroups(ctx context.Context) ([]string, error)
	NoteBinGroup(ctx context.Context, group string) error
}
