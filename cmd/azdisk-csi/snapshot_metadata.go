package main

import (
	"context"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

// runSnapshotMetadata serves changed-block tracking beside the real controller.
// It changes no disk or VM, so it needs no Lease and watches nothing.
func (p *process) runSnapshotMetadata(ctx context.Context, cloud *config.Config, client *azure.Client) error {
	parts := plugin.NewController(plugin.Options{Client: client, Cloud: cloud, Logger: p.log})
	return p.serveCSI(ctx, driver.ServerConfig{Controller: parts.Service, SnapshotMetadataOnly: true}, nil, parts.Close)
}
