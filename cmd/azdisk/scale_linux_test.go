package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// With AZDISK_FULL_SCALE naming a built azdisk, that runs as a process of its own on 20,000 disks, and its memory is logged.
func TestDisksListsAndNeverAsksOneByOne(t *testing.T) {
	t.Parallel()
	nodes, program := 40, os.Getenv("AZDISK_FULL_SCALE")
	if program != "" {
		nodes = 5000
	}
	s := newScene(t)
	s.grow(nodes)
	for name := range s.volumes {
		node, _, _ := strings.Cut(name, "-")
		s.pod(name, name, node, corev1.PodRunning)
	}
	s.install()
	var listed result
	if program == "" {
		listed = s.run("disks", "-A")
	} else {
		server := must(s.cloud.Listen("127.0.0.1:0"))
		defer server.Close()
		var stderr bytes.Buffer
		command := exec.Command(program, "disks", "-A", "--kubeconfig", filepath.Join(s.dir, "kubeconfig"))
		command.Env, command.Stderr = must(server.WriteConfig(t.TempDir(), nil)).Env, &stderr
		stdout := bufio.NewReader(must(command.StdoutPipe()))
		s.check(command.Start())
		// It has done its work by its first line, and waits for the rest to be read. The peak in its rusage would include this process's.
		must(stdout.Peek(1))
		peak := regexp.MustCompile(`VmHWM:.*`).Find(must(os.ReadFile(fmt.Sprint("/proc/", command.Process.Pid, "/status"))))
		listed.out = string(must(io.ReadAll(stdout)))
		s.check(command.Wait())
		t.Logf("%s; it said:\n%s", peak, &stderr)
	}
	counts, requests := s.cloud.Counts(), s.api.Requests()
	t.Logf("Azure: %v; Kubernetes: %v", counts.ByKind, requests)
	if healthy := strings.Count(listed.out, "30%"); healthy != 4*nodes || strings.Count(listed.out, "healthy") != healthy {
		t.Errorf("%d of %d volumes are listed whole: %.2000s%s", healthy, 4*nodes, listed.out, listed.err)
	}
	if counts.Of(sim.GetVM, sim.GetDisk) > 0 || counts.Throttled > 0 || requests["patch csinodes"]+requests["get persistentvolumes"]+requests["get persistentvolumeclaims"] > 0 {
		t.Error("it asked one by one")
	}
}
