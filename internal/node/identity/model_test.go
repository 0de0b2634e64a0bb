package identity

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/imds"
)

var histories = flag.Uint64("histories", 3000, "how many histories the model test plays")

const (
	modelLUNs = 3
	modelLag  = 2 * time.Minute
)

// A modelDisk is the truth about a disk, and what Kubernetes has on record of it.
type modelDisk struct {
	id, uuid string
	// markers are those that were written for it, on whichever disk.
	markers []string
	origin  Origin
	raw     bool
	// overwritten means that its filesystem was put there from outside, as by a block-level restore.
	overwritten bool
	// told is the publish context. Its VolumeID is empty while there is none.
	told    Expected
	hearing map[string]*Hearing
}

// A model is one node's history. It shares nothing with the decision but its inputs.
type model struct {
	random *rand.Rand
	now    time.Time
	skew   time.Duration
	disks  []*modelDisk
	at     [modelLUNs]*modelDisk
	// instances name the devices as the kernel knows them, and listed is what metadata shows.
	instances [modelLUNs]string
	listed    map[int]string
	// behindSince is zero while metadata is up to date.
	behindSince time.Time
	answers     bool
	records     map[string]Record
	// foolish means that two witnesses have been wrong together, so that the node's records cannot be trusted.
	foolish bool
	log     []string
	serial  int
}

func (m *model) notef(format string, args ...any) {
	m.log = append(m.log, fmt.Sprintf(format, args...))
}

func (m *model) fresh(prefix string) string { m.serial++; return fmt.Sprint(prefix, m.serial) }

func (m *model) chance(oneIn int) bool { return m.random.IntN(oneIn) == 0 }

func (m *model) addDisk(origin Origin, uuid string, raw bool) {
	d := &modelDisk{id: m.fresh("disk"), uuid: uuid, origin: origin, raw: raw, hearing: map[string]*Hearing{}}
	m.disks = append(m.disks, d)
	m.notef("%s is made: origin %d, filesystem %q, raw %t", d.id, origin, uuid, raw)
}

// put moves a disk to a LUN. The kernel can miss that a LUN has changed hands.
func (m *model) put(d *modelDisk, lun int) {
	if i := slices.Index(m.at[:], d); i >= 0 {
		m.at[i] = nil
	}
	if m.at[lun] == nil || !m.chance(8) {
		m.instances[lun] = m.fresh("device")
	}
	if m.at[lun] = d; m.behindSince.IsZero() {
		m.behindSince = m.now
	}
	m.notef("%s is at LUN %d, as %s", d.id, lun, m.instances[lun])
	if m.chance(2) {
		m.catchUp()
	}
}

func (m *model) catchUp() {
	m.listed, m.behindSince = map[int]string{}, time.Time{}
	for lun, d := range m.at {
		if d != nil {
			m.listed[lun] = d.id
		}
	}
	m.notef("metadata lists %v", m.listed)
}

func (m *model) attach(d *modelDisk, lun int, byUs bool) {
	m.put(d, lun)
	d.told, d.hearing = Expected{VolumeID: d.id, LUN: lun, Raw: d.raw}, map[string]*Hearing{}
	if byUs {
		d.told.UniqueID, d.told.Origin, d.told.AttachedAt = "unique-"+d.id, d.origin, m.now
	}
	m.notef("Kubernetes knows that, from our controller: %t", byUs)
}

func (m *model) step(t *testing.T) {
	d, lun := m.disks[m.random.IntN(len(m.disks))], m.random.IntN(modelLUNs)
	switch m.random.IntN(14) {
	case 0, 1, 2:
		m.attach(d, lun, !m.chance(4))
		m.stage(t, d)
	case 3, 4:
		m.put(d, lun)
	case 5:
		m.addDisk(OriginCopy, d.uuid, d.raw)
	case 6:
		if target := m.disks[m.random.IntN(len(m.disks))]; target != d && m.chance(2) {
			target.uuid, target.overwritten = d.uuid, true
			m.notef("%s is overwritten with %s", target.id, d.id)
		}
	case 7:
		for i := range m.instances {
			m.instances[i] = m.fresh("device")
		}
		m.skew = []time.Duration{0, 0, 0, time.Hour, -time.Hour}[m.random.IntN(5)]
		m.notef("reboot, with the clock off by %v", m.skew)
	case 8:
		m.answers = !m.answers
		m.notef("metadata answers: %t", m.answers)
	case 9, 10:
		m.now = m.now.Add([]time.Duration{time.Minute, 10 * time.Minute, time.Hour}[m.random.IntN(3)])
		m.notef("it is %v", m.now.Format(time.Kitchen))
		if !m.chance(8) {
			m.catchUp()
		}
	default:
		m.stage(t, d)
	}
}

