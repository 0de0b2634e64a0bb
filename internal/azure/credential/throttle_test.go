package credential

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestSignInStaysAwayForAsLongAsItIsAsked(t *testing.T) {
	const asked = 90 * time.Second
	for kind, managed := range map[sim.CallKind]bool{sim.Token: false, sim.Discovery: false, sim.IdentityToken: true} {
		synctest.Test(t, func(t *testing.T) {
			cloud := sim.New(sim.Options{})
			defer cloud.Close()
			cloud.SetPrincipal(sim.Principal{ClientID: sim.ClientID, Secrets: []string{sim.ClientSecret}, SystemAssigned: true})
			settings := config.Credentials{TenantID: sim.Tenant, ClientID: sim.ClientID, ClientSecret: sim.ClientSecret, UseManagedIdentity: managed}
			client := clientOf(t, cloud, &config.Config{Credentials: settings})
			defer client.Close()
			cloud.Inject(sim.Fault{Kinds: []sim.CallKind{kind}, Count: 1, Effect: sim.Refuse{Status: http.StatusTooManyRequests, RetryAfter: asked}})
			id, _ := azure.ParseID(sim.DiskID("absent"), azure.TypeDisk)
			began := time.Now()
			for {
				if _, err := client.Disk(t.Context(), id); !fault.Is(err, fault.Unavailable) || time.Since(began) > time.Hour {
					break
				}
				time.Sleep(time.Second)
			}
			if took := time.Since(began); took < asked || took > asked+5*time.Second {
				t.Errorf("%s: signed in after %v", kind, took)
			}
		})
	}
}
