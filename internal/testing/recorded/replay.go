package recorded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/recording"
)

// A replay puts one recording through one real client, so that all its headers add up there.
type replay struct {
	*testing.T
	client       *azure.Client
	interactions []recording.Interaction
	served       map[int]bool
	// script is what the next requests get. allowed is how long a plain client would have waited for them.
	script  []recording.Response
	allowed time.Duration
}

var errScriptEnded = errors.New("the recording has no more replies")

// Replay serves each interaction to the call of the driver's that is nearest to its request. It fails
// if a result differs from what the recording says, or if the client waits longer than a plain one would.
func Replay(t *testing.T, interactions []recording.Interaction) {
	synctest.Test(t, func(t *testing.T) {
		r := &replay{T: t, interactions: interactions, served: map[int]bool{}}
		var err error
		if r.client, err = azure.NewClient(azure.Options{Endpoint: "https://azure.invalid", Authorizer: NoSignIn{}, Transport: Transport(r.serve)}); err != nil {
			t.Fatal(err)
		}
		defer r.client.Close()
		for i, interaction := range interactions {
			if r.served[i] {
				continue
			}
			r.script, r.allowed = []recording.Response{interaction.Response}, 0
			began := time.Now()
			if err := r.play(i); err != nil {
				t.Errorf("%d, %s: %v", i, Kind(interaction.Request), err)
			}
			if took := time.Since(began); took > r.allowed || len(r.script) > 0 {
				t.Errorf("%d, %s: took %v where %v would do, and left %d replies", i, Kind(interaction.Request), took, r.allowed, len(r.script))
			}
			// The recorded client waited this out too.
			time.Sleep(azure.RetryAfter(interaction.Response.Headers))
		}
	})
}

func (r *replay) serve(req *http.Request) (*http.Response, error) {
	if len(r.script) == 0 {
		// The client goes on asking, as when a recording was cut. Its further waits are no fault.
		r.allowed += time.Hour
		return nil, errScriptEnded
	}
	next := r.script[0]
	r.script = r.script[1:]
	return Reply(req, next), nil
}

var (
	group    = azure.Group{Subscription: "s", Name: "g"}
	someDisk = azure.ID{Group: group, Type: azure.TypeDisk, Name: "d"}
	someSnap = azure.ID{Group: group, Type: azure.TypeSnapshot, Name: "s"}
	someVM   = azure.ID{Group: group, Type: azure.TypeVM, Name: "v"}
	someSet  = azure.ID{Group: group, Type: azure.TypeScaleSet, Name: "p"}
	instance = azure.ID{Group: group, Type: azure.TypeVM, ScaleSet: "p", Name: "0"}
)

func (r *replay) play(i int) error {
	request, response := r.interactions[i].Request, r.interactions[i].Response
	switch {
	case IsPoll(request):
		// Its write was cut out, or it is an operation's Location. A write is made up for it.
		header := map[bool]string{true: "Location", false: "Azure-AsyncOperation"}[strings.Contains(request.URL, "monitor=true")]
		accepted := recording.Response{Code: http.StatusAccepted, Headers: http.Header{}}
		accepted.Headers.Set(header, "https://azure.invalid"+Path(request.URL))
		r.script = []recording.Response{accepted, response}
		return r.write("DELETE disks/*")
	case request.Method == http.MethodGet:
		return expect(response, r.read(Kind(request), response.Body))
	}
	for _, poll := range PollsOf(r.interactions, i) {
		r.script, r.served[poll] = append(r.script, r.interactions[poll].Response), true
		if status := At(r.interactions[poll].Response.Body, "status"); status != "InProgress" {
			break
		}
	}
	return r.write(Kind(request))
}

// expect checks that the client took a reply for what its status says.
func expect(response recording.Response, err error) error {
	failure, _ := errors.AsType[*azure.Error](err)
	switch {
	case response.Code < http.StatusMultipleChoices:
		return err
	case response.Code >= http.StatusInternalServerError || response.Code == http.StatusTooManyRequests || response.Code == http.StatusUnauthorized:
		if fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Unauthenticated) {
			return nil
		}
	case failure != nil && failure.Code == At(response.Body, "error", "code") && !azure.InDoubt(err) &&
		fault.Is(err, fault.NotFound) == (response.Code == http.StatusNotFound):
		return nil
	}
	return fmt.Errorf("HTTP %d was taken for: %w", response.Code, cmp.Or(err, errors.New("success")))
}

