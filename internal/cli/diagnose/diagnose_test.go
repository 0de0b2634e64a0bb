package diagnose

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/docs"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

var (
	now      = time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC)
	longAgo  = now.Add(-time.Hour)
	home     = azure.Group{Subscription: "11111111-1111-4111-8111-111111111111", Name: "cluster"}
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
		Facts:      &facts.Facts{Now: now, Home: home, ClusterID: "ours", Sizes: map[string]azure.Size{"small": {MaxDataDisks: 4}}},
		pod:        &facts.Pod{Namespace: "ns", Name: "db", UID: "new", Node: "n", Started: true, Claims: []string{"data"}, Placed: now},
		claim:      &facts.Claim{Namespace: "ns", Name: "data", Phase: "Bound", Volume: "pv"},
		attachment: &facts.Attachment{Name: "va", Node: "n", Volume: "pv", Attached: true, Taken: true, Created: now},
		vm:         &azure.VM{ID: vmID, State: azure.Succeeded, Size: "small", Runtime: &azure.Runtime{Power: "running"}, DataDisks: []azure.DataDisk{{Volume: dataDisk}}},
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

// ofCluster returns the tags of a cluster's disk, which with a due time is in its bin.
func ofCluster(id string, due time.Time) map[string]string {
	tagSet := maps.Clone(ourTags)
	if tagSet[tags.Cluster] = id; !due.IsZero() {
		tagSet[tags.Deleted] = tags.Mark{Cluster: id, Deleted: longAgo, Due: due}.String()
	}
	return tagSet
}

func (w *world) spareDisk(tagSet map[string]string, created time.Time) {
	id := azure.ID{Group: home, Type: azure.TypeDisk, Name: "spare"}
	w.Disks.Put(id.Key(), &azure.Disk{ID: id, Tags: tagSet, SizeGiB: 8, Created: created})
}

func (w *world) snapshot(name string) azure.ID {
	id := azure.ID{Group: home, Type: azure.TypeSnapshot, Name: name}
	w.Snapshots.Put(id.Key(), &azure.Snapshot{ID: id, Tags: ourTags, Created: longAgo})
	return id
}

func (w *world) event(kind, namespace, name, reason, message string, last time.Time) {
	w.Events = append(w.Events, facts.Event{Kind: kind, Namespace: namespace, Name: name, Reason: reason, Message: message, Last: last})
}

