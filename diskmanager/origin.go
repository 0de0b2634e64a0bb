package diskmanager

import (
	"context"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
)

const (
	maxTags = 50
	// originTimeout keeps a slow orchestrator from holding up a creation, which can do without its answers.
	originTimeout = 2 * time.Second
)

// withOrigin adds to a resource's tags what would make its volume again. The tags that it has come first, and a mark and a guard must still fit.
func withOrigin(tagSet map[string]string, origin tags.Origin, id azure.ID) map[string]string {
	if all := mergeTags(tagSet, origin.Tags(id.Type == azure.TypeSnapshot)); len(all) < maxTags-1 {
		return all
	}
	return mergeTags(tagSet)
}

// completeOrigin adds what only the orchestrator knows, as far as it says. Whoever adopts the disk is asked for the rest.
func (m *Manager) completeOrigin(ctx context.Context, origin tags.Origin, spec map[string]string) tags.Origin {
	claim := tags.OriginOf(spec, false)
	if name := tags.RealClaim(claim.Name); name != claim.Name {
		origin.Name = name
	}
	if m.config.Registry == nil {
		return origin
	}
	ctx, cancel := context.WithTimeout(ctx, originTimeout)
	defer cancel()
	var err error
	if origin.Cluster, err = m.config.Registry.ClusterID(ctx); claim.Name != "" && ctx.Err() == nil {
		known, claimErr := m.config.Registry.ClaimOrigin(ctx, claim.Namespace, claim.Name)
		if origin.Class, origin.AccessMode = known.Class, known.AccessMode; err == nil {
			err = claimErr
		}
	}
	if err != nil {
		m.log.DebugContext(ctx, "some of the tags for adoption are left out", "error", err)
	}
	return origin
}

// snapshotOrigin is that of the snapshot's disk, less the names.
func (m *Manager) snapshotOrigin(ctx context.Context, source map[string]string) tags.Origin {
	from := tags.OriginOf(source, false)
	return m.completeOrigin(ctx, tags.Origin{Class: from.Class, VolumeMode: from.VolumeMode, FSType: from.FSType, AccessMode: from.AccessMode}, nil)
}
