//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const groupGuide = "../../docs/guides/group-snapshots.md"

// reader has the space as its current namespace, and a login for the azdisk command.
func (s space) reader() reader {
	kubeconfig := filepath.Join(s.t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, []byte(read(s.t, os.Getenv("KUBECONFIG"))), 0o600); err != nil {
		s.t.Fatal(err)
	}
	run(s.t, "kubectl", "--kubeconfig", kubeconfig, "config", "set-context", "--current", "--namespace", s.name)
	// Flows that run together must not both create the example's class.
	class, _, _ := strings.Cut(read(s.t, examples+"group-snapshot.yaml"), "\n---")
	s.applyText(class)
	return newReader(s.t, "KUBECONFIG="+kubeconfig, "AZURE_AUTHORITY_HOST=https://127.0.0.1:8443/", "AZURE_CREDENTIAL_FILE="+inLab("azure/azure.json"))
}

func (s space) sql(query string) string {
	s.t.Helper()
	return s.kubectl("exec", postgres, "--", "psql", "--tuples-only", "--no-align", "--command", query)
}

func (s space) transactions() int {
	n, _ := strconv.Atoi(s.sql("SELECT count(*) FROM pgbench_history"))
	return n
}

func postgresIsRestoredFromAGroup(s space) {
	t, r := s.t, s.reader()
	s.startPostgres("postgres")
	// Frequent checkpoints recycle the log, so that neither volume is of use without the other's same moment.
	s.shell(postgres, "pgbench --initialize --quiet && psql --command 'ALTER SYSTEM SET checkpoint_timeout = 30' --command 'SELECT pg_reload_conf()'")
	ctx, stopLoad := context.WithCancel(t.Context())
	load := exec.CommandContext(ctx, "kubectl", "--namespace", s.name, "exec", postgres, "--", "pgbench", "--no-vacuum", "--client=4", "--rate=150", "--time=900")
	if err := load.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { stopLoad(); _ = load.Wait() }() // It ends with its pod.
	await(t, "pgbench has run for a while", true, func() bool { return s.transactions() > 500 })

	before := s.transactions()
	r.follow(groupGuide, "Take a snapshot")
	s.awaitEvent("wal-"+postgres, "WritesPaused", "Writes were paused for")
	t.Log(s.get("events", "{.items[*].message}", "--field-selector=reason=WritesPaused,involvedObject.name=wal-"+postgres))
	s.sql("CREATE TABLE too_late ()")
	s.awaitHealthy("volumegroupsnapshot/nightly")

	// A restore that is cut short is not undone for one claim alone, and goes on when it is run again.
	s.killAfter("hold", "restore --group nightly --stop --yes")
	if _, err := s.cli("restore pvc/wal-" + postgres + " --rollback --yes"); err == nil || !strings.Contains(err.Error(), "fit only together") {
		t.Fatalf("a rollback of one claim gave: %v", err)
	}
	r.follow(groupGuide, "Restore it")
	if log := s.kubectl("logs", postgres); !strings.Contains(log, "automatic recovery in progress") {
		t.Errorf("PostgreSQL did not recover:\n%s", log)
	}
	sums := strings.Split(s.sql(`SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(bbalance) FROM pgbench_branches),
		(SELECT sum(tbalance) FROM pgbench_tellers), (SELECT sum(delta) FROM pgbench_history)`), "|")
	if after := s.transactions(); after < before || len(slices.Compact(sums)) != 1 || s.sql("SELECT to_regclass('too_late')") != "" {
		t.Errorf("the restored database has %d of at least %d transactions and the balances %v, or has what came after", after, before, sums)
	}
	s.deleteGroup("nightly", func() { s.kubectl("delete", "volumegroupsnapshot/nightly") })
}

// deleteGroup checks that remove leaves nothing of a group.
func (s space) deleteGroup(name string, remove func()) {
	base := "groupsnapshot-" + s.get("volumegroupsnapshot/"+name, "{.metadata.uid}")
	left := func() bool {
		return slices.ContainsFunc(azure[[]sim.Snapshot](s.t, "GET /snapshots"), func(snapshot sim.Snapshot) bool { return strings.HasPrefix(snapshot.Name, base) }) ||
			strings.Contains(system(s.t).get("leases", "{.items[*].metadata.annotations}"), base)
	}
	if !left() {
		s.t.Fatalf("nothing has the name %s", base)
	}
	remove()
	await(s.t, "something is left of the group", false, left)
	s.await("volumesnapshots", "{.items[*].metadata.name}", "")
}

func groupCheckAsDocumented(s space) {
	if printed := s.reader().follow(groupGuide, "Check it on your own cluster"); !regexp.MustCompile(`(?m)^consistent at [1-9]`).MatchString(printed) {
		s.t.Errorf("the check says:\n%s", printed)
	}
}

func refusedGroupIsExplainedAndCanBeDeleted(s space) {
	s.reader()
	s.apply("raw-block.yaml")
	s.awaitRunning("raw")
	s.kubectl("label", "pvc/raw", "backup=postgres-0")
	s.apply("group-snapshot.yaml")
	await(s.t, "explain names the raw volume", true, func() bool {
		out, _ := s.cli("explain pod/raw")
		return strings.Contains(strings.Join(strings.Fields(out), " "), "in use as a raw device")
	})
	s.kubectl("delete", "volumegroupsnapshot/nightly")
}

// guardThawsForAHungPlugin plays the controller, so that the freeze lasts until the plugin's container is stopped.
func guardThawsForAHungPlugin(db *database) {
	t, node, claim := db.t, db.get("pod/"+postgres, "{.spec.nodeName}"), "wal-"+postgres
	lun := db.get("volumeattachment/"+db.attachmentOf(db.get("pvc/"+claim, "{.spec.volumeName}")), "{.status.attachmentMetadata.LUN}")
	plugin := pluginOn(t, node)
	for _, step := range []string{"prepare", "freeze"} {
		db.kubectl("annotate", "csinode/"+node, "--overwrite",
			fmt.Sprintf(`disk.csi.azure.com/freeze-request={"version":1,"id":"by-hand","step":%q,"members":[{"volumeID":%q,"lun":%s}]}`, step, db.disk(claim).ID, lun))
		await(t, "the node's answer", true, func() bool {
			return strings.Contains(db.get("csinode/"+node, `{.metadata.annotations.disk\.csi\.azure\.com/freeze-answer}`), `"id":"by-hand","done":"`+step)
		})
	}
	signalContainer(t, plugin, "azdisk", "STOP")
	defer signalContainer(t, plugin, "azdisk", "CONT")
	await(t, "the guard thaws", true, func() bool {
		return strings.Contains(system(t).kubectl("logs", plugin, "--container=thaw-guard"), "thawed a filesystem")
	})
	db.assertWhole()
}