func (w *world) report(volume health.VolumeReport) *facts.Word {
	volume.ID = dataDisk.String()
	word := &w.Registrations.Find("n").Word
	*word = facts.Word{Report: &health.Report{Volumes: []health.VolumeReport{volume}}, Asked: true, Answered: true}
	return word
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
		"our own disk, by its tag":    {func(w *world) { w.spareDisk(ofCluster("ours", time.Time{}), longAgo) }, []Cause{UnreferencedDisk}},
		"a neighbour's disk":          {func(w *world) { w.spareDisk(ofCluster("another", time.Time{}), longAgo) }, nil},
		"a disk in the bin":           {func(w *world) { w.spareDisk(ofCluster("ours", now), longAgo) }, nil},
		"one that is overdue there":   {func(w *world) { w.spareDisk(ofCluster("ours", now.Add(-3*time.Hour)), longAgo) }, []Cause{InRecycleBin}},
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
	inZone := func(zone string, then func(*world)) func(*world) {
		return func(w *world) {
			w.Disks.Find(dataDisk.Key()).Zone, w.Nodes.Find("n").Zone, w.Nodes.Complete = zone, "eastus2-1", true
			then(w)
		}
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
		"no node in the zone":             {inZone("2", unscheduled("2 node(s) had volume node affinity conflict")), WrongZone, Stuck},
		"no memory in the zone":           {inZone("1", unscheduled("1 Insufficient memory, 1 node(s) didn't match PersistentVolume's node affinity")), Unschedulable, Stuck},
		"a failed VM under a running pod": {func(w *world) { w.vm.State = azure.Failed }, VMFailed, Stuck},
		"a deleted claim":                 {func(w *world) { w.claim.Deleted = now }, ClaimInUse, Stuck},
		"an earlier pod's refusal": {func(w *world) {
			w.pod.Started = false
			w.event("Pod", "ns", "db", "FailedMount", `"pv" (see NotBlank in docs/explanation/data-safety.md)`, now)
			w.Events[0].UID = "old"
		}, Mounting, Waiting},
		"an event from a node that gives no report": {func(w *world) { w.event("PersistentVolumeClaim", "ns", "data", "BrokenMount", "", now) }, Unhealthy, Stuck},
		"a volume that has recovered": {func(w *world) {
			w.event("PersistentVolumeClaim", "ns", "data", "BrokenMount", "", now.Add(-time.Minute))
			w.event("PersistentVolumeClaim", "ns", "data", "VolumeRecovered", "BrokenMount no longer holds", now)
		}, "", Unsure},
		"a node that gives no report": {func(*world) {}, "", Unsure},
		"a node that gives one":       {func(w *world) { w.report(health.VolumeReport{}) }, "", Healthy},
		"one that does not answer":    {func(w *world) { w.report(health.VolumeReport{}).Answered = false }, "", Unsure},
		"one that could not check":    {func(w *world) { w.report(health.VolumeReport{Unchecked: true}) }, "", Unsure},
		"one that lacks the volume":   {func(w *world) { w.report(health.VolumeReport{}).Report.Volumes = nil }, "", Unsure},
		"no inodes left":              {func(w *world) { w.report(health.VolumeReport{Usage: &health.Usage{AvailableBytes: 1, UsedInodes: 9}}) }, VolumeFull, Stuck},
		"a snapshot that is hours overdue": {func(w *world) {
			w.VolumeSnapshots.Put("ns/s", &facts.VolumeSnapshot{Namespace: "ns", Name: "s", Claim: "data", Record: "c", Created: now.Add(-3 * time.Hour)})
			w.SnapshotRecords.Put("c", &facts.SnapshotRecord{Ours: true, Handle: w.snapshot("s").String()})
		}, SnapshotOverdue, Stuck},
		"a disk that is being exported": {func(w *world) {
			w.pod.Node, w.pod.Claims = "", nil
			w.Attachments.Put("va", nil)
			w.Disks.Find(dataDisk.Key()).DiskState = "ActiveSAS"
		}, DiskUnusable, Stuck},
	} {
		w := newWorld()
		c.change(w)
		e := Of(w.Facts).Explain(facts.Subject{Kind: facts.KindClaim, Namespace: "ns", Name: "data"})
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

func TestEveryReasonHasOneCauseAndASectionOfTheManual(t *testing.T) {
	causes, listed := testenv.DocumentedRows(t, "../../../docs/reference/cli.md", "Causes"), 0
	for _, reasons := range reasonsOf {
		listed += len(reasons)
	}
	if listed != len(reason.All()) {
		t.Errorf("%d reasons are listed, and there are %d", listed, len(reason.All()))
	}
	for _, why := range reason.All() {
		cause, advice := CauseOf(why), docs.For(string(why))
		if advice.Section == "" || (cause != Notice && (causes[string(cause)] == nil || advice.Next == "" && why != reason.SlowJob)) {
			t.Errorf("%s has the cause %q and the advice %+v", why, cause, advice)
		}
	}
}

func TestEveryCauseIsInTheManual(t *testing.T) {
	source, err := os.ReadFile("finding.go")
	if err != nil {
		t.Fatal(err)
	}
	documented := testenv.DocumentedRows(t, "../../../docs/reference/cli.md", "Causes")
	for _, found := range regexp.MustCompile(`Cause = "(\w+)"`).FindAllSubmatch(source, -1) {
		if cause := string(found[1]); documented[cause] == nil && cause != string(Notice) {
			t.Errorf("docs/reference/cli.md lacks %s", cause)
		}
	}
}

func TestNoAdviceAboutADiskThatNothingRefersToIsToDeleteIt(t *testing.T) {
	w := newWorld()
	w.Volumes.Put("pv", &facts.Volume{Name: "pv", Ours: true, Disk: dataDisk, Phase: "Bound", ClaimNamespace: "ns", ClaimName: "data"})
	for claim, want := range map[string]string{"data": "Do not delete it", "other": "may be the only copy"} {
		w.spareDisk(map[string]string{tags.CreatedBy: tags.Kubernetes, tags.ClaimNamespace: "ns", tags.ClaimName: claim}, longAgo)
		if found := Audit(w.Facts); len(found) != 1 || !strings.Contains(found[0].Next, want) || found[0].Command != "" {
			t.Errorf("a disk made for %s: %+v", claim, found)
		}
	}
}
