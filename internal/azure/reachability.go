package azure

import (
	"context"
	"time"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	reachabilityCheck = time.Minute
	// quietLimit is how long a good answer vouches for Azure.
	quietLimit = 5 * time.Minute
)

// WatchReachability keeps azdisk_azure_reachable true of an idle controller,
// with one read a minute at most, until the client closes.
func (c *Client) WatchReachability(group Group) {
	c.background(func(ctx context.Context) {
		for pause.For(ctx, reachabilityCheck) == nil {
			if time.Since(time.Unix(0, c.metrics.answeredAt.Load())) >= quietLimit {
				// A "not found" is as good an answer as any, and the metric has the outcome.
				_, _ = c.Disk(WithPriority(ctx, Background), ID{Group: group, Type: TypeDisk, Name: "azdisk-reachability-check"})
			}
		}
	})
}