func (r *replay) write(kind string) error {
	const usualGap, oneMovedPoll = 2 * time.Second, 2500 * time.Millisecond
	first, last := r.script[0], r.script[len(r.script)-1]
	for _, response := range r.script[:len(r.script)-1] {
		r.allowed += max(azure.RetryAfter(response.Headers), usualGap, r.allowed/30)
	}
	if len(r.script) > 1 {
		r.allowed += oneMovedPoll + azure.RetryAfter(first.Headers)
	}
	err := r.send(kind)
	status := cmp.Or(At(last.Body, "status"), At(last.Body, "properties", "provisioningState"))
	finished := status == "Succeeded" || (status == nil && last.Code != http.StatusAccepted && (last.Body != "" || strings.HasPrefix(kind, "DELETE")))
	switch {
	case first.Code == http.StatusNotFound && strings.HasPrefix(kind, "DELETE"):
		return err
	case first.Code >= http.StatusMultipleChoices:
		return expect(first, err)
	case status == "Failed" && azure.CauseOf(err) != azure.CauseNone && !azure.InDoubt(err):
		return nil
	case finished:
		return err
	case !azure.InDoubt(err):
		return fmt.Errorf("a write that the recording does not show as finished gave: %w", cmp.Or(err, errors.New("success")))
	}
	return nil
}

func (r *replay) send(kind string) error {
	ctx := r.Context()
	change := func(id azure.ID, apply func(context.Context, azure.DiskChange) (*azure.VMOperation, error)) error {
		route := map[bool]azure.Route{true: azure.ByAction, false: azure.ByUpdate}[strings.HasPrefix(kind, "POST")]
		op, err := apply(ctx, azure.DiskChange{VM: azure.VM{ID: id}, Route: route})
		if err != nil {
			return err
		}
		return op.Wait(ctx)
	}
	switch {
	case kind == "PUT disks/*":
		return r.finishedDisk(r.client.CreateDisk(ctx, azure.Disk{ID: someDisk}))
	case kind == "PATCH disks/*":
		return r.finishedDisk(r.client.UpdateDisk(ctx, someDisk, azure.DiskPatch{SizeGiB: 1}))
	case kind == "PUT snapshots/*":
		return r.client.CreateSnapshot(ctx, azure.Snapshot{ID: someSnap, Source: someDisk})
	case strings.HasPrefix(kind, "DELETE") || strings.HasSuffix(kind, "getaccess"):
		return r.client.DeleteDisk(ctx, someDisk)
	case strings.Contains(kind, "virtualmachinescalesets"):
		return change(instance, r.client.ChangeScaleSetVM)
	}
	return change(someVM, r.client.ChangeVM)
}

func (r *replay) finishedDisk(disk azure.Disk, err error) error {
	if err == nil && (!disk.State.Is(azure.Succeeded) || disk.SizeGiB == 0) {
		return fmt.Errorf("the finished disk is %+v", disk)
	}
	return err
}

// read makes the driver's read of this kind, and compares its result with the body.
func (r *replay) read(kind, body string) error {
	ctx, c := r.Context(), r.client
	switch kind {
	case "GET disks/*":
		return agrees(body, diskFacts)(c.Disk(ctx, someDisk))
	case "GET snapshots/*":
		return agrees(body, snapshotFacts)(c.Snapshot(ctx, someSnap))
	case "GET virtualmachines/*":
		return agrees(body, vmFacts)(c.VM(ctx, someVM, azure.Model))
	case "GET virtualmachinescalesets/*/virtualmachines/*":
		return agrees(body, vmFacts)(c.ScaleSetVM(ctx, instance, azure.Model))
	case "GET disks":
		return r.listAgrees(body, facts(c.Survey(func(time.Duration) {}).Disks(ctx, group), diskFacts))
	case "GET snapshots":
		return r.listAgrees(body, facts(c.Snapshots(ctx, group), snapshotFacts))
	case "GET virtualmachines":
		return r.listAgrees(body, facts(c.VMs(ctx, group), vmFacts))
	case "GET virtualmachinescalesets/*/virtualmachines":
		return r.listAgrees(body, facts(c.ScaleSetVMs(ctx, someSet), vmFacts))
	case "GET virtualmachinescalesets/*":
		// The driver only lists scale sets.
		if At(body, "id") != nil {
			body = `{"value":[` + body + `]}`
			r.script[0].Body = body
		}
		fallthrough
	case "GET virtualmachinescalesets":
		return r.listAgrees(body, facts(c.ScaleSets(ctx, group), scaleSetFacts))
	}
	if strings.HasSuffix(kind, "/instanceview") && r.script[0].Code == http.StatusOK {
		// The driver asks for the view as a part of its VM.
		r.script[0].Body = `{"id":"` + someVM.String() + `","properties":{"storageProfile":{},"instanceView":` + body + `}}`
		vm, err := c.VM(ctx, someVM, azure.WithRuntime)
		if err == nil && strings.Contains(body, "PowerState/") != strings.Contains(body, `"PowerState/`+vm.Runtime.Power+`"`) {
			return fmt.Errorf("the power state was read as %q", vm.Runtime.Power)
		}
		return err
	}
	// Of any other read, only the status and the headers concern the driver.
	if r.script[0].Code == http.StatusOK {
		r.script[0].Body = `{"value":[]}`
	}
	_, err := c.Addresses(ctx, someSet)
	return err
}

