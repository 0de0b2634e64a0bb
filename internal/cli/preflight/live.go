package preflight

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/recording"
	"github.com/azdisk/azdisk-csi/vmset"
)

const (
	stepLimit = 15 * time.Minute
	// lagLimit is how long a disk's view of its VM may trail before that is reported.
	lagLimit        = time.Minute
	usualRetryAfter = 2 * time.Second
)

// Trial takes two small disks through their lives on one node.
type Trial struct {
	Disks [2]azure.ID
	Node  *facts.Node

	sources gather.Sources
	facts   *facts.Facts
	vm      *azure.VM
	traffic *recording.Recorder
	checks  []Check
}

// NewTrial picks the named node, or the ready one with the fewest disks. It changes nothing.
// traffic must be the transport of the sources' Azure client.
// Beside another driver, it keeps to this one's nodes.
func NewTrial(sources gather.Sources, setup *gather.Setup, nodeName string, traffic *recording.Recorder) (*Trial, error) {
	f, beside := setup.Facts, besideDefaultDriver(setup)
	t := &Trial{sources: sources, facts: f, traffic: traffic}
	for i := range t.Disks {
		t.Disks[i] = azure.ID{Group: f.Home, Type: azure.TypeDisk, Name: "azdisk-preflight-" + strings.ToLower(rand.Text()[:10])}
	}
	for _, node := range f.Nodes.All() {
		vm, _ := f.VMOf(node)
		if beside && f.Registrations.Find(node.Name) == nil {
			continue
		}
		if vm == nil || (nodeName != "" && node.Name != nodeName) || !node.Ready || !vm.State.Is(azure.Succeeded) {
			continue
		}
		fits := f.SlotsOf(vm) == 0 || len(vm.DataDisks)+len(t.Disks) <= f.SlotsOf(vm)
		if fits && (t.vm == nil || len(vm.DataDisks) < len(t.vm.DataDisks)) {
			t.Node, t.vm = node, vm
		}
	}
	switch {
	case len(f.Gaps) > 0:
		return nil, errors.New("the live trial needs both Kubernetes and Azure in full view")
	case t.vm == nil && nodeName != "":
		return nil, fmt.Errorf("node %q is not a ready node of this driver with a healthy VM and two free slots", nodeName)
	case t.vm == nil:
		return nil, errors.New("no node is ready, with a healthy VM and two free slots")
	}
	return t, nil
}

// Run creates, moves and deletes the disks. When ctx ends, it goes straight on to clean up.
func (t *Trial) Run(ctx context.Context) []Check {
	changes, members := inflight.NewSet(), t.sources.Membership(t.facts)
	defer members.Close()
	disks := diskmanager.New(diskmanager.Config{
		Client: t.sources.Azure, Operations: changes, Nodes: members, Home: t.facts.Home, Location: azure.NormalLocation(t.vm.Location),
		EdgeZone: azure.ExtendedLocation{Name: t.sources.Cloud.ExtendedLocationName, Type: t.sources.Cloud.ExtendedLocationType},
	})
	defer disks.Close()
	defer changes.Close()

	lasting := context.WithoutCancel(ctx)
	if t.step(lasting, "create", func(ctx context.Context) (string, error) { return t.create(ctx, disks) }) && ctx.Err() == nil {
		t.move(ctx)
	}
	for _, id := range t.Disks {
		if !t.step(lasting, "delete", func(ctx context.Context) (string, error) { return "disk " + id.Name, disks.Delete(ctx, id) }) {
			t.checks = append(t.checks, check("cleanup", Fail, "the disk may be left; detach it if need be, and delete it: %s", id))
		} else if id == t.Disks[0] {
			_, err := disks.Disk(lasting, id)
			t.note(fault.Is(err, fault.NotFound), "a deleted disk reads as not found", Fail)
		}
	}
	if ctx.Err() != nil {
		t.checks = append(t.checks, check("trial", Unknown, "it was interrupted"))
	}
	return t.checks
}

