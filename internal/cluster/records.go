package cluster

// Fence says whether a node is marked as out of service, and by whom.
type Fence int

// The states of a Fence.
const (
	Unfenced Fence = iota
	FencedByUs
	FencedByOthers
)

// Leftovers is what ties a fenced node to its volumes.
type Leftovers struct {
	NodeReady bool
	// Attachments counts those of every driver that the fence is to end, finished or not.
	Attachments int
	// LeavingInUse are the volumes that are to be detached although the node reports using them.
	LeavingInUse []string
}

// Volume is the orchestrator's record of a volume.
type Volume struct {
	ID string
	// Name is the PersistentVolume's. It is empty for an inline volume.
	Name                  string
	ClaimNamespace, Claim string
	// Released means that its claim is gone, so that its disk may be deleted at any time.
	Released bool
	// Limits are the disk's, as last noted on the record.
	Limits Limits
}

// Limits is the speed that a disk is provisioned for. Zero means unknown.
type Limits struct {
	IOPS int64 `json:"iops"`
	MBps int64 `json:"mbps"`
}

// Placement is an attachment that is finished, and whose end nobody has asked for.
type Placement struct {
	// NodeID is the node's name in CSI calls, if that is known.
	Node, NodeID string
	LUN          int
	// Version changes whenever the record does.
	Version string
}

// PlacedVolume is a volume and the nodes that count on having it.
type PlacedVolume struct {
	Volume
	Placements []Placement
}
