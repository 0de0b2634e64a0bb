package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// harshGrants is the least forgiving reading of what Azure leaves unsaid.
var harshGrants = sim.Switches{SecondGrantVoidsFirst: true, GrantBlocksDelete: true, ExpiredGrantLingers: true, ConcurrentWriteConflicts: true}

// manyRanges is more than gRPC's buffers hold, and takes several pages.
const manyRanges = 21_000

// stalled returns a stream whose reader has stopped after one message, and its snapshot.
func (l *blockLab) stalled(ctx context.Context) (*blockStream, azure.ID) {
	l.Helper()
	disk := l.disk(smallDisk)
	disk.stripe(manyRanges)
	snapshot := disk.snapshot("striped")
	s := l.begin(ctx, blockQuery{target: snapshot, limit: 10})
	l.ok(s.next())
	time.Sleep(time.Minute)
	l.wantExports(1)
	id, err := l.service.snapshotID(snapshot)
	l.ok(err)
	return s, id
}

func (s *blockStream) mustFinishWith(count int) {
	s.lab.Helper()
	if err := s.finish(); err != nil || len(s.ranges) != count {
		s.lab.Errorf("got %d ranges and %v, want %d", len(s.ranges), err, count)
	}
}

func TestConcurrentStreamsShareTheirGrants(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		disk := l.disk(smallDisk)
		base := disk.snapshot("base")
		disk.stripe(10)
		target := disk.snapshot("target")
		var streams sync.WaitGroup
		for range 10 {
			for _, query := range []blockQuery{{base: base, target: target}, {target: target}} {
				s := l.begin(l.Context(), query)
				streams.Go(func() { s.mustFinishWith(10) })
			}
		}
		streams.Wait()
		if counts := l.cloud.Counts(); counts.Of(sim.GrantAccess) != 2 || counts.Of(sim.RevokeAccess) != 2 {
			l.Errorf("twenty streams on two snapshots made the calls %v", counts.ByKind)
		}
		_, err := l.service.DeleteSnapshot(l.Context(), &csi.DeleteSnapshotRequest{SnapshotId: base})
		l.ok(err)
	})
}

func TestStreamsOnOneDiskStayWithinAzuresLimit(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		disk := l.disk(smallDisk)
		var snapshots []string
		for i := range 12 {
			disk.stripe(i)
			snapshots = append(snapshots, disk.snapshot(fmt.Sprint("snapshot-", i)))
		}
		var streams sync.WaitGroup
		for i, base := range snapshots {
			for gap, target := range snapshots[i+1:] {
				s := l.begin(l.Context(), blockQuery{base: base, target: target})
				streams.Go(func() { s.mustFinishWith(gap + 1) })
			}
		}
		streams.Wait()
		for _, call := range l.cloud.Calls(sim.GrantAccess) {
			if call.Status != http.StatusAccepted {
				l.Errorf("Azure refused a grant: %+v", call)
			}
		}
		if l.mostExports < 4 || l.mostExports > 5 {
			l.Errorf("%d snapshots were exported at once", l.mostExports)
		}
	})
}

func TestStalledReaderLosesItsGrantButNotItsPlace(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		s, _ := l.stalled(l.Context())
		if left := time.Until(l.cloud.Exports()[0].Expiry); left > 5*time.Minute {
			l.Errorf("the grant lasts another %v", left)
		}
		time.Sleep(time.Hour)
		if revoked := l.cloud.Counts().Of(sim.RevokeAccess); revoked != 1 {
			l.Errorf("the grant was revoked %d times", revoked)
		}
		s.mustFinishWith(manyRanges)
	})
}

func TestStreamSurvivesARevocationFromOutside(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		s, id := l.stalled(l.Context())
		l.ok(l.azure.RevokeAccess(l.Context(), id))
		s.mustFinishWith(manyRanges)
	})
}

func TestStreamNeverGoesOnInAnotherSnapshotOfTheSameName(t *testing.T) {
	inBlockLab(t, sim.Switches{}, func(l *blockLab) {
		s, id := l.stalled(l.Context())
		l.ok(l.azure.DeleteSnapshot(l.Context(), id))
		l.open(sim.DiskID("data")).snapshot(id.Name)
		l.refused(s.finish(), codes.NotFound, "another has taken its name")
	})
}

func TestGrantEndsWhenItsReaderLeaves(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		ctx, leave := context.WithCancel(l.Context())
		_, id := l.stalled(ctx)
		leave()
		time.Sleep(15 * time.Second)
		l.wantExports(0)

		// This one leaves while Azure is still granting.
		ctx, leave = context.WithTimeout(l.Context(), time.Second)
		defer leave()
		l.refused(l.begin(ctx, blockQuery{target: id.Name}).finish(), codes.DeadlineExceeded, "")
		time.Sleep(15 * time.Second)
		l.wantExports(0)
		if grants := l.cloud.Counts().Of(sim.GrantAccess); grants != 2 {
			l.Errorf("there were %d grants, want 2", grants)
		}
	})
}

func TestStoppingRevokesGrantsAndFailsStreams(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		s, _ := l.stalled(l.Context())
		granting := l.begin(l.Context(), blockQuery{target: l.disk(sim.DiskSpec{Name: "other"}).snapshot("other")})
		time.Sleep(time.Second)
		l.tracker.Close()
		l.refused(s.finish(), codes.Unavailable, "stopping")
		l.refused(granting.finish(), codes.Unavailable, "stopping")
		time.Sleep(10 * time.Second)
		l.wantExports(0)
	})
}

