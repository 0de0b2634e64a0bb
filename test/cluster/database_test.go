//go:build e2e

package cluster

import (
	"bufio"
	"context"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const postgres = "postgres-0"

// transaction prints its ID once the commit has been acknowledged. The ID is random, so that a later one cannot stand in for a lost one.
const transaction = `\set id random(1, 4000000000000000000)
\set aid random(1, 100000)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta;
INSERT INTO acknowledged VALUES (:id);
END;
\shell echo acknowledged :id
`

// A database is PostgreSQL under pgbench.
type database struct {
	space
	*ledger
}

// A ledger is kept outside the cluster, and so survives whatever happens there.
type ledger struct {
	mu  sync.Mutex
	ids []string
	// connections counts the runs of pgbench.
	connections int
	// stopLoad returns once pgbench has gone.
	stopLoad func()
}

func (l *ledger) read() (ids []string, connections int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ids), l.connections
}

// applyPostgres replaces each old string in its manifest with the new one.
func (s space) applyPostgres(name string, oldNew ...string) {
	s.t.Helper()
	s.applyText(strings.NewReplacer(append(oldNew, "NAME", name)...).Replace(read(s.t, "testdata/postgres.yaml")))
}

func (s space) startPostgres(name string, oldNew ...string) {
	s.t.Helper()
	s.applyPostgres(name, oldNew...)
	s.await("pod/"+name+"-0", readyStatus, "True")
}

// startDatabase keeps it busy until the test ends, and connects again whenever it has to.
func startDatabase(s space, oldNew ...string) *database {
	s.startPostgres("postgres", oldNew...)
	s.shell(postgres, "pgbench --initialize --quiet && psql --command 'CREATE TABLE acknowledged (id bigint PRIMARY KEY)'")
	db := &database{s, &ledger{}}
	var load sync.WaitGroup
	ctx, cancel := context.WithCancel(s.t.Context())
	db.stopLoad = func() { cancel(); load.Wait() }
	s.t.Cleanup(db.stopLoad)
	load.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			db.bench(ctx)
		}
	})
	db.assertWhole()
	return db
}

func (db *database) bench(ctx context.Context) {
	db.mu.Lock()
	db.connections++
	db.mu.Unlock()
	bench := exec.CommandContext(ctx, "kubectl", "--namespace", db.name, "exec", "--stdin", postgres, "--",
		"pgbench", "--no-vacuum", "--client=2", "--rate=20", "--time=86400", "--random-seed=rand", "--file=-")
	bench.Stdin = strings.NewReader(transaction)
	out, err := bench.StdoutPipe()
	if err != nil || bench.Start() != nil {
		return
	}
	// A line that was cut off by a power failure has no end, and does not count.
	for lines := bufio.NewReader(out); err == nil; {
		var line string
		if line, err = lines.ReadString('\n'); err == nil && strings.HasPrefix(line, "acknowledged ") {
			db.mu.Lock()
			db.ids = append(db.ids, strings.Fields(line)[1])
			db.mu.Unlock()
		}
	}
	_ = bench.Wait() // It ends only by failing.
}

// step runs something as a subtest, and then checks the database.
func (db *database) step(name string, do func(*database)) bool {
	return db.t.Run(name, func(t *testing.T) {
		inStep := &database{space{t, db.name}, db.ledger}
		do(inStep)
		inStep.assertWhole()
	})
}

// assertWhole waits until new transactions are being committed, and checks that none was lost.
func (db *database) assertWhole() {
	db.t.Helper()
	ids, _ := db.read()
	before := len(ids)
	await(db.t, "transactions are committed", true, func() bool { ids, _ = db.read(); return len(ids) >= before+20 })
	db.assertHolds(postgres, ids)
	db.assertHeldBy("data-"+postgres, postgres)
	db.assertHeldBy("wal-"+postgres, postgres)
}

func (s space) assertHolds(pod string, acknowledged []string) {
	s.t.Helper()
	query := func(sql string) string {
		return s.kubectl("exec", pod, "--", "psql", "--tuples-only", "--no-align", "--command", sql)
	}
	stored := map[string]bool{}
	for id := range strings.FieldsSeq(query("SELECT id FROM acknowledged")) {
		stored[id] = true
	}
	if lost := slices.DeleteFunc(slices.Clone(acknowledged), func(id string) bool { return stored[id] }); len(lost) > 0 {
		s.t.Fatalf("%s lacks %d of %d acknowledged transactions", pod, len(lost), len(acknowledged))
	}
	if off := query("SELECT (SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(bbalance) FROM pgbench_branches)"); off != "0" {
		s.t.Fatalf("the books of %s are off by %s", pod, off)
	}
	s.t.Logf("%s has all %d acknowledged transactions", pod, len(acknowledged))
}
