//go:build e2e

package cluster

import (
	"encoding/json"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
)

// cli runs the azdisk command under a login of the operator's.
func (s space) cli(command string) (string, error) { return try("", s.commandLine(command)...) }

func (s space) commandLine(command string) []string {
	dir := inLab("azure/")
	return append([]string{
		"env", "AZURE_AUTHORITY_HOST=https://127.0.0.1:8443/", "SSL_CERT_FILE=" + dir + "ca.pem", "AZURE_CREDENTIAL_FILE=" + dir + "azure.json",
		"azdisk", "--namespace", s.name}, strings.Fields(command)...)
}

// azdisk runs a command that must succeed, and logs what it says.
func (s space) azdisk(command string) string {
	s.t.Helper()
	out, err := s.cli(command)
	if s.t.Logf("$ azdisk %s\n%s", command, out); err != nil {
		s.t.Fatal(err)
	}
	return out
}

// wantCLI checks what the command says, and whether it found a fault.
func (s space) wantCLI(command string, healthy bool, mentions ...string) {
	s.t.Helper()
	out, err := s.cli(command)
	unwrapped := strings.Join(strings.Fields(out), " ")
	if (err == nil) != healthy || slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(unwrapped, text) }) {
		s.t.Errorf("azdisk %s: want healthy=%t and %q; got %v\n%s", command, healthy, mentions, err, out)
	}
}

// awaitCause waits until explain gives this cause first, or with none calls the subject healthy.
func (s space) awaitCause(subject string, cause diagnose.Cause) (finding diagnose.Finding) {
	s.t.Helper()
	var said string
	defer func() {
		if s.t.Failed() {
			s.t.Log(said)
		}
	}()
	await(s.t, "explain "+subject, string(cause), func() string {
		var report struct{ Explanations []diagnose.Explanation }
		out, err := s.cli("explain --output=json " + subject)
		if said = out; json.Unmarshal([]byte(out), &report) != nil || len(report.Explanations) == 0 {
			return fmt.Sprint("no explanation: ", err)
		}
		if chains := report.Explanations[0].Chains; len(chains) > 0 && chains[0].Finding != nil {
			finding = *chains[0].Finding
			return string(finding.Cause)
		}
		if err != nil {
			return err.Error()
		}
		return ""
	})
	return finding
}

func (s space) awaitHealthy(subject string) {
	s.t.Helper()
	s.awaitCause(subject, "")
}

// obey runs the command that explain gives for a cause. The runbook's sweep must find the same.
func (s space) obey(subject string, cause diagnose.Cause) {
	s.t.Helper()
	command := s.awaitCause(subject, cause).Command
	if command == "" {
		s.t.Fatalf("%s comes with no command", cause)
	}
	s.wantCLI("explain", false, string(cause))
	if rest, ours := strings.CutPrefix(command, "azdisk "); ours {
		s.azdisk(rest + " --yes" + map[bool]string{true: " --stop"}[cause != diagnose.DiskKept])
	} else {
		run(s.t, "bash", "-euc", command)
	}
}

func (s space) scaleJournal(replicas string) {
	s.kubectl("scale", "statefulset/journal", "--replicas="+replicas)
	if replicas == "0" {
		s.await("pod/"+journal, "{.metadata.name}", "")
	}
}

func reclaim(policy string) string {
	return `--patch={"spec":{"persistentVolumeReclaimPolicy":"` + policy + `"}}`
}

func (s space) journalVolume() string { return s.get("pvc/"+journalClaim, "{.spec.volumeName}") }

