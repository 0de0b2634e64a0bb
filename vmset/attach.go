package vmset

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// diskChangeTimeout is how long an attach waits for a write to the disk itself.
const diskChangeTimeout = 2 * time.Minute

// AttachRequest asks for a volume on a node.
type AttachRequest struct {
	Volume azure.Volume
	Node   string
	// Caching is used if the disk, as it is now, allows it. It defaults to ReadOnly.
	Caching azure.Caching
	// Shared allows the volume to be on other nodes too, if its disk is a shared one.
	Shared bool
}

// Attachment is a volume that Azure has finished attaching.
type Attachment struct {
	LUN  int
	VMID string
	// Disk is the disk as it was read for this attach. It is zero for a VHD.
	Disk azure.Disk
}

// Attach returns once the volume is on the node. If it is there already, nothing is written.
func (a *Attacher) Attach(ctx context.Context, want AttachRequest) (Attachment, error) {
	op := inflight.Op{What: "the attach to node " + strings.ToLower(want.Node)}
	attachment, err := change(ctx, a, want.Volume, op, func(ctx context.Context) (Attachment, error) {
		return withMember(ctx, a.members, want.Node, true, func(member Member) (Attachment, error) { return a.attach(ctx, member, want) })
	})
	if err != nil {
		return Attachment{}, fmt.Errorf("attach disk %s to node %q: %w", want.Volume.Name(), want.Node, err)
	}
	return attachment, nil
}

func (a *Attacher) attach(ctx context.Context, member Member, want AttachRequest) (Attachment, error) {
	r := newRequest(kindAttach, member, want.Volume)
	r.caching = cmp.Or(want.Caching, azure.CachingReadOnly)
	place := a.announce(member)
	if want.Volume.IsVHD() {
		return place.submit(ctx, r)
	}
	var err error
	if r.disk, err = a.diskToAttach(ctx, want); err != nil {
		place.cancel()
		return Attachment{}, err
	}
	if changing(r.disk) || len(a.otherHolders(r.disk.Disk, member, want)) > 0 {
		// This can take long, and must not hold up the node's other disks.
		place.cancel()
		if r.disk, err = a.awaitIdleDisk(ctx, want.Volume, r.disk); err != nil {
			return Attachment{}, err
		}
		if err := a.checkHolders(ctx, r.disk.Disk, member, want); err != nil {
			return Attachment{}, err
		}
		place = a.announce(member)
	}
	attachment, err := place.submit(ctx, r)
	if azure.CauseOf(err) == azure.CauseHeldElsewhere {
		// Azure knows of a holder that the disk did not show. Name its node if it shows now.
		a.placements.distrust(want.Volume)
		if facts, readErr := a.attachableDisk(ctx, want.Volume); readErr == nil {
			err = cmp.Or(a.checkHolders(ctx, facts.Disk, member, want), err)
		}
	}
	return attachment, err
}

// diskToAttach is an attach's first read of its disk. Among thousands of attaches, the orchestrator
// hands each over long after it was asked for, and a list may have shown the disk meanwhile.
func (a *Attacher) diskToAttach(ctx context.Context, want AttachRequest) (diskFacts, error) {
	if disk, isNew := a.client.NewDisk(want.Volume.Disk); isNew && len(disk.Holders) == 0 {
		return diskFacts{Disk: disk, read: true}, nil
	}
	if a.cluster == nil {
		return a.attachableDisk(ctx, want.Volume)
	}
	if since, pending := a.cluster.AskedSince(want.Node, want.Volume.String()); pending {
		// Only the plain case is taken on a list's word. Anything that would stop or delay the attach is read afresh.
		if disk, listed := a.client.ListedDisk(want.Volume.Disk, since); listed && disk.State.Is(azure.Succeeded) && len(disk.Holders) == 0 {
			return diskFacts{Disk: disk, read: true}, nil
		}
	}
	return a.attachableDisk(ctx, want.Volume)
}

func (a *Attacher) attachableDisk(ctx context.Context, volume azure.Volume) (diskFacts, error) {
	facts, err := a.readDisk(ctx, volume)
	switch {
	case err != nil:
		return facts, err
	case facts.missing:
		return facts, diskGone(volume)
	case facts.State.Is(azure.Deleting):
		return facts, reason.DiskDeleting.Errorf("disk %s is being deleted", volume)
	}
	return facts, nil
}

func changing(disk diskFacts) bool { return disk.State != "" && !disk.State.Settled() }

// awaitIdleDisk waits out a write to the disk itself, such as a resize from before a restart. An attach that overlaps one can fail the VM.
func (a *Attacher) awaitIdleDisk(ctx context.Context, volume azure.Volume, disk diskFacts) (_ diskFacts, err error) {
	began := time.Now()
	for reads := 1; err == nil && changing(disk); reads++ {
		if time.Since(began) >= diskChangeTimeout {
			return disk, reason.DiskChanging.Errorf("Azure is still changing the disk (state %s); this clears by itself", disk.State)
		}
		inflight.SetPhase(ctx, reason.DiskChanging, "waiting for a change to the disk to end")
		if err = pause.For(ctx, watchBackoff.delay(reads)); err == nil {
			disk, err = a.attachableDisk(ctx, volume)
		}
	}
	return disk, err
}
