package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
)

const (
	nodeListDelay = 2 * time.Second
	// claimsWait is how long after the start an attach waits for the list of attachments, and volumeWait for a look-up of one's disk.
	claimsWait = 3 * time.Second
	volumeWait = 2 * time.Second

	nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"
)

// Watcher is the controller's view of the cluster.
type Watcher struct {
	client  *Client
	nodes   *informer[cluster.Node]
	claims  *informer[claim]
	volumes func() *informer[cluster.Volume]

	// lifetime bounds shared reads, which must outlive the caller that began them.
	lifetime  context.Context
	started   time.Time
	nodeReads singleflight.Group

	liveNodes   inflight.Fresh[*corev1.Node]
	references  inflight.Fresh[[]cluster.Reference]
	attachments inflight.Fresh[[]cluster.Attachment]
}

var _ cluster.View = (*Watcher)(nil)

// claim is an attachment that names a LUN, or waits for one.
type claim struct {
	name string
	// pending means that it has no LUN yet, and leaving that it is being deleted. seen is when it last changed.
	pending, leaving bool
	seen             time.Time

	lun int
	// nodeID is the node's name in CSI calls, once the attacher has made one.
	node, nodeID     string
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
		claims:   newInformer(c.watched.Attachments, c.libraryLog(), c.trimAttachment),
		nodes:    newInformer(c.watched.Nodes, c.libraryLog(), func(n *corev1.Node) (*cluster.Node, []string) { return new(NodeOf(n, c.driver)), nil }),
		volumes: sync.OnceValue(func() *informer[cluster.Volume] {
			volumes := newInformer(c.watched.Volumes, c.libraryLog(), func(v *corev1.PersistentVolume) (*cluster.Volume, []string) {
				if c.handle(&v.Spec) == "" {
					return nil, nil
				}
				return new(c.summarize(v)), nil
			})
			go volumes.run(ctx)
			return volumes
		}),
	}
	go w.claims.run(ctx)
	go func() {
		// The first attach waits for the attachments but not for the nodes, whose
		// far larger list would compete for the processor.
		select {
		case <-w.claims.synced:
		case <-w.claims.failed:
		case <-time.After(nodeListDelay):
		}
		w.nodes.run(ctx)
	}()
	return w
}

func (c *Client) trimAttachment(a *storagev1.VolumeAttachment) (_ *claim, nodes []string) {
	if a.Spec.Attacher != c.driver {
		return nil, nil
	}
	lun, hasLUN := LUNOf(a)
	trimmed := &claim{
		lun: lun, node: a.Spec.NodeName, nodeID: a.Annotations[nodeIDAnnotation], persistentVolume: ptr.Deref(a.Spec.Source.PersistentVolumeName, ""),
		inForce: hasLUN && a.Status.Attached && a.DeletionTimestamp == nil, version: a.ResourceVersion,
		name: a.Name, pending: !hasLUN, leaving: a.DeletionTimestamp != nil, seen: time.Now(),
	}
	if trimmed.persistentVolume == "" {
		trimmed.volumeID.Store(new(c.handle(a.Spec.Source.InlineVolumeSpec)))
	}
	return trimmed, slices.Compact([]string{trimmed.node, strings.ToLower(cmp.Or(trimmed.nodeID, trimmed.node))})
}

// nodeName finds the Node behind a CSI node ID, which can differ from its name in case or by a domain.
func (w *Watcher) nodeName(id string) string {
	name := strings.ToLower(id)
	if w.nodes.named(name) == nil {
		if claims := w.claims.onNode(name); len(claims) > 0 {
			return claims[0].node
		}
	}
	return name
}

// liveNode reads the Node behind a CSI node ID from the API. It is nil only if there is surely none.
func (w *Watcher) liveNode(ctx context.Context, id string) (*corev1.Node, error) {
	read := func(name string) (*corev1.Node, error) {
		return w.liveNodes.Read(ctx, name, func(ctx context.Context) (*corev1.Node, error) { return w.client.api.Nodes.Get(ctx, name) })
	}
	guess := w.nodeName(id)
	node, err := read(guess)
	if node != nil || err != nil {
		return node, err
	}
	if err := w.claims.ready(ctx); err != nil || w.nodeName(id) == guess {
		return nil, err
	}
	return read(w.nodeName(id))
}