// stage judges, checks the verdict against the truth, and acts on it as the node does.
func (m *model) stage(t *testing.T, d *modelDisk) bool {
	lun := d.told.LUN
	found := m.at[lun]
	if d.told.VolumeID == "" || found == nil {
		return false
	}
	hearing := d.hearing[m.instances[lun]]
	if hearing == nil {
		hearing = new(Hearing)
		d.hearing[m.instances[lun]] = hearing
	}
	if m.answers {
		hearing.Hear(d.told, &imds.Instance{DataDisks: maps.Clone(m.listed)}, m.now, modelLag)
	}
	e := Evidence{Now: m.now.Add(m.skew), UUID: found.uuid, Instance: m.instances[lun], Metadata: *hearing, Own: m.records[d.id]}
	for _, id := range slices.Sorted(maps.Keys(m.records)) {
		if id != d.id {
			e.Others = append(e.Others, m.records[id])
		}
	}
	v := Judge(d.told, e)
	m.notef("%s is staged on %s: %+v", d.id, found.id, v)
	seemsNew := !d.told.AttachedAt.IsZero() && e.Now.Sub(d.told.AttachedAt) >= 0 && e.Now.Sub(d.told.AttachedAt) < 5*time.Minute
	switch {
	case v.Accepted() && found != d:
		if !m.isNamedCoincidence(d, found, seemsNew, e, v) {
			t.Fatalf("the wrong disk:\n%s", strings.Join(m.log, "\n"))
		}
		m.foolish = m.foolish || v.Proof == Sure || (seemsNew && found.uuid == "")
	case !v.Accepted() && found == d && seemsNew && !m.isExcusedWait(d, e):
		t.Fatalf("a new attachment had to wait:\n%s", strings.Join(m.log, "\n"))
	}
	if !v.Accepted() {
		return false
	}
	if found.uuid == "" && !d.raw {
		if found.uuid = m.fresh("plain"); v.Proof != Guessed {
			found.uuid = d.told.Marker()
			d.markers = append(d.markers, found.uuid)
		}
		e.UUID = found.uuid
	}
	record := m.records[d.id]
	record.VolumeID = d.id
	record.Learn(d.told, e, v.Proof)
	m.records[d.id], d.hearing = record, map[string]*Hearing{}
	// A kubelet that restarts stages again what is mounted. The node learns nothing from that.
	e.Own, e.InService = record, true
	if again := Judge(d.told, e); again.Accepted() && v.Proof == Guessed && again.Proof != Guessed {
		t.Fatalf("a guess has confirmed itself:\n%s", strings.Join(m.log, "\n"))
	}
	return true
}

// isNamedCoincidence is the manual's list of the ways in which the wrong disk can be used.
func (m *model) isNamedCoincidence(d, found *modelDisk, seemsNew bool, e Evidence, v Verdict) bool {
	answer := e.Metadata.Answer
	vouches := answer != nil && answer.DataDisks[d.told.LUN] == d.id
	objects := answer != nil && !vouches && (answer.DataDisks[d.told.LUN] != "" || slices.Contains(slices.Collect(maps.Values(answer.DataDisks)), d.id))
	lookalike := slices.Contains(d.markers, found.uuid) || (found.uuid != "" && found.uuid == e.Own.UUID && e.Own.Proof != Guessed)
	unnoticed := e.Own.Instance == e.Instance && e.Own.UUID == found.uuid && e.Own.Proof != Guessed
	anonymous := !IsMarker(found.uuid) || d.told.Origin == OriginCopy
	switch {
	case seemsNew: // The disk was swapped within minutes of its attach.
		return vouches || lookalike || unnoticed || (!objects && (anonymous || d.raw))
	case vouches: // Metadata lags. On its word alone, the node must learn nothing.
		return (anonymous && v.Proof == Guessed) || lookalike || unnoticed || e.Metadata.Steady
	default: // The other disk passes for this one, and metadata does not say otherwise.
		listedDiskChanged := objects && (found.overwritten || m.foolish || !m.behindSince.IsZero() || !m.answers)
		return (lookalike || unnoticed) && (!objects || listedDiskChanged)
	}
}

// isExcusedWait is the manual's list of what can hold up a disk that has just been attached.
func (m *model) isExcusedWait(d *modelDisk, e Evidence) bool {
	answer := e.Metadata.Answer
	lags := answer != nil && answer.DataDisks[d.told.LUN] != d.id
	missedSwap := slices.ContainsFunc(e.Others, func(other Record) bool { return other.Instance == e.Instance })
	return lags || (answer == nil && (d.overwritten || missedSwap || m.foolish))
}

// Whatever has gone before, a volume whose attachment is true comes up once metadata is.
func (m *model) settle(t *testing.T) {
	for _, d := range m.disks {
		if d.told.VolumeID == "" || m.at[d.told.LUN] != d {
			m.attach(d, m.random.IntN(modelLUNs), m.chance(2))
		}
		m.answers = true
		m.catchUp()
		if m.stage(t, d) {
			continue
		}
		if m.now = m.now.Add(modelLag); !m.stage(t, d) {
			t.Fatalf("an honest volume is refused for good:\n%s", strings.Join(m.log, "\n"))
		}
	}
}

func TestNoHistoryStrandsAVolumeOrGivesTheWrongDiskUnforeseen(t *testing.T) {
	for seed := range *histories {
		m := &model{random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), answers: true, records: map[string]Record{}}
		m.notef("seed %d", seed)
		m.addDisk(OriginEmpty, "", false)
		m.addDisk(OriginEmpty, "", m.chance(2))
		m.addDisk(OriginEmpty, "made-by-another-driver", false)
		for range 40 {
			m.step(t)
		}
		m.settle(t)
	}
}
