package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const (
	vmSize  = "Standard_D16s_v3" // 32 data disks
	diskSKU = "StandardSSD_LRS"
	diskGiB = 10
)

// cluster is a simulated Azure, its Kubernetes API, and what the driver has claimed about them.
type cluster struct {
	cloud *sim.Cloud
	kube  *fakekube.Server
	// attachmentsHang leaves lists and watches of VolumeAttachments unanswered.
	attachmentsHang atomic.Bool

	mu      sync.Mutex // is taken under the cloud's lock, so never call the cloud with it held
	volumes map[string]*corev1.PersistentVolume
	// promised is the disk at each LUN of each node, going by the driver's replies.
	promised map[string]map[int]string
	// ownUpdate and lastUpdate are times of VM updates, by node ID.
	ownUpdate, lastUpdate map[string]time.Duration
	// spent is the time of the operations that have changed a disk, by its name.
	spent map[string]time.Duration
}

func newCluster(w workload) (*cluster, error) {
	switches, err := w.switches()
	if err != nil {
		return nil, err
	}
	c := &cluster{
		kube: fakekube.New(fakekube.Options{}), volumes: map[string]*corev1.PersistentVolume{}, promised: map[string]map[int]string{},
		ownUpdate: map[string]time.Duration{}, lastUpdate: map[string]time.Duration{}, spent: map[string]time.Duration{},
	}
	azure := w.profile()
	c.cloud = sim.New(sim.Options{Switches: switches, Seed: w.Seed, PageSize: azure.pageSize, Timing: sim.Timing{
		DrawnLatency: w.drawn(azure.request, azure.slowRequest), PageLatency: azure.page,
		VMWrite:   c.updateTimes(w.times(azure.vmWrite)),
		DiskWrite: c.diskTimes(w.times(azure.diskWrite)), DiskDelete: c.diskTimes(w.times(azure.diskWrite)),
		DiskRetryAfter: retryAfter, ActionRetryAfter: retryAfter,
	}})
	if w.RefuseAction {
		c.cloud.SetRole(nil, []string{"*/attachDetachDataDisks/action"})
	}
	c.cloud.Subscribe(func(e sim.Event) {
		if e.Kind == sim.DiskAttached || e.Kind == sim.DiskDetached {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.spent[path.Base(e.Disk)] += c.lastUpdate[e.Node]
		}
	})
	return c, nil
}

// ServeHTTP is the Kubernetes API.
func (c *cluster) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if c.attachmentsHang.Load() && path.Base(req.URL.Path) == "volumeattachments" {
		<-req.Context().Done()
		return
	}
	c.kube.ServeHTTP(w, req)
}

func (c *cluster) updateTimes(usual sim.Duration) sim.Duration {
	return func(nodeID string) time.Duration {
		c.mu.Lock()
		defer c.mu.Unlock()
		takes := c.ownUpdate[nodeID]
		if takes == 0 {
			takes = usual(nodeID)
		}
		c.lastUpdate[nodeID] = takes
		return takes
	}
}

func (c *cluster) diskTimes(usual sim.Duration) sim.Duration {
	return func(diskID string) time.Duration {
		c.mu.Lock()
		defer c.mu.Unlock()
		takes := usual(diskID)
		c.spent[path.Base(diskID)] += takes
		return takes
	}
}

// takeFloor returns the time that Azure has spent on a volume since the last call.
func (c *cluster) takeFloor(volume string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	spent := c.spent[volume]
	delete(c.spent, volume)
	return spent
}

func (c *cluster) join(nodes []*node) error {
	for _, n := range nodes {
		vm, err := c.cloud.AddNode(sim.NodeSpec{Kind: n.kind, Pool: n.pool, Size: vmSize})
		if err != nil {
			return err
		}
		n.name, n.id = strings.ToLower(vm.ComputerName), vm.ID
		object := fakekube.Node(n.name, vm.ProviderID, vm.PrivateIP)
		object.Labels[corev1.LabelInstanceTypeStable] = vmSize
		object.Labels[corev1.LabelTopologyRegion] = sim.Location
		c.kube.Put(object)
		c.mu.Lock()
		c.ownUpdate[n.id], c.promised[n.id] = n.update, map[int]string{}
		c.mu.Unlock()
	}
	return nil
}

