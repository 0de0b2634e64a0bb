//go:build e2e

package cluster

import (
	"bufio"
	"crypto/rand"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cli/replace"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// reports is true of a line that says that a step is done, or one after it.
func reports(line, name string) bool {
	first := slices.IndexFunc(replace.Steps, func(step replace.Step) bool { return step.Name == name })
	return slices.ContainsFunc(replace.Steps[first:], func(step replace.Step) bool { return strings.Contains(line, step.Done) })
}

func (s space) killAfter(step, command string) {
	s.t.Helper()
	s.killWhen(command, func(line string) bool { return reports(line, step) })
}

// killWhen kills a command at the first line of its output that is due.
func (s space) killWhen(command string, due func(line string) bool) {
	s.t.Helper()
	line := s.commandLine(command)
	cmd := exec.CommandContext(s.t.Context(), line[0], line[1:]...)
	out, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err != nil || cmd.Start() != nil {
		s.t.Fatalf("%s does not start: %v", command, err)
	}
	defer cmd.Wait() //nolint:errcheck // It is killed.
	var said []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		said = append(said, lines.Text())
		if due(lines.Text()) {
			_ = cmd.Process.Kill() // It may have ended.
			return
		}
	}
	s.t.Fatalf("%s ended too soon:\n%s", command, strings.Join(said, "\n"))
}

func killedAtEachStep(flow func(s space, step string)) map[string]func(space) {
	flows := map[string]func(space){}
	for _, step := range replace.Steps[:len(replace.Steps)-1] {
		flows["after "+step.Name] = func(s space) { flow(s, step.Name) }
	}
	return flows
}

// provoke has the journal's pod and claim come back if anything lets them, and returns the mark that a pod then sees, or none.
func (s space) provoke() (mark string, runs bool) {
	s.kubectl("delete", "pod/"+journal, "--ignore-not-found")
	s.kubectl("annotate", "statefulset/journal", "--overwrite", "provoked="+rand.Text())
	// As a GitOps tool would. It fails while the claim exists.
	_, _ = try(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: `+journalClaim+`},
  spec: {storageClassName: azdisk-xfs, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, "kubectl", "--namespace", s.name, "create", "--filename=-")
	if s.get("pvc/"+journalClaim, "{.metadata.deletionTimestamp}") != "" {
		time.Sleep(5 * time.Second)
		if s.get("pod/"+journal, "{.status.phase}") != "Running" {
			return "", false
		}
	}
	s.awaitRunning(journal)
	return s.shell(journal, "cat /data/mark || echo an empty disk"), true
}

func (s space) write(mark string) {
	s.awaitRunning(journal)
	s.shell(journal, "echo "+mark+" >/data/mark; sync -f /data/mark")
}

func (s space) assertMark(want ...string) string {
	s.t.Helper()
	s.awaitRunning(journal)
	got := s.shell(journal, "cat /data/mark || echo an empty disk")
	if !slices.Contains(want, got) {
		s.t.Fatalf("the pod has %q, want one of %q", got, want)
	}
	return got
}

// assertTidy finishes, and checks that the claim has one volume and one disk, and the namespace nothing temporary.
func (s space) assertTidy(command string) {
	s.t.Helper()
	s.azdisk(command + " pvc/" + journalClaim + " --finish --yes")
	s.await("pvc", "{.items[*].metadata.name} {.items[*].metadata.finalizers[*]}", journalClaim+" kubernetes.io/pvc-protection")
	await(s.t, "volumes and disks", 2, func() int {
		return len(s.volumes()) + len(slices.DeleteFunc(azure[[]sim.Disk](s.t, "GET /disks"), func(d sim.Disk) bool {
			return d.Tags["kubernetes.io-created-for-pvc-namespace"] != s.name
		}))
	})
	s.await("pv/"+s.journalVolume(), "{.spec.persistentVolumeReclaimPolicy}{.metadata.annotations.disk\\.csi\\.azure\\.com/replacement}", "Delete")
}

// moveKilled has a pod write at each chance. Going on keeps every write. A rollback keeps those from before the claim left its disk.
func moveKilled(s space, step string) {
	startJournal(s)
	s.class("zrs", "skuName: Premium_ZRS")
	const move = "move pvc/" + journalClaim + " --yes --stop "
	for round, then := range []string{"--rollback", "--class zrs"} {
		mark := "before " + strconv.Itoa(round)
		s.write(mark)
		old := s.disk(journalClaim).ID
		s.killAfter(step, move+"--class zrs")
		if seen, runs := s.provoke(); runs && seen != mark {
			s.t.Fatalf("a pod that came back saw %q, want %q", seen, mark)
		} else if runs && (then != "--rollback" || s.disk(journalClaim).ID == old) {
			mark += " and meanwhile"
			s.write(mark)
		}
		s.azdisk(move + then)
		if s.assertMark(mark); (s.disk(journalClaim).ID == old) != (then == "--rollback") {
			s.t.Fatalf("after %s, the claim has disk %s", then, s.disk(journalClaim).ID)
		}
		s.assertTidy("move")
	}
}

// swapKilled is for a command that gives the claim the data "other" in place of its own.
func swapKilled(s space, step, name string, arrange func() (arguments string)) {
	for _, rollsBack := range []bool{true, false} {
		command := name + " pvc/" + journalClaim + " --yes --stop "
		arguments := arrange()
		s.write("own")
		old := s.disk(journalClaim).ID
		s.killAfter(step, command+arguments)
		if seen, runs := s.provoke(); runs && seen != map[bool]string{true: "own", false: "other"}[s.disk(journalClaim).ID == old] {
			s.t.Fatalf("a pod that came back saw %q", seen)
		}
		want := "other"
		if rollsBack {
			arguments, want = "--rollback", "own"
		}
		s.azdisk(command + arguments)
		s.assertMark(want)
		if name != "adopt" || !rollsBack {
			s.assertTidy(name)
		}
	}
}

func restoreKilled(s space, step string) {
	startJournal(s)
	s.write("other")
	s.snapshot("backup", journalClaim)
	s.await("volumesnapshot/backup", "{.status.readyToUse}", "true")
	swapKilled(s, step, "restore", func() string { return "--from backup" })
	s.await("volumesnapshots", "{.items[*].metadata.name}", "backup")
}

func adoptionKilled(s space, step string) {
	startJournal(s)
	s.write("other")
	volume, disk := s.journalVolume(), s.disk(journalClaim).ID
	s.kubectl("patch", "pv/"+volume, reclaim("Retain"))
	s.scaleJournal("0")
	s.kubectl("delete", "pvc/"+journalClaim, "pv/"+volume)
	s.scaleJournal("1")
	swapKilled(s, step, "adopt", func() string { return disk })
}