// move attaches the first disk, swaps it for the second, brings it back by an update of the whole VM, and detaches both.
func (t *Trial) move(ctx context.Context) {
	attacher, stop := t.sources.Attacher(t.facts, vmset.Config{})
	defer stop()
	first, second, lasting := azure.Volume{Disk: t.Disks[0]}, azure.Volume{Disk: t.Disks[1]}, context.WithoutCancel(ctx)
	var attachment vmset.Attachment
	attached := t.step(lasting, "attach", func(ctx context.Context) (_ string, err error) {
		attachment, err = t.attach(ctx, attacher, first)
		return fmt.Sprintf("at LUN %d of node %s", attachment.LUN, t.Node.Name), err
	})
	if attached {
		t.observeAttached(ctx, attachment)
	}
	if attached && ctx.Err() == nil && t.swap(lasting, attacher, first, second) && ctx.Err() == nil {
		t.tryUpdate(lasting, first)
	}
	detached := t.step(lasting, "detach", func(ctx context.Context) (string, error) {
		return "from node " + t.Node.Name, errors.Join(attacher.Detach(ctx, second, t.Node.Name), attacher.Detach(ctx, first, t.Node.Name))
	})
	if attached && detached {
		t.awaitHolder(lasting, false, "a detached disk stops naming its VM")
		t.checkNeighbours(lasting)
	}
}

func (t *Trial) attach(ctx context.Context, attacher *vmset.Attacher, volume azure.Volume) (vmset.Attachment, error) {
	return attacher.Attach(ctx, vmset.AttachRequest{Volume: volume, Node: t.Node.Name, Caching: azure.CachingNone})
}

// swap asks for a detach and an attach at once, which the queue puts into one write.
func (t *Trial) swap(ctx context.Context, attacher *vmset.Attacher, leaving, coming azure.Volume) bool {
	before := len(t.vmWrites())
	swapped := t.step(ctx, "swap", func(ctx context.Context) (string, error) {
		var both errgroup.Group
		both.Go(func() error { return attacher.Detach(ctx, leaving, t.Node.Name) })
		both.Go(func() error {
			_, err := t.attach(ctx, attacher, coming)
			return err
		})
		return "one disk for the other", both.Wait()
	})
	writes := t.vmWrites()[before:]
	if len(writes) > 0 && !mentions(writes[0], leaving, coming) {
		t.checks = append(t.checks, check("swap", Note, "not checked: the detach and the attach did not meet in one write"))
	} else {
		t.note(swapped && len(writes) == 1, "one write can both attach and detach", Note)
	}
	return swapped
}

// tryUpdate uses the fallback. A role that does not allow it is no fault while the action works.
func (t *Trial) tryUpdate(ctx context.Context, volume azure.Volume) {
	if t.vm.ETag == "" {
		t.checks = append(t.checks, check("update", Note, "not checked: the VM has no ETag, so an update could undo an attach that the controller makes meanwhile"))
		return
	}
	updater, stop := t.sources.Attacher(t.facts, vmset.Config{UpdateOnly: true})
	defer stop()
	var err error
	worked := t.step(ctx, "update", func(ctx context.Context) (string, error) {
		if _, err = t.attach(ctx, updater, volume); err == nil {
			err = updater.Detach(ctx, volume, t.Node.Name)
		}
		return "an attach and a detach, each by an update of the whole VM", err
	})
	if fault.Is(err, fault.Denied) {
		t.checks[len(t.checks)-1] = check("update", Note, "not checked: the role does not allow the fallback, an update of the whole VM, which role-vm-update.json grants")
		return
	}
	t.note(worked, "the fallback works: an update with only the list of data disks", Note)
}

// vmWrites returns the writes to VMs so far, refused ones too.
func (t *Trial) vmWrites() []recording.Interaction {
	return slices.DeleteFunc(t.traffic.Interactions(), func(i recording.Interaction) bool {
		return i.Request.Method == http.MethodGet || !strings.Contains(strings.ToLower(i.Request.URL), "/virtualmachines/")
	})
}

func mentions(write recording.Interaction, volumes ...azure.Volume) bool {
	return !slices.ContainsFunc(volumes, func(v azure.Volume) bool { return !strings.Contains(write.Request.Body, v.Name()) })
}