// provide makes the volumes that the jobs do not create for themselves, and so many disks of other people.
// Azure lists disks by name, and their names are random. So they are made, and thus listed, in a random order.
func (c *cluster) provide(work []job, foreignDisks int, seed uint64) error {
	ours := map[string]bool{}
	for _, j := range work {
		if j.steps[0].verb != create {
			ours[j.volume] = true
		}
	}
	names := slices.Sorted(maps.Keys(ours))
	for i := range foreignDisks {
		names = append(names, fmt.Sprint("foreign-", i))
	}
	rand.New(rand.NewPCG(seed, 1)).Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names {
		disk, err := c.cloud.AddDisk(sim.DiskSpec{Name: name, SKU: diskSKU, SizeGiB: diskGiB})
		if err != nil {
			return err
		}
		if ours[name] {
			attributes := classParameters(name)
			attributes["requestedsizegib"] = strconv.Itoa(diskGiB)
			c.addVolume(name, disk.ID, attributes)
		}
	}
	return nil
}

// preattach makes attaches as an earlier driver would have left them.
func (c *cluster) preattach(work []job) error {
	for _, j := range work {
		volume, n := c.volume(j.volume), j.steps[0].node
		disk := volume.Spec.CSI.VolumeHandle
		if err := c.cloud.Attach(n.id, disk, -1); err != nil {
			return err
		}
		vm, _ := c.cloud.Node(n.id)
		lun, _ := vm.LUN(disk)
		attachment := fakekube.Attachment(volume, n.name, nil)
		attachment.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"LUN": strconv.Itoa(lun)}}
		c.kube.Put(attachment)
		if err := c.confirmAttached(n, disk, strconv.Itoa(lun)); err != nil {
			return err
		}
	}
	return nil
}

func classParameters(volume string) map[string]string {
	return map[string]string{
		"skuName": diskSKU, "csi.storage.k8s.io/pv/name": volume,
		"csi.storage.k8s.io/pvc/name": volume, "csi.storage.k8s.io/pvc/namespace": "default",
	}
}

func (c *cluster) addVolume(name, handle string, attributes map[string]string) {
	volume := fakekube.Volume(name, handle)
	volume.Spec.CSI.VolumeAttributes = attributes
	c.kube.Put(volume)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volumes[name] = volume
}

func (c *cluster) volume(name string) *corev1.PersistentVolume {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.volumes[name]
}

// confirmAttached holds a driver's reply against the ground truth at this moment.
func (c *cluster) confirmAttached(n *node, disk, reply string) error {
	lun, err := strconv.Atoi(reply)
	if err != nil {
		return fmt.Errorf("the driver answered with the LUN %q", reply)
	}
	vm, _ := c.cloud.Node(n.id)
	if !strings.EqualFold(vm.Guest[lun], disk) {
		return fmt.Errorf("the driver answered with LUN %d of %s, which holds %q", lun, n.name, vm.Guest[lun])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.promised[n.id][lun] = disk
	return nil
}

func (c *cluster) confirmDetached(n *node, disk string) error {
	vm, _ := c.cloud.Node(n.id)
	if lun, attached := vm.LUN(disk); attached {
		return fmt.Errorf("the driver reported success, but %s still has the disk at LUN %d", n.name, lun)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.promised[n.id], func(_ int, id string) bool { return id == disk })
	return nil
}

// audit requires every node to hold just what the driver's replies add up to.
func (c *cluster) audit() error {
	vms := c.cloud.Nodes()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, vm := range vms {
		if !maps.EqualFunc(vm.Guest, c.promised[vm.ID], strings.EqualFold) {
			return fmt.Errorf("in the end %s holds %v, but the driver's replies add up to %v", vm.Name, vm.Guest, c.promised[vm.ID])
		}
	}
	return nil
}
