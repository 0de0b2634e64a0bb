package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// chain is the way of one volume to one node. A link that is nil does not exist, or was not read.
type chain struct {
	*Diagnosis
	pod      *facts.Pod
	claimKey string
	claim    *facts.Claim
	volume   *facts.Volume
	// target is the disk that the volume names.
	target azure.Volume

	nodeName   string
	node       *facts.Node
	attachment *facts.Attachment
	// others are the volume's attachments to other nodes.
	others []*facts.Attachment

	disk *azure.Disk
	vm   *azure.VM
	// entry is the disk's place in the VM's list.
	entry *azure.DataDisk
}

func (d *Diagnosis) chainOfClaim(key string) chain {
	c := chain{Diagnosis: d, claimKey: key, claim: d.Claims.Find(key)}
	if c.claim != nil {
		c.setVolume(d.Volumes.Find(c.claim.Volume))
	}
	return c
}

func (d *Diagnosis) chainOfVolume(volume *facts.Volume) chain {
	c := chain{Diagnosis: d}
	// A released volume may name a claim that has since been made again, for another volume.
	key := facts.Key(volume.ClaimNamespace, volume.ClaimName)
	if claim := d.Claims.Find(key); claim != nil && claim.Volume == volume.Name {
		c.claimKey, c.claim = key, claim
	}
	c.setVolume(volume)
	return c
}

func (c *chain) setVolume(volume *facts.Volume) {
	if c.volume = volume; volume != nil {
		c.target = volume.Disk
	}
}

// ours reports whether the chain is, or may be, this driver's.
func (c *chain) ours() bool {
	if c.volume != nil || c.claim == nil {
		return c.volume == nil || c.volume.Ours
	}
	class := c.Classes.Find(c.claim.Class)
	return class == nil || class.Ours
}

func (c *chain) hasTarget() bool { return c.target != azure.Volume{} }

// on completes the chain for a node, or for none. The pod may be nil.
func (c chain) on(nodeName string, pod *facts.Pod) *chain {
	c.nodeName, c.pod, c.node = nodeName, pod, c.Nodes.Find(nodeName)
	c.vm, _ = c.VMOf(c.node)
	if !c.hasTarget() {
		return &c
	}
	c.disk = c.Disks.Find(c.target.Key())
	for _, a := range c.attachmentsOf[c.target.Key()] {
		if a.Node == nodeName {
			c.attachment = a
		} else {
			c.others = append(c.others, a)
		}
	}
	if c.vm != nil {
		if entry, listed := c.vm.DataDisk(c.target); listed {
			c.entry = &entry
		}
	}
	return &c
}

// users returns the pods that need the volume, those that are waiting first.
func (c *chain) users() []*facts.Pod {
	var pods []*facts.Pod
	if c.claimKey != "" {
		pods = slices.Clone(c.podsOf[c.claimKey])
	} else if c.hasTarget() && c.volume == nil {
		pods = slices.Clone(c.podsOfDisk[c.target.Key()])
	}
	rank := func(pod *facts.Pod) int {
		if pod.Started || !pod.Deleted.IsZero() {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(pods, func(a, b *facts.Pod) int { return rank(a) - rank(b) })
	return pods
}

func (c *chain) userOn(node string) *facts.Pod {
	return first(c.users(), func(pod *facts.Pod) bool { return pod.Node == node })
}

// nodesInvolved returns the chain's node, and those that an attachment or the disk itself names.
func (c *chain) nodesInvolved() (nodes []string) {
	if c.nodeName != "" {
		nodes = append(nodes, c.nodeName)
	}
	for _, a := range c.others {
		nodes = append(nodes, a.Node)
	}
	if c.disk != nil {
		for _, holder := range c.disk.Holders {
			if node := c.NodeOf(holder); node != nil {
				nodes = append(nodes, node.Name)
			}
		}
	}
	return nodes
}

// spread returns a chain for each node that wants or has the volume, or one that ends at the disk.
func (c chain) spread() (chains []*chain) {
	alone := c.on("", nil)
	var nodes []string
	for _, pod := range c.users() {
		nodes = append(nodes, pod.Node)
	}
	nodes = append(nodes, alone.nodesInvolved()...)
	for i, node := range nodes {
		if slices.Index(nodes, node) == i {
			chains = append(chains, c.on(node, c.userOn(node)))
		}
	}
	if len(chains) == 0 {
		return []*chain{alone}
	}
	return chains
}

// wanted reports whether a pod is to have the volume on this node.
func (c *chain) wanted() bool {
	return c.pod != nil && c.nodeName != "" && !c.pod.Ended && c.pod.Deleted.IsZero()
}

func (c *chain) attached() bool { return c.attachment != nil && c.attachment.Attached && !c.leaving() }

func (c *chain) leaving() bool { return c.attachment != nil && !c.attachment.Deleted.IsZero() }

// arriving reports whether the disk is asked for on this node, and not there yet.
func (c *chain) arriving() bool {
	if c.attachment != nil {
		return !c.attachment.Attached && !c.leaving()
	}
	return c.wanted() && c.hasTarget() && c.Attachments.Complete
}

func (c *chain) vmPresence() facts.Presence {
	_, presence := c.VMOf(c.node)
	return presence
}

// title names the volume as its users know it.
func (c *chain) title() string {
	switch {
	case c.claimKey != "":
		return "claim " + c.claimKey
	case c.volume != nil:
		return "volume " + c.volume.Name
	}
	return "disk " + c.target.Name()
}

// began is when the chain's present wait began.
func (c *chain) began() time.Time {
	switch {
	case c.leaving():
		return c.attachment.Deleted
	case c.pod != nil && !c.pod.Deleted.IsZero():
		return c.pod.Deleted
	case c.attachment != nil && !c.attachment.Attached:
		return c.attachment.Created
	case c.pod != nil && !c.pod.Started:
		return c.pod.Placed
	case c.claim != nil && c.claim.Volume == "":
		return c.claim.Created
	}
	return time.Time{}
}

// waiting says what waits for what, or nothing if nothing does.
func (c *chain) waiting() string {
	who := "the attachment"
	if c.pod != nil {
		who = "pod " + c.pod.Name
	}
	switch {
	case c.claimKey != "" && c.claim == nil && c.pod != nil:
		return who + ", for " + c.title() + " to exist"
	case c.claim != nil && c.claim.Volume == "":
		return c.title() + ", for a disk to be created"
	case c.leaving():
		return "the attachment, for the disk to leave node " + c.nodeName
	case c.pod != nil && !c.pod.Deleted.IsZero():
		return who + ", for node " + c.nodeName + " to stop it and unmount the disk"
	case c.pod != nil && c.nodeName == "":
		return who + ", for a node"
	case c.arriving():
		return who + ", for the disk to be attached to node " + c.nodeName
	case c.wanted() && !c.pod.Started:
		return who + ", for the disk to be mounted on node " + c.nodeName
	}
	return ""
}

// owner names a disk by its claim, if that is known.
func owner(f *facts.Facts, disk azure.Volume) string {
	name := "disk " + cmp.Or(disk.Name(), "(unnamed)")
	if volumes := f.VolumesByDisk()[disk.Key()]; len(volumes) > 0 {
		return name + " (" + volumes[0].Title() + ")"
	}
	return name
}

func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}
