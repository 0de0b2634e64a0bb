package selfcheck

import (
	"context"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

func TestTheReportFollowsAzureAndCostsNothingAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, link := sim.New(sim.Options{}), &fakekube.Link{Server: fakekube.New(fakekube.Options{Full: true})}
		defer cloud.Close()
		client, err := simclient.New(cloud, azure.Options{})
		kubernetes, kubeErr := kube.NewClient(link.Config(), kube.Options{DriverName: fakekube.Driver})
		if err != nil || kubeErr != nil {
			t.Fatal(err, kubeErr)
		}
		defer client.Close()
		ctx, stop := context.WithCancel(t.Context())
		defer func() { stop(); time.Sleep(time.Minute) }()
		home := azure.Group{Subscription: sim.Subscription, Name: sim.Group}
		go Run(ctx, Config{Client: client, Home: home, Kubernetes: kubernetes.CheckAccess, Desk: kubernetes.ControllerDesk(ctx, "ns"), Logger: slog.New(slog.DiscardHandler)})
		after := func(wait time.Duration, answers string, want reason.Reason) coordinationv1.Lease {
			t.Helper()
			time.Sleep(wait)
			desk := fakekube.List[coordinationv1.Lease](link.Server)[0]
			report := health.ParseReport(desk.Annotations[kube.ReportAnnotation(fakekube.Driver)])
			if got := append(report.Troubles, health.Trouble{})[0].Reason; got != want || report.Answers != answers {
				t.Fatalf("want %q in answer to %q, got %+v", want, answers, report)
			}
			return desk
		}
		desk := after(time.Hour, "", "")
		if writes := link.Server.Requests()["patch leases"]; writes > 1 || cloud.Counts().Total() > 0 {
			t.Errorf("at rest: %d writes, and %+v", writes, cloud.Counts())
		}

		denial := cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: http.StatusForbidden}})
		desk.Annotations[kube.RequestAnnotation(fakekube.Driver)] = "one"
		link.Server.Put(&desk)
		after(2*time.Second, "one", reason.PermissionDenied)
		denial.Remove()
		after(2*interval, "one", "")

		cloud.Inject(sim.Fault{Effect: sim.Drop{}})
		_ = client.Probe(ctx, home) // Any work of the controller's.
		desk = after(2*interval, "one", reason.AzureUnreachable)
		link.Server.Delete(&desk)
		after(3*interval, "", reason.AzureUnreachable) // The request went with the desk.
	})
}
