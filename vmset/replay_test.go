package vmset

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/recording"
	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
)

// recordedWrite is a real write to a VM's data disks, with the VM before and after it.
type recordedWrite struct {
	vm                                 azure.ID
	before, accepted, ended, afterward recording.Response
	byAction                           bool
}

// lunsIn maps the ID of each managed data disk in a VM's body to its LUN.
func lunsIn(vm recording.Response) map[string]int {
	luns := map[string]int{}
	entries, _ := recorded.At(vm.Body, "properties", "storageProfile", "dataDisks").([]any)
	for _, entry := range entries {
		fields := entry.(map[string]any)
		if managed, _ := fields["managedDisk"].(map[string]any); managed["id"] != nil {
			luns[strings.ToLower(managed["id"].(string))] = int(fields["lun"].(float64))
		}
	}
	return luns
}

// vmNear finds the nearest body of a VM, in a read or a list, from place i in a direction.
func vmNear(interactions []recording.Interaction, i, direction int, id string) (recording.Response, bool) {
	for i += direction; i >= 0 && i < len(interactions); i += direction {
		request, response := interactions[i].Request, interactions[i].Response
		if request.Method != http.MethodGet {
			if strings.EqualFold(recorded.Path(request.URL), id) {
				break
			}
			continue
		}
		items, listed := recorded.At(response.Body, "value").([]any)
		if !listed {
			items = []any{recorded.At(response.Body)}
		}
		for _, item := range items {
			if fields, _ := item.(map[string]any); strings.EqualFold(fmt.Sprint(fields["id"]), id) {
				body, _ := json.Marshal(item)
				response.Body = string(body)
				return response, true
			}
		}
	}
	return recording.Response{}, false
}

func recordedWrites(interactions []recording.Interaction) (writes []recordedWrite) {
	for i, write := range interactions {
		path, polls := recorded.Path(write.Request.URL), recorded.PollsOf(interactions, i)
		id, err := azure.ParseVMID(path)
		if err != nil || write.Response.Code != http.StatusOK || len(polls) == 0 {
			continue
		}
		before, known := vmNear(interactions, i, -1, path)
		afterward, alsoKnown := vmNear(interactions, polls[len(polls)-1], +1, path)
		if known && alsoKnown && !maps.Equal(lunsIn(before), lunsIn(afterward)) {
			writes = append(writes, recordedWrite{vm: id, before: before, accepted: write.Response, ended: interactions[polls[len(polls)-1]].Response, afterward: afterward})
		}
	}
	return writes
}

func (w recordedWrite) length(t *testing.T) time.Duration {
	var times struct{ StartTime, EndTime time.Time }
	if err := json.Unmarshal([]byte(w.ended.Body), &times); err != nil {
		t.Fatal(err)
	}
	return times.EndTime.Sub(times.StartTime)
}

// azure answers with the recorded replies, and lets the write take as long as it did. Only the disks' bodies are made up.
func (w recordedWrite) azure(t *testing.T, writes *int) recorded.Transport {
	var mu sync.Mutex
	var ends time.Time
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		done, vm := *writes > 0 && !time.Now().Before(ends), w.before
		if done {
			vm = w.afterward
		}
		reply := recording.Response{Code: http.StatusOK, Headers: http.Header{}}
		switch kind := recorded.Kind(recording.Request{Method: req.Method, URL: req.URL.String()}); {
		case kind == "GET skus" || (req.Method == http.MethodPost && !w.byAction):
			reply.Code = http.StatusForbidden
		case req.Method != http.MethodGet:
			*writes++
			reply, ends = w.accepted, time.Now().Add(w.length(t))
		case strings.HasSuffix(kind, "operations/*") && done:
			reply = w.ended
		case strings.HasSuffix(kind, "operations/*"):
			reply.Headers, reply.Body = w.ended.Headers, `{"status":"InProgress"}`
		case kind == "GET disks/*":
			holder := ""
			if _, held := lunsIn(vm)[strings.ToLower(req.URL.Path)]; held {
				holder = w.vm.String()
			}
			reply.Body = fmt.Sprintf(`{"id":%q,"managedBy":%q,"properties":{"provisioningState":"Succeeded"}}`, req.URL.Path, holder)
		default:
			reply = vm
		}
		return recorded.Reply(req, reply), nil
	}
}