// explainedFlows each break a volume, do what explain says, and end with a volume that it calls healthy.
var explainedFlows = map[string]func(space){
	"a full volume": func(s space) {
		startJournal(s)
		s.shell(journal, `fallocate -l "$(df -Pm /data | awk 'NR == 2 {print $4 - 20}')M" /data/filler`)
		s.snapshot("nightly", journalClaim)
		s.obey("pod/"+journal, diagnose.VolumeFull)
		s.awaitHealthy("statefulset/journal")
		s.await("volumesnapshot/nightly", "{.status.readyToUse}", "true")
		s.assertListedTruly()
	},
	"a read-only filesystem": func(s space) {
		s.apply("statefulset.yaml", "azdisk-xfs", "stops-on-errors", "fstype: xfs", "fstype: ext4\nmountOptions: [errors=remount-ro]", "sh, -ec", "sh, -c")
		hasMark := s.mark(journal)
		device := path.Base(run(s.t, "readlink", "/sys/dev/block/"+s.shell(journal, `awk '$5 == "/data" {print $3}' /proc/self/mountinfo`)))
		if !slices.Contains(strings.Fields(run(s.t, lab, "loops")), "/dev/"+device) {
			s.t.Fatalf("%q is not one of the lab's devices", device)
		}
		run(s.t, "sh", "-ec", "echo test >/sys/fs/ext4/"+device+"/trigger_fs_error")
		s.awaitCause("pod/"+journal, diagnose.Unhealthy)
		s.wantCLI("explain", false, "Take a snapshot")
		s.scaleJournal("0")
		await(s.t, "the attachment", "", func() string { return s.attachmentOf(s.journalVolume()) })
		s.scaleJournal("1")
		hasMark(journal)
		s.awaitHealthy("pod/" + journal)
	},
	"a sound filesystem that a pod cannot use": soundButUnusable,
	"a claim deleted by mistake": func(s space) {
		hasMark := startJournal(s)
		s.kubectl("delete", "pvc/"+journalClaim, "--wait=false")
		s.obey("pod/"+journal, diagnose.ClaimInUse)
		hasMark(journal)
		s.awaitHealthy("pod/" + journal)
	},
	"a bound volume deleted by mistake": func(s space) {
		hasMark, volume := startJournal(s), s.journalVolume()
		s.kubectl("delete", "pv/"+volume, "--wait=false")
		s.obey("pod/"+journal, diagnose.VolumeDeleting)
		hasMark(journal)
		s.awaitHealthy("pod/" + journal)
	},
	"an empty claim beside its namesake's disk": func(s space) {
		hasMark, volume := startJournal(s), s.journalVolume()
		s.kubectl("patch", "pv/"+volume, reclaim("Retain"))
		s.scaleJournal("0")
		s.kubectl("delete", "pvc/"+journalClaim)
		s.awaitCause("pv/"+volume, diagnose.Released)
		time.Sleep(time.Second) // Azure dates a disk to the second.
		s.scaleJournal("1")
		s.awaitRunning(journal)
		empty := s.journalVolume()
		s.obey("pod/"+journal, diagnose.EarlierDiskExists)
		hasMark(journal)
		s.obey("pv/"+empty, diagnose.DiskKept)
		s.kubectl("patch", "pv/"+s.journalVolume(), reclaim("Delete"))
		s.awaitHealthy("pod/" + journal)
	},
	"a disk grown from outside": func(s space) {
		startJournal(s)
		azure[any](s.t, "PATCH /disks/"+s.disk(journalClaim).Name+"?gib=3")
		s.obey("pod/"+journal, diagnose.SizeMismatch)
		s.await("pvc/"+journalClaim, "{.status.capacity.storage}", "3Gi")
		if s.awaitHealthy("pod/" + journal); sizeGiB(s, journal) != 3 {
			s.t.Errorf("the filesystem has %d GiB", sizeGiB(s, journal))
		}
	},
	"a snapshot that is gone from Azure": func(s space) {
		claim := s.boundClaim("skuName: StandardSSD_LRS", "1Gi")
		s.snapshot("lost", "data")
		s.awaitHealthy("volumesnapshot/lost")
		id := s.get("volumesnapshotcontent/"+s.get("volumesnapshot/lost", "{.status.boundVolumeSnapshotContentName}"), "{.status.snapshotHandle}")
		azure[any](s.t, "DELETE /snapshots?id="+id)
		s.awaitCause(claim, diagnose.SnapshotMissing)
		s.snapshot("new", "data")
		s.awaitHealthy("volumesnapshot/new")
		s.kubectl("delete", "volumesnapshot/lost")
		s.awaitHealthy(claim)
	},
	"a disk that is gone from Azure": func(s space) {
		claim := s.boundClaim("skuName: StandardSSD_LRS", "1Gi")
		azure[any](s.t, "DELETE /disks/"+s.disk("data").Name)
		s.awaitCause(claim, diagnose.DiskMissing)
		s.wantCLI("disks", true, "DiskMissing")
	},
	"a pod that the scheduler turns down": func(s space) {
		s.applyText(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}}`)
		s.startPod("first", "data", "pool: main")
		s.awaitRunning("first")
		s.startPod("second", "data", "")
		s.awaitCause("pod/second", diagnose.InUseElsewhere)
		s.kubectl("delete", "pod/first")
		s.awaitHealthy("pod/second")
		s.kubectl("delete", "pod/second")
		s.applyText(`{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {tolerations: [{operator: Exists}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
  containers: [{name: main, image: "busybox:stable", resources: {requests: {memory: 1Pi}}}]}}`)
		s.await("pod/greedy", "{.status.conditions[0].reason}", "Unschedulable")
		s.wantCLI("explain pod/greedy", false, "Unschedulable", "Insufficient memory")
	},
}

// assertListedTruly holds the journal's line of `disks` against df and the simulator.
func (s space) assertListedTruly() {
	var listed struct{ Disks []diagnose.Row }
	out, err := s.cli("disks --output=json")
	if err != nil || json.Unmarshal([]byte(out), &listed) != nil || len(listed.Disks) != 1 || listed.Disks[0].Usage == nil {
		s.t.Fatalf("%v\n%s", err, out)
	}
	var used, available int64
	var percent int
	if _, err := fmt.Sscanf(s.shell(journal, "df -Pk /data | awk 'NR == 2 {print $3, $4, $5}'"), "%d %d %d", &used, &available, &percent); err != nil {
		s.t.Fatal(err)
	}
	row, disk := listed.Disks[0], s.disk(journalClaim)
	// The journal goes on growing, and busybox rounds to the nearest where GNU rounds up.
	if math.Abs(float64(row.Usage.UsedBytes-used<<10)) > 1<<20 || math.Abs(float64(row.Usage.AvailableBytes-available<<10)) > 1<<20 || math.Abs(float64(row.Usage.Percent()-percent)) > 1 {
		s.t.Errorf("disks has %+v, and df has %d KiB used and %d free, %d%%", row.Usage, used, available, percent)
	}
	got := fmt.Sprint(row.ID, row.Nodes, row.Zone, row.SKU, row.SizeBytes, row.IOPS, row.MBps, row.NewestSnapshot.IsZero())
	if want := fmt.Sprint(disk.ID, []string{s.get("pod/"+journal, "{.spec.nodeName}")}, disk.Zone, disk.SKU, int64(disk.SizeGiB)<<30, disk.IOPS, disk.MBps, false); got != want {
		s.t.Errorf("disks has %s, want %s", got, want)
	}
}

// driverDownIsExplained takes each part of the driver away from under a running pod.
func driverDownIsExplained(t *testing.T) {
	s, sys, pod := newSpace(t), system(t), "pod/"+journal
	startJournal(s)
	for _, failure := range []struct {
		cause        diagnose.Cause
		strike, mend func()
	}{
		{diagnose.ControllerNotRunning,
			func() { sys.kubectl("scale", "statefulset/azdisk-controller", "--replicas=0") },
			func() { sys.kubectl("scale", "statefulset/azdisk-controller", "--replicas=2") }},
		{diagnose.SignInFailed,
			func() { azure[any](t, "POST /trust?federated=false") },
			func() { azure[any](t, "POST /trust?federated=true") }},
		{diagnose.NodePluginMissing,
			func() {
				sys.kubectl("patch", "daemonset/azdisk-node", `--patch={"spec":{"template":{"spec":{"nodeSelector":{"pool":"azdisk-trial"}}}}}`)
			},
			func() { sys.kubectl("rollout", "undo", "daemonset/azdisk-node") }},
	} {
		func() {
			s.awaitHealthy(pod)
			failure.strike()
			defer failure.mend()
			s.awaitCause(pod, failure.cause)
			s.wantCLI("status", false, string(failure.cause))
		}()
	}
	awaitWholeDriver(t)
	s.awaitHealthy(pod)
	s.wantCLI("status", true, "healthy")
}

func soundButUnusable(s space) {
	const pod = "pod/" + journal
	s.apply("statefulset.yaml", "azdisk-xfs", "plain-ext4", "fstype: xfs", "fstype: ext4", "sh, -ec", "sh, -c", "mountPath: /data}", "mountPath: /data}, {name: data, mountPath: /part, subPath: part}")
	hasMark := s.mark(journal)
	onNode := func(command ...string) {
		mount := "/var/lib/kubelet/pods/" + s.get(pod, "{.metadata.uid}") + "/volumes/kubernetes.io~csi/" + s.journalVolume() + "/mount"
		run(s.t, slices.Concat([]string{lab, "on", s.get(pod, "{.spec.nodeName}")}, command, []string{mount})...)
	}
	blocked := func(says string, do, undo []string) {
		onNode(do...)
		defer onNode(undo...)
		s.awaitCause(pod, diagnose.WritesBlocked)
		s.wantCLI("explain "+pod, false, says)
	}
	blocked("frozen", []string{"fsfreeze", "--freeze"}, []string{"fsfreeze", "--unfreeze"})
	blocked("immutable", []string{"chattr", "+i"}, []string{"chattr", "-i"})

	s.kubectl("patch", "pv/"+s.journalVolume(), `--patch={"spec":{"mountOptions":["nobarier"]}}`)
	s.awaitCause(pod, diagnose.OptionsUntried)
	s.kubectl("patch", "pv/"+s.journalVolume(), `--patch={"spec":{"mountOptions":null}}`)

	for _, lose := range []func(){func() { s.shell(journal, "rmdir /data/part") }, func() { onNode("umount") }} {
		s.awaitHealthy(pod)
		lose()
		s.obey(pod, diagnose.MountLost)
		hasMark(journal)
	}

	s.kubectl("patch", "statefulset/journal", `--patch={"spec":{"template":{"spec":{"securityContext":{"runAsUser":999}}}}}`)
	s.awaitCause(pod, diagnose.WritesBlocked)
	s.kubectl("patch", "statefulset/journal", `--patch={"spec":{"template":{"spec":{"securityContext":{"fsGroup":999}}}}}`)
	s.await(pod, "{.spec.securityContext.fsGroup}", "999")
	s.awaitHealthy(pod)
	s.shell(journal, "touch /data/new")
}
