package diagnose

import (
	"slices"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

var (
	now      = time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC)
	longAgo  = now.Add(-time.Hour)
	home     = azure.Group{Subscription: "s", Name: "cluster"}
	vmID     = azure.ID{Group: home, Type: azure.TypeVM, Name: "vm"}
	dataDisk = azure.Volume{Disk: azure.ID{Group: home, Type: azure.TypeDisk, Name: "data"}}
	ourTags  = map[string]string{"k8s-azure-created-by": "kubernetes-azure-dd"}
)

// world is a healthy cluster with one running pod.
type world struct {
	*facts.Facts
	pod        *facts.Pod
	claim      *facts.Claim
	attachment *facts.Attachment
	vm         *azure.VM
}

func newWorld() *world {
	w := &world{
		Facts:      &facts.Facts{Now: now, Home: home, Sizes: map[string]azure.Size{"small": {MaxDataDisks: 4}}},
		pod:        &facts.Pod{Namespace: "ns", Name: "db", UID: "new", Node: "n", Started: true, Claims: []string{"data"}, Placed: now},
		claim:      &facts.Claim{Namespace: "ns", Name: "data", Phase: "Bound", Volume: "pv"},
		attachment: &facts.Attachment{Name: "va", Node: "n", Volume: "pv", Attached: true, Taken: true, Created: now},
		vm:         &azure.VM{ID: vmID, State: azure.Succeeded, Size: "small", DataDisks: []azure.DataDisk{{Volume: dataDisk}}},
	}
	w.Pods.Put("ns/db", w.pod)
	w.Claims.Put("ns/data", w.claim)
	w.Volumes.Put("pv", &facts.Volume{Name: "pv", Ours: true, Disk: dataDisk})
	w.Attachments.Put("va", w.attachment)
	w.Nodes.Put("n", &facts.Node{Name: "n", Ready: true, VM: vmID})
	w.Registrations.Put("n", &facts.Registration{Limit: 4})
	w.Disks.Put(dataDisk.Key(), &azure.Disk{ID: dataDisk.Disk, Tags: ourTags, Created: longAgo})
	w.VMs.Put(vmID.Key(), w.vm)
	w.Volumes.Complete, w.Attachments.Complete, w.SnapshotRecords.Complete = true, true, true
	return w
}

func (w *world) spareDisk(tags map[string]string, created time.Time) {
	id := azure.ID{Group: home, Type: azure.TypeDisk, Name: "spare"}
	w.Disks.Put(id.Key(), &azure.Disk{ID: id, Tags: tags, SizeGiB: 8, Created: created})
}

func (w *world) snapshot(name string) azure.ID {
	id := azure.ID{Group: home, Type: azure.TypeSnapshot, Name: name}
	w.Snapshots.Put(id.Key(), &azure.Snapshot{ID: id, Tags: ourTags, Created: longAgo})
	return id
}

func (w *world) event(kind, namespace, name, reason, message string, last time.Time) {
	w.Events = append(w.Events, facts.Event{Kind: kind, Namespace: namespace, Name: name, Reason: reason, Message: message, Last: last})
}

