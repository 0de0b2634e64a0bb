//go:build e2e

package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	lab      = "./lab/lab.sh"
	examples = "../../deploy/examples/"
	chart    = "../../deploy/chart"
	// patience is generous, since the whole cluster may share two cores with other work.
	patience = 5 * time.Minute

	driverPods  = "--selector=app.kubernetes.io/name=azdisk"
	controllers = "--selector=app.kubernetes.io/component=controller"
	nodePlugins = "--selector=app.kubernetes.io/component=node"
)

func try(input string, command ...string) (string, error) {
	// Not the test's context, which has ended by the time that it cleans up.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	out, err := try("", command...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// await repeats look until it returns want.
func await[T comparable](t *testing.T, what string, want T, look func() T) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for got := look(); got != want; got = look() {
		if time.Now().After(deadline) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
		time.Sleep(time.Second)
	}
}

// A space is a namespace, driven through kubectl as a user would.
type space struct {
	t    *testing.T
	name string
}

func system(t *testing.T) space { return space{t, "kube-system"} }

// newSpace makes a namespace that is deleted, with its claims, when the test ends.
func newSpace(t *testing.T) space {
	s := space{t, "test-" + strings.ToLower(rand.Text()[:8])}
	s.kubectl("create", "namespace", s.name)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.kubectl("get", "pods,pvc,pv,volumeattachments,events"))
			t.Log(system(t).kubectl("logs", driverPods, "--prefix", "--tail=40"))
		}
		s.kubectl("delete", "namespace", s.name, "--wait=false")
	})
	return s
}

func (s space) kubectl(args ...string) string {
	s.t.Helper()
	return run(s.t, append([]string{"kubectl", "--namespace", s.name}, args...)...)
}

// applying keeps parallel flows from both finding an example's class absent, and both creating it.
var applying sync.Mutex

// apply applies an example, with each old string replaced by its new one.
func (s space) apply(example string, oldNew ...string) {
	s.t.Helper()
	s.applyText(strings.NewReplacer(oldNew...).Replace(read(s.t, examples+example)))
}

func (s space) applyText(manifest string) {
	s.t.Helper()
	applying.Lock()
	defer applying.Unlock()
	if _, err := try(manifest, "kubectl", "--namespace", s.name, "apply", "--filename=-"); err != nil {
		s.t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// inLab is the path of one of the lab's own files.
func inLab(name string) string { return os.Getenv("AZDISK_LAB_INSIDE") + "/" + name }

// get is empty for an object that does not exist.
func (s space) get(object, jsonPath string, more ...string) string {
	s.t.Helper()
	return s.kubectl(append([]string{"get", object, "--ignore-not-found", "--output=jsonpath=" + jsonPath}, more...)...)
}

func (s space) await(object, jsonPath, want string, more ...string) {
	s.t.Helper()
	await(s.t, object+" "+jsonPath, want, func() string { return s.get(object, jsonPath, more...) })
}

func (s space) awaitRunning(pod string) {
	s.t.Helper()
	s.await("pod/"+pod, "{.status.phase}{.metadata.deletionTimestamp}", "Running")
}

func (s space) shell(pod, script string) string {
	s.t.Helper()
	return s.kubectl("exec", pod, "--", "sh", "-ec", script)
}

// mark leaves a random text on a pod's volume, and returns a check that another pod has it.
func (s space) mark(pod string) (check func(pod string)) {
	s.t.Helper()
	s.awaitRunning(pod)
	text := rand.Text()
	s.shell(pod, "echo "+text+" >/data/mark; sync -f /data/mark")
	return func(pod string) {
		s.t.Helper()
		s.awaitRunning(pod)
		if got := s.shell(pod, "cat /data/mark"); got != text {
			s.t.Fatalf("pod %s has %q, want %q", pod, got, text)
		}
	}
}

// disk is the truth about a claim's disk.
func (s space) disk(claim string) sim.Disk {
	s.t.Helper()
	id := s.get("pv/"+s.get("pvc/"+claim, "{.spec.volumeName}"), "{.spec.csi.volumeHandle}")
	disks := azure[[]sim.Disk](s.t, "GET /disks")
	i := slices.IndexFunc(disks, func(d sim.Disk) bool { return strings.EqualFold(d.ID, id) })
	if i < 0 {
		s.t.Fatalf("Azure has no disk %q for claim %s", id, claim)
	}
	return disks[i]
}

// assertHeldBy checks that Azure has a claim's disk on exactly these pods' VMs.
func (s space) assertHeldBy(claim string, pods ...string) {
	s.t.Helper()
	var want []string
	for _, pod := range pods {
		providerID := s.get("node/"+s.get("pod/"+pod, "{.spec.nodeName}"), "{.spec.providerID}")
		want = append(want, strings.ToLower(strings.TrimPrefix(providerID, "azure://")))
	}
	got := strings.Fields(strings.ToLower(strings.Join(s.disk(claim).Holders, " ")))
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("claim %s is on %v, want %v", claim, got, want)
	}
}

// azure makes a request such as "GET /disks" to the simulator's control port.
func azure[T any](t *testing.T, request string) (reply T) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, "http://127.0.0.1:8080"+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil {
		t.Fatalf("%s: %s: %s (%v)", request, resp.Status, body, err)
	}
	return reply
}
