package replace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// PlanGroupRestore gives each claim of a VolumeGroupSnapshot, named as "namespace/name", the data of its member. The claims are in namespace.
func (c *Cluster) PlanGroupRestore(ctx context.Context, namespace, group string, to Where) (*Plan, error) {
	p, err := c.plan(ctx, "restore", "restore -n "+namespace+" --group "+group+to.flags())
	if err != nil {
		return nil, err
	}
	// Past the first step every claim has had its record, so one that lacks it now has ended. The group may be gone by then.
	if slices.ContainsFunc(p.records, func(r *Record) bool { return r.Step != "" && r.Step != Steps[0].Name }) {
		return &p.Plan, nil
	}
	claims, snapshots, err := c.membersOf(ctx, group)
	// Kubernetes asks about each member apart from its group, and may call it ready later.
	for i := 0; err == nil && i < len(claims); i++ {
		in, name := splitKey(snapshots[i])
		err = c.awaitSnapshot(ctx, in, name, "Kubernetes to call the snapshot of claim "+claims[i]+" ready")
	}
	goingOn := len(p.records)
	if err == nil {
		err = p.restoreAll(ctx, namespace, claims, snapshots, to)
	}
	if err != nil {
		return nil, err
	}
	// A claim that had this restore earlier has been written to since.
	if len(p.records) > goingOn && len(p.records) < len(claims) {
		return nil, fmt.Errorf("only some of the group's claims still have an earlier restore of it; end that first, with `azdisk %s --finish`", p.request)
	}
	for _, r := range p.records[goingOn:] {
		r.Group, r.Together = group, claims
	}
	return &p.Plan, nil
}

// membersOf fails unless every member is there, and names its claim.
func (c *Cluster) membersOf(ctx context.Context, key string) (claims, snapshots []string, _ error) {
	namespace, name := splitKey(key)
	group, err := c.API.GroupSnapshots.In(namespace).Get(ctx, name)
	if group == nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("there is no VolumeGroupSnapshot %s in namespace %s; `kubectl get volumegroupsnapshots -A` lists them", name, namespace))
	}
	content, err := c.API.GroupSnapshotContents.Get(ctx, textIn(group, "status", "boundVolumeGroupSnapshotContentName"))
	if content == nil || !isReady(group) || group.GetDeletionTimestamp() != nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("VolumeGroupSnapshot %s is not ready to be restored; `azdisk explain -n %s volumegroupsnapshot/%[1]s` says why", name, namespace))
	}
	byClaim := map[string]string{}
	err = c.API.Snapshots.In(namespace).List(ctx, func(member *unstructured.Unstructured) {
		// One that is going may be of an earlier group with this name.
		claim := textIn(member, "spec", "source", "persistentVolumeClaimName")
		if kube.GroupSnapshotOf(member) == name && claim != "" && member.GetDeletionTimestamp() == nil {
			claims, byClaim[claim] = append(claims, claim), facts.Key(namespace, member.GetName())
		}
	})
	if size := len(kube.MemberHandlesOf(content)); err == nil && (len(claims) != size || size == 0) {
		err = fmt.Errorf("VolumeGroupSnapshot %s has %d snapshots, and %d VolumeSnapshots that name their claims; restore from those with --from, if that is enough", name, size, len(claims))
	}
	slices.Sort(claims)
	for _, claim := range claims {
		snapshots = append(snapshots, byClaim[claim])
	}
	return claims, snapshots, err
}

// ClaimsRestoredFrom returns the claims of a group's restore in a namespace. While that has a record, the group itself may be gone.
func (c *Cluster) ClaimsRestoredFrom(ctx context.Context, namespace, group string) ([]string, error) {
	p, err := c.plan(ctx, "", "")
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(p.known, func(r *Record) bool { return r.Group == group && r.Namespace == namespace }); i >= 0 {
		return p.known[i].Together, nil
	}
	claims, _, err := c.membersOf(ctx, group)
	return claims, err
}

// checkWholeGroup refuses to roll back a part of a group's restore.
func (p *planner) checkWholeGroup(last *Record, claims []string) error {
	for _, claim := range last.Together {
		other := p.latest(facts.Key(last.Namespace, claim))
		switch same := other != nil && other.Request == last.Request; {
		case same && !slices.Contains(claims, claim):
			return fmt.Errorf("claim %s was restored together with claim %s, and they fit only together; run `azdisk %s --rollback`", last.Claim, claim, last.Request)
		case !same && !last.underWay() && (other == nil || !other.rollsBack()):
			return fmt.Errorf("claim %s was restored together with claim %s, which has no disk of that time to return to; "+
				"`azdisk adopt pv/%s` would return the first alone", last.Claim, claim, last.From)
		}
	}
	return nil
}
