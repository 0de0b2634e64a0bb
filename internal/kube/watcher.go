package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	nodeListDelay = 2 * time.Second
	// claimsWait is how long after the start an attach waits for the list of attachments, and volumeWait for a look-up of one's disk.
	claimsWait = 3 * time.Second
	volumeWait = 2 * time.Second
)

// Watcher is the controller's view of the cluster.
type Watcher struct {
	client  *Client
	nodes   *mirror[nodeObject, cluster.Node]
	claims  *mirror[attachmentObject, *claim]
	volumes func() *mirror[volumeObject, cluster.Volume]

	// lifetime bounds shared reads, which must outlive the caller that began them.
	lifetime  context.Context
	started   time.Time
	nodeReads singleflight.Group
}

var _ cluster.View = (*Watcher)(nil)

// claim is an attachment that names a LUN, or waits for one.
type claim struct {
	// pending is the attachment's name if it has no LUN. Then only seen is set besides.
	pending string
	seen    time.Time

	lun              int
	node             string
	persistentVolume string
	// inForce means that the attachment is finished, and that nobody has asked for its end.
	inForce bool
	version string
	// volumeID is cached here, and not by the PV's name, because a name can be
	// used again for another disk once its attachments are gone.
	volumeID atomic.Pointer[string]
}

// Watch follows Nodes and VolumeAttachments until ctx ends. It returns at once.
func (c *Client) Watch(ctx context.Context) *Watcher {
	w := &Watcher{
		client:   c,
		lifetime: ctx,
		started:  time.Now(),
		claims:   newMirror(c, attachments, c.trimAttachment),
		nodes: newMirror(c, nodes, func(n nodeObject) (string, cluster.Node, bool) {
			return n.Metadata.Name, n.summary(c.driver), true
		}),
		volumes: sync.OnceValue(func() *mirror[volumeObject, cluster.Volume] {
			m := newMirror(c, volumes, func(v volumeObject) (string, cluster.Volume, bool) {
				volume := v.summary(c.driver)
				return volume.Name, volume, volume.ID != ""
			})
			go m.run(ctx)
			return m
		}),
	}
	go w.claims.run(ctx)
	go func() {
		// The first attach waits for the attachments but not for the nodes, whose
		// far larger list would compete for the processor.
		select {
		case <-w.claims.settled:
		case <-time.After(nodeListDelay):
		}
		w.nodes.run(ctx)
	}()
	return w
}

func (c *Client) trimAttachment(a attachmentObject) (node string, _ *claim, keep bool) {
	lun, ok := a.lun()
	if a.Spec.Attacher != c.driver {
		return a.Spec.NodeName, nil, false
	}
	if !ok {
		return a.Spec.NodeName, &claim{pending: a.Metadata.Name, seen: time.Now()}, true
	}
	trimmed := &claim{lun: lun, node: a.Spec.NodeName, persistentVolume: a.Spec.Source.PersistentVolumeName}
	trimmed.inForce, trimmed.version = a.Status.Attached && a.Metadata.DeletionTimestamp == "", a.Metadata.ResourceVersion
	if trimmed.persistentVolume == "" {
		trimmed.volumeID.Store(new(a.Spec.Source.InlineVolumeSpec.handle(c.driver)))
	}
	return a.Spec.NodeName, trimmed, true
}

// Node never waits for the list: it asks the API for a node that is not cached.
func (w *Watcher) Node(ctx context.Context, name string) (cluster.Node, bool, error) {
	name = strings.ToLower(name)
	if cached := w.nodes.under(name); len(cached) > 0 {
		return cached[0], true, nil
	}
	read := w.nodeReads.DoChan(name, func() (any, error) {
		var node nodeObject
		if found, err := nodes.get(w.lifetime, w.client.api, name, &node); !found {
			return nil, err
		}
		return node.summary(w.client.driver), nil
	})
	// Many reads queue behind the rate limit on a cold start, and the list may win.
	for listed := w.nodes.settled; ; listed = nil {
		select {
		case <-listed:
			if cached := w.nodes.under(name); len(cached) > 0 {
				return cached[0], true, nil
			}
		case result := <-read:
			node, found := result.Val.(cluster.Node)
			return node, found, result.Err
		case <-ctx.Done():
			return cluster.Node{}, false, ctx.Err()
		}
	}
}