// Node never waits for the list: it asks the API for a node that is not cached.
func (w *Watcher) Node(ctx context.Context, name string) (cluster.Node, bool, error) {
	name = w.nodeName(name)
	if cached := w.nodes.named(name); cached != nil {
		return *cached, true, nil
	}
	read := w.nodeReads.DoChan(name, func() (any, error) {
		node, err := w.client.api.Nodes.Get(w.lifetime, name)
		if node == nil {
			return nil, err
		}
		return NodeOf(node, w.client.driver), nil
	})
	// Many reads queue behind the rate limit on a cold start, and the list may win.
	for listed := w.nodes.synced; ; listed = nil {
		select {
		case <-listed:
			if cached := w.nodes.named(name); cached != nil {
				return *cached, true, nil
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
	cached := w.nodes.all()
	nodes := make([]cluster.Node, len(cached))
	for i, node := range cached {
		nodes[i] = *node
	}
	return nodes, nil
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
	wanted := slices.DeleteFunc(w.claims.onNode(w.nodeName(node)), func(c *claim) bool {
		return c.pending || (skip != nil && skip(c.lun))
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

// volumeOf is empty if the volume cannot be looked up.
func (w *Watcher) volumeOf(ctx context.Context, c *claim) string {
	id, err := w.lookUp(ctx, c)
	if err != nil {
		w.client.log.Warn("Cannot tell which disk claims a LUN", "lun", c.lun, "error", err)
	}
	return id
}

func (w *Watcher) lookUp(ctx context.Context, c *claim) (string, error) {
	if id := c.volumeID.Load(); id != nil {
		return *id, nil
	}
	id, err := w.client.handleOf(ctx, c.persistentVolume)
	if err == nil {
		c.volumeID.Store(&id)
	}
	return id, err
}

func (c *Client) handleOf(ctx context.Context, persistentVolume string) (string, error) {
	volume, err := c.api.Volumes.Get(ctx, persistentVolume)
	if volume == nil {
		return "", cmp.Or(err, fault.Precondition.Errorf("its PersistentVolume %q is gone", persistentVolume))
	}
	return c.handle(&volume.Spec), nil
}

// handleAttachedBy returns the volume that an attachment is for.
func (c *Client) handleAttachedBy(ctx context.Context, a *storagev1.VolumeAttachment) (string, error) {
	if name := ptr.Deref(a.Spec.Source.PersistentVolumeName, ""); name != "" {
		return c.handleOf(ctx, name)
	}
	return c.handle(a.Spec.Source.InlineVolumeSpec), nil
}

// AskedSince returns when the watch last saw a change to an attachment that has no LUN yet.
func (w *Watcher) AskedSince(node, volumeID string) (time.Time, bool) {
	node = w.nodeName(node)
	name := w.client.attachmentName(volumeID, node)
	for _, c := range w.claims.onNode(node) {
		if c.pending && c.name == name {
			return c.seen, true
		}
	}
	return time.Time{}, false
}

// Usage reads the API. It lists every attachment, since they cannot be selected
// by node and an attachment's name depends on how its volume ID is spelled.
func (w *Watcher) Usage(ctx context.Context, node, volumeID string) (cluster.Usage, error) {
	c, node := w.client, w.nodeName(node)
	onNode, err := c.attachmentsOn(ctx, node)
	if err != nil {
		return cluster.Usage{}, err
	}
	var usage cluster.Usage
	var doubt error
	for _, a := range onNode {
		same, err := c.attaches(ctx, a, volumeID)
		if err != nil {
			doubt = fmt.Errorf("cannot tell which disk VolumeAttachment %q is for: %w", a.Name, err)
		} else if same {
			usage.Wanted = true
		}
	}
	if doubt != nil && !usage.Wanted {
		return cluster.Usage{}, doubt
	}
	live, err := c.api.Nodes.Get(ctx, node)
	if err != nil {
		return cluster.Usage{}, err
	}
	if live != nil {
		summary := NodeOf(live, c.driver)
		usage.InUse = containsFold(handlesOf(VolumesInUse(live), c.driver), volumeID)
		usage.NodeReady, usage.OutOfService = summary.Ready, summary.Fence != cluster.Unfenced
	}
	return usage, nil
}

func (c *Client) attaches(ctx context.Context, a *storagev1.VolumeAttachment, volumeID string) (bool, error) {
	if a.Name == c.attachmentName(volumeID, a.Spec.NodeName) {
		return true, nil
	}
	id, err := c.handleAttachedBy(ctx, a)
	return strings.EqualFold(id, volumeID), err
}
