package azure

import (
	"context"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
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
				_ = c.Probe(ctx, group) // The metric has the outcome.
			}
		}
	})
}

// Probe reads a disk that does not exist, which takes a token, a role in the group and an answer.
func (c *Client) Probe(ctx context.Context, group Group) error {
	_, err := c.Disk(WithPriority(ctx, Background), ID{Group: group, Type: TypeDisk, Name: "azdisk-reachability-check"})
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

// Rebuffs counts the requests that got no token, no answer, a server error or a denial.
func (c *Client) Rebuffs() int64 { return c.metrics.rebuffs.Load() }