// A fact is what the driver made of a field, beside what the body says.
type fact struct {
	name      string
	got, want any
}

func differs(all []fact) error {
	for _, f := range all {
		if got, want := fmt.Sprint(f.got), fmt.Sprint(f.want); !strings.EqualFold(got, want) && (f.want != nil || (got != "" && got != "0")) {
			return fmt.Errorf("%s was read as %q, and is %q", f.name, got, want)
		}
	}
	return nil
}

func agrees[T any](body string, factsOf func(T, string) []fact) func(T, error) error {
	return func(got T, err error) error {
		if err != nil {
			return err
		}
		return differs(factsOf(got, body))
	}
}

// facts turns each item of a list into a check of its own body.
func facts[T any](list iter.Seq2[T, error], factsOf func(T, string) []fact) iter.Seq[func(string) error] {
	return func(yield func(func(string) error) bool) {
		for item, err := range list {
			if !yield(func(body string) error { return agrees(body, factsOf)(item, err) }) {
				return
			}
		}
	}
}

func (r *replay) listAgrees(body string, checks iter.Seq[func(string) error]) error {
	var page struct{ Value []json.RawMessage }
	if json.Unmarshal([]byte(body), &page) == nil && At(body, "nextLink") != nil {
		// The next page is an interaction of its own.
		r.script = append(r.script, recording.Response{Code: http.StatusOK, Headers: http.Header{}, Body: `{"value":[]}`})
	}
	left := page.Value
	for check := range checks {
		if len(left) == 0 {
			return cmp.Or(check(""), errors.New("the list has an item too many"))
		}
		if err := check(string(left[0])); err != nil {
			return err
		}
		left = left[1:]
	}
	if len(left) > 0 {
		return fmt.Errorf("%d items were left out", len(left))
	}
	return nil
}

func diskFacts(disk azure.Disk, body string) []fact {
	holder, managedBy := "", At(body, "managedBy")
	if len(disk.Holders) > 0 {
		// A disk calls an instance of a scale set by its short name.
		holder = disk.Holders[0].ShortName()
	}
	if text, held := managedBy.(string); held {
		managedBy = text[strings.LastIndexByte(text, '/')+1:]
	}
	return []fact{
		{"id", disk.ID, At(body, "id")}, {"holder", holder, managedBy}, {"SKU", disk.SKU, At(body, "sku", "name")},
		{"size", disk.SizeGiB, At(body, "properties", "diskSizeGB")}, {"state", disk.State, At(body, "properties", "provisioningState")},
		{"unique ID", disk.UniqueID, At(body, "properties", "uniqueId")},
	}
}

func snapshotFacts(snapshot azure.Snapshot, body string) []fact {
	return []fact{
		{"id", snapshot.ID, At(body, "id")}, {"size", snapshot.SizeGiB, At(body, "properties", "diskSizeGB")},
		{"source", snapshot.SourceText, At(body, "properties", "creationData", "sourceResourceId")},
		{"access", snapshot.AccessState, At(body, "properties", "snapshotAccessState")},
	}
}

func scaleSetFacts(set azure.ScaleSet, body string) []fact {
	return []fact{{"id", set.ID, At(body, "id")}, {"prefix", set.ComputerNamePrefix, At(body, "properties", "virtualMachineProfile", "osProfile", "computerNamePrefix")}}
}

func vmFacts(vm azure.VM, body string) []fact {
	entries, _ := At(body, "properties", "storageProfile", "dataDisks").([]any)
	all := []fact{
		{"id", vm.ID, At(body, "id")}, {"ETag", vm.ETag, At(body, "etag")}, {"state", vm.State, At(body, "properties", "provisioningState")},
		{"data disks", len(vm.DataDisks), len(entries)},
	}
	for i, disk := range vm.DataDisks[:min(len(vm.DataDisks), len(entries))] {
		entry, _ := json.Marshal(entries[i]) // It was decoded from JSON.
		all = append(all, fact{"LUN", disk.LUN, At(string(entry), "lun")})
		if id := cmp.Or(At(string(entry), "managedDisk", "id"), At(string(entry), "vhd", "uri")); id != nil {
			all = append(all, fact{"data disk", disk.Volume, id})
		}
	}
	return all
}