// Nodes returns every node, in no order.
func (w *Watcher) Nodes(ctx context.Context) ([]cluster.Node, error) {
	if err := w.nodes.ready(ctx); err != nil {
		return nil, err
	}
	return w.nodes.all(), nil
}

// Claims returns the LUNs that this driver's attachments claim on a node, in order.
func (w *Watcher) Claims(ctx context.Context, node string, skip func(lun int) bool) ([]cluster.Claim, error) {
	listing, cancel := context.WithDeadlineCause(ctx, w.started.Add(claimsWait), fault.Unavailable.Errorf("Kubernetes has not listed the VolumeAttachments yet"))
	defer cancel()
	if err := w.claims.ready(listing); err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeout(ctx, volumeWait)
	defer cancel()
	wanted := slices.DeleteFunc(w.claims.under(strings.ToLower(node)), func(c *claim) bool {
		return c.pending != "" || (skip != nil && skip(c.lun))
	})
	slices.SortFunc(wanted, func(a, b *claim) int { return a.lun - b.lun })
	claims := make([]cluster.Claim, len(wanted))
	var lookups sync.WaitGroup
	for i, c := range wanted {
		lookups.Go(func() { claims[i] = cluster.Claim{LUN: c.lun, VolumeID: w.volumeOf(ctx, c)} })
	}
	lookups.Wait()
	return claims, nil
}

func (w *Watcher) volumeOf(ctx context.Context, c *claim) string {
	if id := c.volumeID.Load(); id != nil {
		return *id
	}
	id, err := w.client.handleOf(ctx, c.persistentVolume)
	if err != nil {
		w.client.log.Warn("Cannot tell which disk claims a LUN", "lun", c.lun, "error", err)
		return ""
	}
	c.volumeID.Store(&id)
	return id
}

func (c *Client) handleOf(ctx context.Context, persistentVolume string) (string, error) {
	var volume volumeObject
	found, err := volumes.get(ctx, c.api, persistentVolume, &volume)
	if err == nil && !found {
		err = fault.Precondition.Errorf("its PersistentVolume %q is gone", persistentVolume)
	}
	return volume.Spec.handle(c.driver), err
}

// AskedSince returns when the watch last saw a change to an attachment that has no LUN yet.
func (w *Watcher) AskedSince(node, volumeID string) (time.Time, bool) {
	node = strings.ToLower(node)
	name := w.client.attachmentName(volumeID, node)
	for _, c := range w.claims.under(node) {
		if c.pending == name {
			return c.seen, true
		}
	}
	return time.Time{}, false
}

// Usage reads the API. It lists every attachment, since they cannot be selected
// by node and an attachment's name depends on how its volume ID is spelled.
func (w *Watcher) Usage(ctx context.Context, node, volumeID string) (cluster.Usage, error) {
	c, node := w.client, strings.ToLower(node)
	onNode, err := c.attachmentsOn(ctx, node)
	if err != nil {
		return cluster.Usage{}, err
	}
	var usage cluster.Usage
	var doubt error
	for _, a := range onNode {
		same, err := c.attaches(ctx, a, volumeID)
		if err != nil {
			doubt = fmt.Errorf("cannot tell which disk VolumeAttachment %q is for: %w", a.Metadata.Name, err)
		} else if same {
			usage.Wanted = true
			usage.InUse = usage.InUse || a.Status.Attached
		}
	}
	if doubt != nil && !usage.InUse {
		return cluster.Usage{}, doubt
	}
	var live nodeObject
	if _, err := nodes.get(ctx, c.api, node, &live); err != nil {
		return cluster.Usage{}, err
	}
	usage.InUse = usage.InUse || containsFold(live.volumeIDs(c.driver), volumeID)
	usage.NodeReady = live.summary(c.driver).Ready
	return usage, nil
}

func (c *Client) attaches(ctx context.Context, a attachmentObject, volumeID string) (bool, error) {
	if a.Metadata.Name == c.attachmentName(volumeID, a.Spec.NodeName) {
		return true, nil
	}
	source := a.Spec.Source
	if source.PersistentVolumeName == "" {
		return strings.EqualFold(source.InlineVolumeSpec.handle(c.driver), volumeID), nil
	}
	id, err := c.handleOf(ctx, source.PersistentVolumeName)
	return strings.EqualFold(id, volumeID), err
}
