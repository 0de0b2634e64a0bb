package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// Survey is the verdict on every volume of a namespace.
type Survey struct {
	// Checked counts the claims and the volumes without one.
	Checked int
	// Troubled are those with a finding, the worst first, and the pods and snapshots whose finding belongs to none of them.
	Troubled []facts.Subject
	// Doubts counts the others that are not surely healthy, by what could not be checked.
	Doubts map[string]int
}

// Survey judges a namespace or, with "", all.
func (d *Diagnosis) Survey(namespace string) Survey {
	survey, verdicts := Survey{Doubts: map[string]int{}}, map[facts.Subject]Verdict{}
	judge := func(subject facts.Subject, counted bool) {
		e := d.Explain(subject)
		if len(e.Chains) == 0 {
			return
		}
		if counted {
			survey.Checked++
		}
		if e.Verdict.rank() > Unsure.rank() {
			survey.Troubled, verdicts[subject] = append(survey.Troubled, subject), e.Verdict
		} else if i := slices.IndexFunc(e.Chains, func(c Chain) bool { return c.Doubt() != "" }); i >= 0 && len(d.Gaps) == 0 {
			survey.Doubts[e.Chains[i].Doubt()]++
		}
	}
	for _, claim := range d.Claims.All() {
		judge(facts.Subject{Kind: facts.KindClaim, Namespace: claim.Namespace, Name: claim.Name}, true)
	}
	for _, volume := range d.Volumes.All() {
		if inNamespace(facts.Key(volume.ClaimNamespace, volume.ClaimName), namespace) && d.chainOfVolume(volume).claim == nil {
			judge(facts.Subject{Kind: facts.KindVolume, Name: volume.Name}, true)
		}
	}
	for _, pod := range d.Pods.All() {
		lacksClaim := slices.ContainsFunc(pod.Claims, func(name string) bool { return d.Claims.Presence(facts.Key(pod.Namespace, name)) == facts.Absent })
		if !pod.Ended && (lacksClaim || len(pod.InlineDisks) > 0) {
			judge(facts.Subject{Kind: facts.KindPod, Namespace: pod.Namespace, Name: pod.Name}, len(pod.InlineDisks) > 0)
		}
	}
	for _, s := range d.VolumeSnapshots.All() {
		if d.Claims.Find(facts.Key(s.Namespace, s.Claim)) == nil {
			judge(facts.Subject{Kind: facts.KindSnapshot, Namespace: s.Namespace, Name: s.Name}, false)
		}
	}
	claimsIn := groupBy(d.Claims.All(), func(claim *facts.Claim) string { return claim.Namespace })
	for _, g := range d.GroupSnapshots.All() {
		if !slices.ContainsFunc(claimsIn[g.Namespace], func(claim *facts.Claim) bool { return covers(g, claim) }) {
			judge(facts.Subject{Kind: facts.KindGroupSnapshot, Namespace: g.Namespace, Name: g.Name}, false)
		}
	}
	slices.SortStableFunc(survey.Troubled, func(a, b facts.Subject) int { return verdicts[b].rank() - verdicts[a].rank() })
	return survey
}

// Row is a volume, or a disk or snapshot that nothing refers to. A field that is not known is left out.
type Row struct {
	// Kind is "volume", "disk" or "snapshot".
	Kind string `json:"kind"`
	// Namespace is the claim's, or that of the object that it was made for.
	Namespace string   `json:"namespace,omitempty"`
	Claim     string   `json:"claim,omitempty"`
	Volume    string   `json:"volume,omitempty"`
	Name      string   `json:"name,omitempty"`
	ID        string   `json:"id,omitempty"`
	Nodes     []string `json:"nodes,omitempty"`
	Figures
	NewestSnapshot time.Time `json:"newestSnapshot,omitzero"`
	Verdict        Verdict   `json:"verdict"`
	Cause          Cause     `json:"cause,omitempty"`
	// Was names the claim or VolumeSnapshot that a disk or snapshot had, and Cluster whose that was. PurgeAt is set in the recycle bin.
	Was     string    `json:"was,omitempty"`
	Cluster string    `json:"cluster,omitempty"`
	PurgeAt time.Time `json:"purgeAt,omitzero"`
	// Unfilled names the columns whose facts could not be had.
	Unfilled []string `json:"unfilled,omitempty"`
}

