// Package simclient points the driver's real Azure client and credentials at a simulator in the same process.
package simclient

import (
	"net/http"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// Config is the cloud configuration of the simulator's default account.
func Config() *config.Config {
	return &config.Config{
		SubscriptionID: sim.Subscription, ResourceGroup: sim.Group, Location: sim.Location,
		Credentials: config.Credentials{TenantID: sim.Tenant, ClientID: sim.ClientID, ClientSecret: sim.ClientSecret},
	}
}

// New returns a client whose every request, sign-in included, goes to cloud in memory.
// It fills in the options that say where Azure is.
func New(cloud http.RoundTripper, options azure.Options) (*azure.Client, error) {
	settings := Config()
	authorizer, err := credential.New(settings, credential.Options{Transport: cloud})
	if err != nil {
		return nil, err
	}
	options.Endpoint, options.Authorizer, options.Transport = settings.ResourceManager(), authorizer, cloud
	return azure.NewClient(options)
}
