package repair

import (
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// scene is a ready node whose VM has one of the driver's disks, for which Kubernetes has no attachment.
type scene struct {
	facts.Facts
	node *facts.Node
	vm   *azure.VM
	disk azure.Volume
}

func newScene() *scene {
	group := azure.Group{Subscription: "s", Name: "g"}
	s := &scene{disk: azure.Volume{Disk: azure.ID{Group: group, Type: azure.TypeDisk, Name: "data"}}}
	s.vm = &azure.VM{
		ID: azure.ID{Group: group, Type: azure.TypeVM, Name: "vm"}, State: azure.Succeeded,
		Runtime: &azure.Runtime{Power: "running"}, DataDisks: []azure.DataDisk{{Volume: s.disk, LUN: 1}},
	}
	s.node = &facts.Node{Name: "node", Ready: true, VM: s.vm.ID}
	s.Nodes.Put("node", s.node)
	s.VMs.Put(s.vm.ID.Key(), s.vm)
	s.Volumes.Put("pv", &facts.Volume{Name: "pv", Ours: true, Disk: s.disk})
	s.Attachments.Complete = true
	return s
}

func (s *scene) attachment(lun int) *facts.Attachment {
	a := &facts.Attachment{Name: "va", Node: "node", Volume: "pv", Attached: true, LUN: lun}
	s.Attachments.Put(a.Name, a)
	return a
}

func (s *scene) pod() *facts.Pod {
	pod := &facts.Pod{Namespace: "db", Name: "pod", Node: "node", InlineDisks: []azure.Volume{s.disk}}
	s.Pods.Put("db/pod", pod)
	return pod
}

func TestPlans(t *testing.T) {
	const nothing Action = ""
	for name, test := range map[string]struct {
		set    func(*scene)
		action Action
		// refusal is a word of the step's refusal, or empty if the step is taken.
		refusal string
	}{
		"only in Azure":               {func(*scene) {}, Detach, ""},
		"in step":                     {func(s *scene) { s.attachment(1) }, nothing, ""},
		"being attached":              {func(s *scene) { s.attachment(facts.NoLUN).Attached = false }, nothing, ""},
		"being detached":              {func(s *scene) { s.attachment(0).Deleted = time.Now() }, nothing, ""},
		"another driver's":            {func(s *scene) { s.Volumes.Find("pv").Ours = false }, nothing, ""},
		"nobody's volume":             {func(s *scene) { s.Volumes.Put("pv", nil) }, nothing, ""},
		"nobody's, and deleted":       {func(s *scene) { s.Volumes.Put("pv", nil); s.Disks.Put(s.disk.Key(), nil) }, Detach, ""},
		"attachments were not listed": {func(s *scene) { s.Attachments.Complete = false }, nothing, ""},
		"something was not read":      {func(s *scene) { s.Gaps = []facts.Gap{{What: "pods"}} }, Detach, "could be read"},
		"an attachment of no disk":    {func(s *scene) { s.attachment(1).Volume = "lost" }, Detach, "not known which disk"},
		"a pod names it":              {func(s *scene) { s.pod() }, Detach, "pod db/pod"},
		"a pod that has ended":        {func(s *scene) { s.pod().Ended = true }, Detach, ""},
		"the node reports it":         {func(s *scene) { s.node.InUse = []string{s.disk.Key()} }, Detach, "reports"},
		"the VM is changing":          {func(s *scene) { s.vm.State = "Updating" }, Detach, "changing"},
		"the node is cut off":         {func(s *scene) { s.node.Ready = false }, Detach, "not off"},
		"the VM is off":               {func(s *scene) { s.node.Ready, s.vm.Runtime.Power = false, "deallocated" }, Detach, ""},
		"the VM is hibernated": {func(s *scene) {
			s.node.Ready, s.vm.Runtime = false, &azure.Runtime{Power: "deallocated", Hibernated: true}
		}, Detach, "not off"},

		"at another LUN":           {func(s *scene) { s.attachment(0) }, Reopen, ""},
		"only in Kubernetes":       {func(s *scene) { s.attachment(1); s.vm.DataDisks = nil }, Reopen, ""},
		"changed during the look":  {func(s *scene) { s.attachment(0).Changed = true }, nothing, ""},
		"a pod waits for it":       {func(s *scene) { s.attachment(0); s.pod() }, Reopen, ""},
		"a pod has started on it":  {func(s *scene) { s.attachment(0); s.pod().Started = true }, Reopen, "stop that pod"},
		"on a node that is silent": {func(s *scene) { s.attachment(0); s.node.Ready = false }, Reopen, "not ready"},
		"of a deleted disk":        {func(s *scene) { s.attachment(0); s.Disks.Put(s.disk.Key(), nil) }, Reopen, "does not exist"},
	} {
		s := newScene()
		test.set(s)
		var got Step
		steps := Plan(&s.Facts, "node")
		if len(steps) > 0 {
			got = steps[0]
		}
		if len(steps) > 1 || got.Action != test.action || (got.Refusal == "") != (test.refusal == "") || !strings.Contains(got.Refusal, test.refusal) {
			t.Errorf("%s: got %#v", name, steps)
		}
	}
}