// Rows lists a namespace or, with "", all. selected is nil, or picks claims by their labels and so leaves out all that has none.
func (d *Diagnosis) Rows(namespace string, selected func(labels map[string]string) bool) []Row {
	rows, driver := []Row{}, d.driverChain()
	for _, volume := range d.Volumes.All() {
		c := d.chainOfVolume(volume)
		if volume.Ours && inNamespace(facts.Key(volume.ClaimNamespace, volume.ClaimName), namespace) && (selected == nil || (c.claim != nil && selected(c.claim.Labels))) {
			rows = append(rows, c.row(driver))
		}
	}
	if selected != nil {
		return rows
	}
	stray := func(row Row, id azure.ID, tagSet map[string]string) {
		origin := tags.OriginOf(tagSet, id.Type == azure.TypeSnapshot)
		row.Namespace, row.Was, row.Name, row.ID, row.Cluster, row.Verdict = origin.Namespace, origin.Name, id.Name, id.String(), origin.Cluster, Stuck
		if mark, marked := tags.MarkOf(tagSet); marked {
			row.Verdict, row.Cause, row.PurgeAt, row.Cluster = Waiting, InRecycleBin, mark.Due, mark.Cluster
		}
		if d.isNeighbours(tagSet) {
			row.Verdict, row.Cause = Unsure, OtherCluster
		}
		if namespace == "" || row.Namespace == namespace {
			rows = append(rows, row)
		}
	}
	for _, disk := range d.unreferencedDisks() {
		stray(Row{Kind: "disk", Figures: figuresOf(disk), Cause: UnreferencedDisk}, disk.ID, disk.Tags)
	}
	for _, s := range d.unreferencedSnapshots() {
		stray(Row{Kind: "snapshot", Figures: Figures{SizeBytes: int64(s.SizeGiB) * gib}, NewestSnapshot: s.Created, Cause: UnreferencedSnapshot}, s.ID, s.Tags)
	}
	return rows
}

func (c chain) row(driver Chain) Row {
	row := Row{
		Kind: "volume", Namespace: c.volume.ClaimNamespace, Volume: c.volume.Name, Name: c.target.Name(), ID: azure.WithoutQuery(c.volume.Handle),
		NewestSnapshot: c.newestSnapshot(), Verdict: Healthy,
	}
	if c.claim != nil {
		row.Claim = c.claim.Name
	}
	weigh := func(chain Chain) {
		if verdict := row.Verdict.Worst(chain.Verdict()); verdict != row.Verdict {
			row.Verdict, row.Cause = verdict, cmp.Or(chain.Finding, &Finding{}).Cause
		}
	}
	unseen := false
	for _, there := range c.spread() {
		explained := there.explain()
		if weigh(explained); row.Usage == nil {
			row.Figures = explained.Figures
		}
		if there.attachment != nil {
			_, doubt := there.volumeReport()
			row.Nodes, unseen = append(row.Nodes, there.nodeName), unseen || doubt != ""
		}
	}
	if weigh(driver); len(c.Gaps) > 0 {
		row.Verdict = row.Verdict.Worst(Unsure)
	}
	if c.Disks.Presence(c.target.Key()) == facts.Unknown {
		row.Unfilled = append(row.Unfilled, "ZONE", "TYPE", "SIZE", "IOPS", "MBPS")
	}
	if unseen && row.Usage == nil {
		row.Unfilled = append(row.Unfilled, "USED")
	}
	if c.snapshotLink().State == StateUnknown || slices.ContainsFunc(c.Gaps, func(gap facts.Gap) bool { return gap.What == "volumesnapshots" }) {
		row.Unfilled = append(row.Unfilled, "SNAPSHOT")
	}
	return row
}