func TestSomebodyElsesExportIsLeftAlone(t *testing.T) {
	inBlockLab(t, sim.Switches{SecondGrantVoidsFirst: true}, func(l *blockLab) {
		snapshot := l.disk(smallDisk).snapshot("shared")
		id, err := l.service.snapshotID(snapshot)
		l.ok(err)
		theirs, err := l.azure.GrantAccess(l.Context(), id, 5*time.Minute)
		l.ok(err)
		l.refused(l.failure(blockQuery{target: snapshot}), codes.Unavailable, "someone else")
		_, err = l.azure.PageRanges(l.Context(), azure.RangeQuery{Of: theirs, Within: azure.ByteRange{End: oneGiB}})
		l.ok(err)
		time.Sleep(5 * time.Minute)
		l.list(blockQuery{target: snapshot})
	})
}

func TestExportsNeedTheSecondRoleAndNoMore(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		var granted []string
		assign := func(file string) {
			var role struct{ Actions []string }
			content, err := os.ReadFile("../deploy/azure/" + file)
			l.ok(errors.Join(err, json.Unmarshal(content, &role)))
			granted = append(granted, role.Actions...)
			l.cloud.SetRole(granted, nil)
		}
		assign("role.json")
		disk := l.disk(smallDisk)
		disk.stripe(3)
		query := blockQuery{target: disk.snapshot("target")}
		l.refused(l.failure(query), codes.PermissionDenied, "beginGetAccess/action")
		assign("role-changed-blocks.json")
		l.begin(l.Context(), query).mustFinishWith(3)
		time.Sleep(time.Minute)
		l.wantExports(0)
	})
}

func TestFaultsLeaveNoGrantOpenAndARetrySucceeds(t *testing.T) {
	type kinds = []sim.CallKind
	for name, c := range map[string]struct {
		fault    sim.Fault
		code     codes.Code
		fragment string
	}{
		"grant's reply lost":  {sim.Fault{Kinds: kinds{sim.GrantAccess}, Count: 1, Effect: sim.LoseReply{}}, codes.Unavailable, "no answer"},
		"grant half failed":   {sim.Fault{Kinds: kinds{sim.GrantAccess}, Count: 1, Effect: sim.Fail{Applied: sim.Everything}}, codes.Unavailable, "getting access"},
		"grant not permitted": {sim.Fault{Kinds: kinds{sim.GrantAccess}, Resource: "base", Effect: sim.Refuse{Status: 403}}, codes.PermissionDenied, "beginGetAccess/action"},
		"others' exports":     {sim.Fault{Kinds: kinds{sim.GrantAccess}, Effect: sim.Refuse{Status: 409, Code: "OperationNotAllowed"}}, codes.Unavailable, "other exports"},
		"last read lost":      {sim.Fault{Kinds: kinds{sim.GetSnapshot}, Skip: 2, Effect: sim.Drop{}}, codes.Unavailable, "reading snapshot"},
		"revocations fail":    {sim.Fault{Kinds: kinds{sim.RevokeAccess}, Count: 5, Effect: sim.Refuse{Status: 500}}, codes.OK, ""},
		"storage hiccups":     {sim.Fault{Kinds: kinds{sim.PageRanges}, Count: 2, Effect: sim.Refuse{Status: 503}}, codes.OK, ""},
		"storage is down":     {sim.Fault{Kinds: kinds{sim.PageRanges}, Effect: sim.Refuse{Status: 503}}, codes.Unavailable, "get_page_ranges"},
		"storage is cut off":  {sim.Fault{Kinds: kinds{sim.PageRanges}, Effect: sim.Drop{}}, codes.Unavailable, "can reach"},
		"no URL ever works":   {sim.Fault{Kinds: kinds{sim.PageRanges}, Effect: sim.Refuse{Status: 403, Code: "AuthenticationFailed"}}, codes.Unavailable, "3 grants in a row"},
		"diff unsupported": {
			sim.Fault{Kinds: kinds{sim.PageRanges}, Effect: sim.Refuse{Status: 409, Code: "PreviousSnapshotOperationNotSupported"}},
			codes.FailedPrecondition, "PreviousSnapshotOperationNotSupported",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBlockLab(t, harshGrants, func(l *blockLab) {
				disk := l.disk(smallDisk)
				query := blockQuery{base: disk.snapshot("base")}
				disk.stripe(3)
				query.target = disk.snapshot("target")
				injected := l.cloud.Inject(c.fault)
				if c.code == codes.OK {
					l.begin(l.Context(), query).mustFinishWith(3)
				} else {
					l.refused(l.failure(query), c.code, c.fragment)
				}
				time.Sleep(time.Minute)
				l.wantExports(0)
				if injected.Hits() == 0 {
					l.Error("the fault never acted")
				}
				injected.Remove()
				l.begin(l.Context(), query).mustFinishWith(3)
			})
		})
	}
}

func TestARevocationOutlastsALongThrottle(t *testing.T) {
	inBlockLab(t, harshGrants, func(l *blockLab) {
		snapshot := l.disk(smallDisk).snapshot("backup")
		throttle := l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.RevokeAccess}, Effect: sim.Refuse{Status: 429}})
		l.list(blockQuery{target: snapshot})
		time.Sleep(7 * time.Minute)
		throttle.Remove()
		time.Sleep(2 * time.Minute)
		// Azure would still count it as exported.
		l.list(blockQuery{target: snapshot})
	})
}