func (t *Trial) step(ctx context.Context, name string, work func(context.Context) (string, error)) bool {
	t.sources.Progress("live trial: " + name)
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	began := time.Now()
	detail, err := work(ctx)
	result := check(name, Pass, "%s", detail)
	if err != nil {
		result = check(name, Fail, "%v", err)
	}
	result.Seconds = max(time.Since(began).Round(time.Millisecond), time.Millisecond).Seconds()
	t.checks = append(t.checks, result)
	return err == nil
}

func (t *Trial) create(ctx context.Context, disks *diskmanager.Manager) (string, error) {
	spec := diskmanager.Spec{Capacity: diskmanager.Capacity{Required: 1 << 30}}
	if t.vm.Zone != "" {
		spec.Placement.Requisite = []diskmanager.Zone{{Region: azure.NormalLocation(t.vm.Location), Number: t.vm.Zone}}
	}
	var disk diskmanager.Created
	for _, id := range t.Disks {
		var err error
		spec.Name = id.Name
		if disk, err = disks.Create(ctx, spec); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("two disks of %d GiB, %s", disk.SizeGiB, disk.SKU), nil
}

// note records whether a behaviour held. otherwise is Note for one that the driver can do without.
func (t *Trial) note(held bool, behaviour string, otherwise Status) {
	if held {
		t.checks = append(t.checks, check("held", Pass, "%s", behaviour))
	} else {
		t.checks = append(t.checks, check("did not hold", otherwise, "%s", behaviour))
	}
}

func (t *Trial) observeAttached(ctx context.Context, attachment vmset.Attachment) {
	if writes := t.vmWrites(); len(writes) > 0 {
		write := writes[len(writes)-1]
		t.note(write.Request.Method == http.MethodPost, "this VM takes attachDetachDataDisks, and needs no whole-VM update", Note)
		t.note(strings.Contains(write.Response.Body, t.Disks[0].Name), "the first reply to a write lists the disks as they will be", Note)
		t.note(write.Response.Headers.Get("x-ms-ratelimit-remaining-subscription-writes") != "", "a write reports what is left of Resource Manager's budget", Note)
		t.note(azure.RetryAfter(write.Response.Headers) <= usualRetryAfter, "a write asks for its first poll within 2 s", Note)
	}
	t.note(attachment.Disk.UniqueID != "" && attachment.VMID != "", "disks and VMs have unique IDs, for the node to check", Note)
	vm, err := t.sources.ReadVM(ctx, t.vm.ID)
	if err != nil {
		t.checks = append(t.checks, check("VM", Unknown, "%v", err))
		return
	}
	entry, listed := vm.DataDisk(azure.Volume{Disk: t.Disks[0]})
	t.note(listed && entry.LUN == attachment.LUN, "once the operation has succeeded, the VM lists the disk at the chosen LUN", Fail)
	t.note(vm.Runtime.Disk(entry.Name) == azure.DiskReady, "the instance view reports the disk as ready, under its name", Fail)
	t.note(vm.ETag != "" && vm.ETag != t.vm.ETag, "the VM has an ETag, which the attach changed", Note)
	t.awaitHolder(ctx, true, "an attached disk names its VM in a form that the driver knows")
}

func (t *Trial) checkNeighbours(ctx context.Context) {
	if len(t.vm.DataDisks) == 0 {
		return
	}
	vm, err := t.sources.ReadVM(ctx, t.vm.ID)
	if err != nil {
		t.checks = append(t.checks, check("VM", Unknown, "%v", err))
		return
	}
	t.note(!slices.ContainsFunc(t.vm.DataDisks, func(before azure.DataDisk) bool {
		now, kept := vm.DataDisk(before.Volume)
		return !kept || now.LUN != before.LUN
	}), "the VM's other disks stayed in place (the controller may also have moved one)", Note)
}

func (t *Trial) awaitHolder(ctx context.Context, held bool, behaviour string) {
	for began := time.Now(); ; {
		disk, err := t.sources.Azure.Disk(ctx, t.Disks[0])
		if err != nil {
			t.checks = append(t.checks, check("disk", Unknown, "%v", err))
			return
		}
		if agrees := disk.HeldBy(t.vm.ID) == held; agrees || time.Since(began) > lagLimit || pause.For(ctx, 2*time.Second) != nil {
			t.note(agrees, fmt.Sprintf("%s (read after %v)", behaviour, time.Since(began).Round(time.Second)), Note)
			return
		}
	}
}