func TestAudit(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   []Cause
	}{
		"healthy":                     {func(*world) {}, nil},
		"an old disk with no volume":  {func(w *world) { w.spareDisk(ourTags, longAgo) }, []Cause{UnreferencedDisk}},
		"a new disk with no volume":   {func(w *world) { w.spareDisk(ourTags, now) }, nil},
		"someone else's disk":         {func(w *world) { w.spareDisk(nil, longAgo) }, nil},
		"volumes could not be listed": {func(w *world) { w.spareDisk(ourTags, longAgo); w.Volumes.Complete = false }, nil},
		"a snapshot with no record":   {func(w *world) { w.snapshot("old") }, []Cause{UnreferencedSnapshot}},
		"both halves of a copy": {func(w *world) {
			w.snapshot("local_copy")
			w.SnapshotRecords.Put("c", &facts.SnapshotRecord{Handle: w.snapshot("copy").String()})
		}, nil},
		"failed VM":                     {func(w *world) { w.vm.State = azure.Failed }, []Cause{VMFailed}},
		"deleted VM":                    {func(w *world) { w.VMs.Put(vmID.Key(), nil) }, []Cause{VMGone}},
		"the VM could not be read":      {func(w *world) { w.VMs = facts.Table[azure.VM]{} }, nil},
		"attached while Azure was read": {func(w *world) { w.vm.DataDisks, w.attachment.Changed = nil, true }, nil},
		"being detached":                {func(w *world) { w.vm.DataDisks, w.attachment.Deleted = nil, now }, nil},
		"a low limit, perhaps meant":    {func(w *world) { w.Registrations.Find("n").Limit = 2 }, nil},
		"a low limit with no flag": {func(w *world) {
			w.Registrations.Find("n").Limit, w.Plugins = 2, []facts.Plugin{{Flags: map[string]string{"volume-attach-limit": "-1"}}}
		}, []Cause{WrongAttachLimit}},
	} {
		w := newWorld()
		c.change(w)
		var got []Cause
		for _, finding := range Audit(w.Facts) {
			got = append(got, finding.Cause)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestExplain(t *testing.T) {
	attaching := func(w *world) { w.pod.Started, w.attachment.Attached, w.vm.DataDisks = false, false, nil }
	unscheduled := func(reason string) func(*world) {
		return func(w *world) { w.pod.Started, w.pod.Node, w.pod.Unschedulable = false, "", reason }
	}
	for name, c := range map[string]struct {
		change  func(*world)
		cause   Cause
		verdict Verdict
	}{
		"an attach that has just begun":   {attaching, Attaching, Waiting},
		"an attach that takes very long":  {func(w *world) { attaching(w); w.attachment.Created = longAgo }, Attaching, Stuck},
		"a wait for budget":               {func(w *world) { attaching(w); w.event("Node", "", "n", "AzureThrottled", "waiting", now) }, Throttled, Waiting},
		"an old wait for budget":          {func(w *world) { attaching(w); w.event("Node", "", "n", "AzureThrottled", "waiting", longAgo) }, Attaching, Waiting},
		"no ready controller":             {func(w *world) { attaching(w); w.Plugins = []facts.Plugin{{Controller: true}} }, ControllerNotRunning, Stuck},
		"no node plugin":                  {func(w *world) { attaching(w); w.Registrations.Put("n", nil) }, NodePluginMissing, Stuck},
		"every node is full":              {unscheduled("2 node(s) exceed max volume count"), NodeFull, Stuck},
		"no node in the zone":             {unscheduled("2 node(s) had volume node affinity conflict"), WrongZone, Stuck},
		"a failed VM under a running pod": {func(w *world) { w.vm.State = azure.Failed }, VMFailed, Stuck},
		"a deleted claim":                 {func(w *world) { w.claim.Deleted = now }, ClaimInUse, Stuck},
		"an earlier pod's refusal": {func(w *world) {
			w.pod.Started = false
			w.event("Pod", "ns", "db", "FailedMount", `"pv" (see NotBlank in docs/explanation/data-safety.md)`, now)
			w.Events[0].UID = "old"
		}, Mounting, Waiting},
		"a volume that has recovered": {func(w *world) {
			w.event("PersistentVolumeClaim", "ns", "data", "BrokenMount", "", now.Add(-time.Minute))
			w.event("PersistentVolumeClaim", "ns", "data", "VolumeRecovered", "BrokenMount no longer holds", now)
		}, "", Healthy},
	} {
		w := newWorld()
		c.change(w)
		e := Explain(w.Facts, facts.Subject{Kind: facts.KindPod, Namespace: "ns", Name: "db"})
		var cause Cause
		if finding := e.Chains[0].Finding; finding != nil {
			cause = finding.Cause
		}
		if cause != c.cause || e.Verdict != c.verdict {
			t.Errorf("%s: got %q and %s, want %q and %s", name, cause, e.Verdict, c.cause, c.verdict)
		}
	}
}

func TestCommandsQuoteNames(t *testing.T) {
	if got := new(Finding).run("az", "plain-1", "a(b)'$x").Command; got != `az plain-1 'a(b)'\''$x'` {
		t.Error(got)
	}
}