// replay asks the real attacher for the recorded change, and returns how many attaches and detaches that was.
func (w recordedWrite) replay(t *testing.T) (attaches, detaches int) {
	synctest.Test(t, func(t *testing.T) {
		writes := 0
		client, err := azure.NewClient(azure.Options{Endpoint: "https://azure.invalid", Authorizer: recorded.NoSignIn{}, Transport: w.azure(t, &writes)})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		nodes, changes := &fakeCluster{}, inflight.NewSet()
		nodes.put(cluster.Node{Name: "node", ProviderID: "azure://" + w.vm.String()})
		members := NewMembership(MembershipConfig{Client: client, Cluster: nodes})
		defer members.Close()
		attacher := NewAttacher(Config{Client: client, Membership: members, Changes: changes, Cluster: nodes})
		defer attacher.Close()
		defer changes.Close()

		var calls sync.WaitGroup
		before, afterward, began := lunsIn(w.before), lunsIn(w.afterward), time.Now()
		for _, id := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(afterward))) {
			volume, _ := azure.ParseVolume(id)
			_, had := before[id]
			if lun, has := afterward[id]; has && !had {
				attaches++
				calls.Go(func() {
					if got, err := attacher.Attach(t.Context(), AttachRequest{Volume: volume, Node: "node"}); err != nil || got.LUN != lun {
						t.Errorf("%s is at LUN %d, and the attach gave %d, %v", volume.Name(), lun, got.LUN, err)
					}
				})
			} else if had && !has {
				detaches++
				calls.Go(func() {
					if err := attacher.Detach(t.Context(), volume, "node"); err != nil {
						t.Error(err)
					}
				})
			}
		}
		calls.Wait()
		// The end of an operation is seen at the next poll.
		length := w.length(t)
		if took := time.Since(began); writes != 1 || took < length || took > length+max(2*time.Second, length/30)+100*time.Millisecond {
			t.Errorf("an operation of %v took %v, and %d writes", length, took, writes)
		}
		began = time.Now()
		if permit, err := client.ReserveChange(t.Context(), w.vm, azure.ByUpdate); err != nil || time.Since(began) > 0 {
			t.Errorf("the next write waited %v: %v", time.Since(began), err)
		} else {
			permit.Release()
		}
	})
	return attaches, detaches
}

func TestRecordedAttachesAndDetachesEndRightWithNoAddedWait(t *testing.T) {
	type kind struct{ uniform, attach bool }
	replayed := map[kind]int{}
	for name, interactions := range recorded.All(t) {
		for _, w := range recordedWrites(interactions) {
			t.Run(name, func(t *testing.T) {
				attaches, detaches := w.replay(t)
				replayed[kind{w.vm.ScaleSet != "", true}] += attaches
				replayed[kind{w.vm.ScaleSet != "", false}] += detaches
			})
		}
	}
	t.Logf("replayed %+v", replayed)
	if len(replayed) != 4 || slices.Contains(slices.Collect(maps.Values(replayed)), 0) {
		t.Error("want attaches and detaches, on a VM and on an instance")
	}
}

func TestTheRecordedActionEndsRightWithNoAddedWait(t *testing.T) {
	sample := func(name string) recording.Response {
		return recording.Response{Code: http.StatusOK, Headers: http.Header{}, Body: string(recorded.Sample(t, name))}
	}
	id, err := azure.ParseVMID(recorded.At(sample("vm-get").Body, "id").(string))
	if err != nil {
		t.Fatal(err)
	}
	vmWith := func(profile string) recording.Response {
		return recording.Response{Code: http.StatusOK, Headers: http.Header{}, Body: fmt.Sprintf(`{"id":%q,"properties":{"provisioningState":"Succeeded","storageProfile":%s}}`, id, profile)}
	}
	attach, detach, ended := sample("attach-response"), sample("force-detach-response"), sample("vm-operation-succeeded")
	for _, w := range []recordedWrite{
		{before: vmWith("{}"), accepted: attach, afterward: vmWith(attach.Body)},
		{before: vmWith(attach.Body), accepted: detach, afterward: vmWith("{}")},
	} {
		w.vm, w.ended, w.byAction = id, ended, true
		w.accepted.Headers.Set("Azure-AsyncOperation", "https://azure.invalid/subscriptions/s/providers/Microsoft.Compute/locations/l/operations/o")
		if attaches, detaches := w.replay(t); attaches+detaches == 0 {
			t.Error("the sample changes no disk")
		}
	}
}
