// Package repair brings Kubernetes and Azure back in step on one node. It has two moves: to detach
// a disk that only Azure has there, and to reopen an attachment that Azure contradicts.
// It never deletes a disk and never forces a detach.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/vmset"
)

// Action is a kind of step.
type Action string

// The actions.
const (
	Detach Action = "detach"
	Reopen Action = "reopen"
)

// Step is one change, or one that is needed and refused.
type Step struct {
	Action Action `json:"action"`
	Node   string `json:"node"`
	Disk   string `json:"disk"`
	Reason string `json:"reason"`
	// Refusal says why the step is not taken.
	Refusal string `json:"refusal,omitempty"`
	// Done is true once the step has been taken and its effect seen. Otherwise Error may say why not.
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`

	volume     azure.Volume
	attachment *facts.Attachment
	planned    *facts.Facts
}

func (s Step) String() string {
	if s.Action == Detach {
		return fmt.Sprintf("Detach disk %s from node %s", s.volume.Name(), s.Node)
	}
	return fmt.Sprintf("Have the controller attach disk %s to node %s afresh", s.volume.Name(), s.Node)
}

// Look reads all that Plan needs to know of these nodes. It lists the cluster's volumes and attachments once.
func Look(ctx context.Context, sources gather.Sources, nodes ...string) *facts.Facts {
	var subjects []facts.Subject
	for _, node := range nodes {
		subjects = append(subjects, facts.Subject{Kind: facts.KindNode, Name: node})
	}
	return sources.About(ctx, subjects...)
}

func (s Step) recheck(ctx context.Context, sources gather.Sources) *facts.Facts {
	return sources.Recheck(ctx, s.planned, s.Node, s.volume)
}

// Plan lists the steps for a node, from the facts that Look gave.
func Plan(f *facts.Facts, nodeName string) (steps []Step) {
	node := f.Nodes.Find(nodeName)
	vm, _ := f.VMOf(node)
	if vm == nil || !f.Attachments.Complete {
		return nil
	}
	recorded, blind := map[string]bool{}, ""
	for _, a := range f.AttachmentsByNode()[nodeName] {
		disk := f.DiskOf(a)
		recorded[disk.Key()] = true
		if disk == (azure.Volume{}) {
			blind = "it is not known which disk attachment " + a.Name + " is for"
		} else if finding := diagnose.Disagreement(f, node, vm, a); finding != nil {
			step := Step{Action: Reopen, Reason: finding.Summary, volume: disk, attachment: a}
			step.Refusal = whyNotReopen(f, node, disk)
			steps = append(steps, step)
		}
	}
	byDisk := f.VolumesByDisk()
	for _, entry := range vm.DataDisks {
		key := entry.Volume.Key()
		step := Step{Action: Detach, volume: entry.Volume, Refusal: blind}
		switch {
		case recorded[key]:
			continue
		case f.Disks.Presence(key) == facts.Absent:
			step.Reason = "The disk was deleted, and the VM still lists it."
		case slices.ContainsFunc(byDisk[key], func(v *facts.Volume) bool { return v.Ours }):
			step.Reason = "Azure has it there, and Kubernetes has no attachment for it. It belongs to " + byDisk[key][0].Title() + "."
		default:
			continue // Not this driver's to touch.
		}
		if step.Refusal == "" {
			step.Refusal = whyNotDetach(f, node, vm, entry.Volume)
		}
		steps = append(steps, step)
	}
	for i := range steps {
		steps[i].Node, steps[i].Disk, steps[i].planned = nodeName, steps[i].volume.String(), f
		if len(f.Gaps) > 0 {
			steps[i].Refusal = "not everything could be read, so the disk may be in use"
		}
	}
	return steps
}

func whyNotDetach(f *facts.Facts, node *facts.Node, vm *azure.VM, disk azure.Volume) string {
	switch pod := userOn(f, node, disk, false); {
	case pod != nil:
		return "pod " + facts.Key(pod.Namespace, pod.Name) + " on that node uses it"
	case !vm.State.Settled():
		return "Azure is changing the VM; try again when that has ended"
	case vmset.PowerOf(vm).Off():
		return ""
	case !node.Ready:
		return "the node is not ready and its VM is not off, so it may have the disk mounted"
	case node.Reports(disk):
		return "the node reports that it uses the disk"
	}
	return ""
}

func whyNotReopen(f *facts.Facts, node *facts.Node, disk azure.Volume) string {
	switch pod := userOn(f, node, disk, true); {
	case pod != nil:
		return "pod " + facts.Key(pod.Namespace, pod.Name) + " has started with it; stop that pod first"
	case !node.Ready:
		return "the node is not ready, so it is not known what it has mounted"
	case f.Disks.Presence(disk.Key()) == facts.Absent:
		return "the disk does not exist"
	}
	return ""
}

func userOn(f *facts.Facts, node *facts.Node, disk azure.Volume, started bool) *facts.Pod {
	for _, pod := range f.Pods.All() {
		if pod.Node == node.Name && f.Uses(pod, disk) && (pod.Started || !started) {
			return pod
		}
	}
	return nil
}

// Apply takes one step, if a fresh look still calls for it: the plan may have waited long for its answer.
func Apply(ctx context.Context, sources gather.Sources, agreed Step) error {
	f := agreed.recheck(ctx, sources)
	step, err := stillCalledFor(f, agreed)
	if err != nil {
		return err
	}
	if step.Action == Reopen {
		return sources.API.Reopen(ctx, step.attachment)
	}
	// A detach can wait for minutes, for budget and between retries.
	attacher, stop := sources.Attacher(f, vmset.Config{BeforeDetach: func(ctx context.Context, _ string, _ azure.ID) error {
		_, err := stillCalledFor(agreed.recheck(ctx, sources), agreed)
		return err
	}})
	defer stop()
	sources.Progress("detaching " + step.volume.Name())
	detachErr := attacher.Detach(ctx, step.volume, step.Node)
	// Even a detach that failed may have taken effect.
	switch err := reopenIfOvertaken(ctx, sources, agreed); {
	case err == nil:
		return detachErr
	case detachErr == nil:
		return fmt.Errorf("detached, but %w", err)
	default:
		return fmt.Errorf("%w; and %w", detachErr, err)
	}
}

func stillCalledFor(f *facts.Facts, agreed Step) (Step, error) {
	step, found := find(Plan(f, agreed.Node), agreed.Action, agreed.volume)
	switch {
	case len(f.Gaps) > 0:
		return step, fmt.Errorf("left alone, since %s could not be read again: %s", f.Gaps[0].What, f.Gaps[0].Error)
	case !found:
		return step, errors.New("left alone, since things have changed; run repair again")
	case step.Refusal != "":
		return step, errors.New("left alone, since " + step.Refusal)
	}
	return step, nil
}

// reopenIfOvertaken mends an attachment that the controller made, for a pod that came while the disk was leaving.
func reopenIfOvertaken(ctx context.Context, sources gather.Sources, detach Step) error {
	after := detach.recheck(ctx, sources)
	if len(after.Gaps) > 0 {
		return fmt.Errorf("%s could not be read afterwards; run repair again: %s", after.Gaps[0].What, after.Gaps[0].Error)
	}
	late, found := find(Plan(after, detach.Node), Reopen, detach.volume)
	switch {
	case !found:
		return nil
	case late.Refusal != "":
		return errors.New("Kubernetes asked for the disk meanwhile, and " + late.Refusal)
	}
	return sources.API.Reopen(ctx, late.attachment)
}

func find(steps []Step, action Action, disk azure.Volume) (Step, bool) {
	for _, step := range steps {
		if step.Action == action && step.volume.Key() == disk.Key() {
			return step, true
		}
	}
	return Step{}, false
}
