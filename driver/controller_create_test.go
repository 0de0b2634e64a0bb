package driver

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	computePath   = "/subscriptions/" + sim.Subscription + "/resourceGroups/keys/providers/Microsoft.Compute/"
	encryptionSet = computePath + "diskEncryptionSets/set"
	diskAccess    = computePath + "diskAccesses/private"
	otherAccount  = "99999999-9999-4999-8999-999999999999"
)

func TestAPlainVolumeCostsTheFewestCalls(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		volume := l.create(askVolume("pvc-1", 10, nil))
		l.same("ID", volume.GetVolumeId(), sim.DiskID("pvc-1"))
		l.same("capacity", volume.GetCapacityBytes(), 10*oneGiB)
		l.same("context", volume.GetVolumeContext(), "map[requestedsizegib:10]")
		l.same("tags", l.disk(volume.GetVolumeId()).Tags, "map[azdisk-volume-mode:Block k8s-azure-created-by:kubernetes-azure-dd]")
		l.ok(l.remove(volume.GetVolumeId()))
		counts := l.cloud.Counts()
		l.same("calls other than polls", counts.Total()-counts.Of(sim.PollDisk), 4)
		l.same("disks", len(l.cloud.Disks()), 0)
	})
}

func TestEveryParameterReachesTheDisk(t *testing.T) {
	for name, c := range map[string]struct {
		sizeGiB    int64
		parameters classValues
		want       map[string]any
	}{
		"defaults":          {0, nil, map[string]any{"sku.name": "StandardSSD_LRS", "properties.diskSizeGB": 1, "properties.networkAccessPolicy": "DenyAll", "properties.publicNetworkAccess": "Disabled"}},
		"case and spaces":   {8, classValues{"  SKUNAME  ": " premium_zrs ", "maxshares": " 2", "zoned": "x", "cachingMode": ""}, map[string]any{"sku.name": "Premium_ZRS", "properties.maxShares": 2}},
		"alias":             {8, classValues{"storageaccounttype": "Standard_LRS"}, map[string]any{"sku.name": "Standard_LRS"}},
		"SSD ZRS":           {8, classValues{"skuName": "StandardSSD_ZRS"}, map[string]any{"sku.name": "StandardSSD_ZRS"}},
		"Premium v2":        {100, classValues{"skuName": "PremiumV2_LRS", "DiskIOPSReadWrite": "4000", "DiskMBpsReadWrite": "200", "LogicalSectorSize": "512"}, map[string]any{"properties.diskIOPSReadWrite": 4000, "properties.diskMBpsReadWrite": 200, "properties.creationData.logicalSectorSize": 512}},
		"small Ultra":       {1, classValues{"skuName": "UltraSSD_LRS"}, map[string]any{"properties.diskSizeGB": 4, "properties.diskIOPSReadWrite": 500, "properties.diskMBpsReadWrite": 100}},
		"large Ultra":       {30000, classValues{"skuName": "UltraSSD_LRS"}, map[string]any{"properties.diskIOPSReadWrite": 30000, "properties.diskMBpsReadWrite": 118}},
		"Ultra, one figure": {100, classValues{"skuName": "UltraSSD_LRS", "DiskMBpsReadWrite": "300"}, map[string]any{"properties.diskIOPSReadWrite": 1200}},
		"tier and bursting": {600, classValues{"skuName": "Premium_LRS", "tier": "p40", "enableBursting": "True"}, map[string]any{"properties.tier": "P40", "properties.burstingEnabled": true}},
		"performance plus":  {10, classValues{"enablePerformancePlus": "1"}, map[string]any{"properties.diskSizeGB": 513, "properties.creationData.performancePlus": true}},
		"accelerator":       {10, classValues{"skuName": "Premium_LRS", "writeAcceleratorEnabled": "TRUE"}, map[string]any{"tags.writeacceleratorenabled": "true"}},
		"customer key":      {10, classValues{"diskEncryptionSetID": encryptionSet}, map[string]any{"properties.encryption.type": "EncryptionAtRestWithCustomerKey", "properties.encryption.diskEncryptionSetId": encryptionSet}},
		"double key":        {10, classValues{"diskEncryptionSetID": encryptionSet, "diskEncryptionType": "encryptionatrestwithplatformandcustomerkeys"}, map[string]any{"properties.encryption.type": "EncryptionAtRestWithPlatformAndCustomerKeys"}},
		"open network":      {10, classValues{"networkAccessPolicy": "allowall", "publicNetworkAccess": "enabled"}, map[string]any{"properties.networkAccessPolicy": "AllowAll", "properties.publicNetworkAccess": "Enabled"}},
		"private network":   {10, classValues{"diskAccessID": diskAccess}, map[string]any{"properties.networkAccessPolicy": "AllowPrivate", "properties.diskAccessId": diskAccess}},
		"elsewhere": {10, classValues{"subscriptionID": otherAccount, "resourceGroup": "far", "location": "West US 2", "diskName": "${pvc.metadata.namespace}-data", "csi.storage.k8s.io/pvc/namespace": "shop"},
			map[string]any{"location": "westus2", "id": "/subscriptions/" + otherAccount + "/resourceGroups/far/providers/Microsoft.Compute/disks/shop-data"}},
	} {
		t.Run(name, func(t *testing.T) {
			inDiskLab(t, func(l *diskLab) {
				l.cloud.AddGroup(otherAccount, "far")
				volume := l.create(askVolume("pvc-1", c.sizeGiB, c.parameters))
				for path, want := range c.want {
					l.same(path, resourceField(l.disk(volume.GetVolumeId()).JSON(), path), want)
				}
				l.restart()
				if again := l.create(askVolume("pvc-1", c.sizeGiB, c.parameters)); !proto.Equal(again, volume) {
					l.Errorf("a retry got %v, the first call %v", again, volume)
				}
				l.same("writes", l.cloud.Counts().Of(sim.PutDisk), 1)
			})
		})
	}
}

func TestTagValuesArriveUnchanged(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		const odd = `a=b,c /\<>%&?"é $other {x}`
		asked := askVolume("pvc-1", 1, classValues{
			"Tags": " odd = " + odd + "; owner=${pvc.metadata.name}; Kubernetes.IO-created-for-pvc-name=mine; tier=old;", "tagValueDelimiter": ";",
			"csi.storage.k8s.io/pvc/name": "claim", "csi.storage.k8s.io/pv/name": "pvc-1", "userAgent": "custom/1",
		})
		asked.MutableParameters = classValues{"tags": "Tier=new"}
		l.same("tags", l.disk(l.create(asked).GetVolumeId()).Tags, classValues{
			"odd": odd, "owner": "claim", "Tier": "new", "Kubernetes.IO-created-for-pvc-name": "mine",
			"kubernetes.io-created-for-pv-name": "pvc-1", "k8s-azure-created-by": "kubernetes-azure-dd", "azdisk-volume-mode": "Block",
		})
		l.same("user agent", l.cloud.Calls(sim.PutDisk)[0].UserAgent, "custom/1")
	})
}

func TestTheVolumeContextKeepsKeysAndTidiesValues(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked := askVolume("pvc-1", 10, classValues{"storageAccountType": "Premium_LRS", "Kind": "shared", "FsType": " xfs", "MaxShares": "+1"})
		asked.MutableParameters = classValues{"skuname": "premiumv2_lrs"}
		l.same("context", l.create(asked.in("eastus2-1")).GetVolumeContext(),
			classValues{"skuname": "PremiumV2_LRS", "kind": "Managed", "FsType": "xfs", "MaxShares": "1", "cachingmode": "None", "requestedsizegib": "10"})
	})
}

func TestBadParametersAreRefusedBeforeAzureIsAsked(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		for cause, parameters := range map[string]classValues{
			"did you mean skuName":        {"skuNmae": "Premium_LRS"},
			"did you mean fsType":         {"fs_type": "xfs"},
			"must be one of Standard_LRS": {"skuName": "Premium"},
			"same setting":                {"skuName": "Premium_LRS", "storageAccountType": "Standard_LRS"},
			"whole number":                {"maxShares": "0"},
			"one of true, false":          {"enableBursting": "yes"},
			"need PremiumV2_LRS":          {"DiskIOPSReadWrite": "4000"},
			"LogicalSectorSize needs":     {"LogicalSectorSize": "4096"},
			"tier needs":                  {"tier": "P30"},
			"UltraSSD_LRS disk cannot":    {"skuName": "UltraSSD_LRS", "cachingMode": "ReadOnly"},
			"shared disk cannot":          {"maxShares": "2", "cachingMode": "ReadWrite"},
			"writeAcceleratorEnabled":     {"writeAcceleratorEnabled": "true"},
			"needs diskEncryptionSetID":   {"diskEncryptionType": "EncryptionAtRestWithCustomerKey"},
			"go together":                 {"networkAccessPolicy": "DenyAll", "diskAccessID": diskAccess},
			"bare name":                   {"resourceGroup": "a/../b"},
			"diskName gives":              {"diskName": "my disk"},
			"--extra-create-metadata":     {"diskName": "${pvc.metadata.name}"},
			"not key=value":               {"tags": "a=b,c"},
			"allows none of":              {"tags": "a/b=c"},
			"driver's own":                {"tags": "AZDISK-caching-mode=None"},
			"twice":                       {"tags": "a=1,A=2"},
			"the limits are":              {"tags": strings.Repeat("x", maxParameterBytes)},
		} {
			l.refused(l.tryCreate(askVolume("pvc-1", 10, parameters)), codes.InvalidArgument, cause)
		}
		shared := askVolume("pvc-1", 10, nil)
		shared.VolumeCapabilities[0] = blockAccess(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)
		l.refused(l.tryCreate(shared), codes.InvalidArgument, "maxShares")
		for _, c := range []struct {
			required, limit int64
			code            codes.Code
		}{{-1, 0, codes.InvalidArgument}, {2, 1, codes.InvalidArgument}, {1, oneGiB - 1, codes.OutOfRange}, {32768 * oneGiB, 0, codes.OutOfRange}, {math.MaxInt64, 0, codes.OutOfRange}} {
			asked := askVolume("pvc-1", 0, nil)
			asked.CapacityRange = &csi.CapacityRange{RequiredBytes: c.required, LimitBytes: c.limit}
			l.refused(l.tryCreate(asked), c.code)
		}
		l.same("calls", l.cloud.Counts().Total(), 0)
	})
}

func TestTopologyIsTrueAndPermitted(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		for i, c := range []struct {
			parameters     classValues
			zones          []string
			place, reaches string
		}{
			{nil, nil, "eastus2/", `[""]`},
			{nil, []string{"1"}, "eastus2/", `[""]`},
			{nil, []string{"East US 2-2", "", "eastus2-1"}, "eastus2/2", `["eastus2-2"]`},
			{nil, []string{"westus2-3"}, "westus2/3", `["westus2-3"]`},
			{classValues{"location": "West US 2"}, []string{"eastus2-1", "westus2-2"}, "westus2/2", `["westus2-2"]`},
			{classValues{"skuName": "Premium_ZRS"}, []string{"eastus2-5"}, "eastus2/", `["eastus2-1" "eastus2-2" "eastus2-3" "eastus2-4" "eastus2-5" ""]`},
		} {
			volume := l.create(askVolume(fmt.Sprint("pvc-", i), 4, c.parameters).in(c.zones...))
			disk := l.disk(volume.GetVolumeId())
			l.same("place", disk.Location+"/"+disk.Zone, c.place)
			l.same("topology", zonesOfVolume(volume), c.reaches)
		}
		both := askVolume("both-keys", 4, nil).in("eastus2-1")
		both.AccessibilityRequirements.Requisite[0].Segments[wellKnownZoneKey] = "eastus2-3"
		l.same("well-known key", zonesOfVolume(l.create(both)), `["eastus2-3"]`)
		l.refused(l.tryCreate(askVolume("far", 4, classValues{"location": "westus2"}).in("eastus2-1")), codes.ResourceExhausted, "westus2", "eastus2-1")
	})
}

func TestDisksAndSnapshotsStayInTheEdgeZone(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.reconfigure(func(c *diskmanager.Config) { c.EdgeZone = azure.ExtendedLocation{Name: "losangeles", Type: "EdgeZone"} })
		id := l.create(askVolume("pvc-1", 4, nil)).GetVolumeId()
		l.snapshot("snap", id, nil)
		l.same("edge zones", l.disk(id).EdgeZone+" "+l.cloud.Snapshots()[0].EdgeZone, "losangeles losangeles")
	})
}

func TestAzureStackGetsOnlyWhatItHas(t *testing.T) {
	inDiskLabWith(t, sim.Options{AzureStack: true}, func(l *diskLab) {
		id := l.create(askVolume("pvc-1", 4, classValues{"networkAccessPolicy": "DenyAll"})).GetVolumeId()
		l.same("SKU", l.disk(id).SKU, "Standard_LRS")
		l.create(askVolume("restored", 8, nil).restoring(l.snapshot("snap", id, classValues{"incremental": "true"}).GetSnapshotId()))
		l.same("incremental", l.cloud.Snapshots()[0].Incremental, false)
		l.ok(l.grow(id, 8))
		l.refused(l.tryCreate(askVolume("pvc-2", 4, classValues{"skuName": "StandardSSD_LRS"})), codes.InvalidArgument, "Azure Stack")
		l.refused(l.tryCreate(askVolume("pvc-2", 4, classValues{"maxShares": "2"})), codes.InvalidArgument, "Azure Stack")
	})
}

func TestEachNameGetsItsOwnDiskEveryTime(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		long := strings.Repeat("a", 127)
		names := []string{long + "1", long + "2", "with space", "../../up", "naïve", "dot."}
		for range 2 {
			for _, name := range names {
				l.create(askVolume(name, 1, nil))
			}
		}
		l.same("disks", len(l.cloud.Disks()), len(names))
	})
}

func TestAnExistingDiskIsNeverAdoptedOrOverwritten(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.addDisk(sim.DiskSpec{Name: "handmade"})
		l.create(askVolume("pvc-1", 10, classValues{"diskName": "fixed"}))
		l.create(askVolume("Mixed", 10, nil))
		source := l.create(askVolume("pvc-2", 10, nil).in("eastus2-1")).GetVolumeId()
		l.cloud.ResetHistory()
		for _, asked := range []volumeAsked{
			askVolume("handmade", 10, nil),
			askVolume("pvc-3", 10, classValues{"diskName": "handmade"}),
			askVolume("pvc-3", 10, classValues{"diskName": "FIXED"}),
			askVolume("pvc-3", 10, classValues{"diskName": "pvc-2"}),
			askVolume("fixed", 10, nil),
			askVolume("mixed", 10, nil),
			askVolume("PVC-2", 10, nil),
			askVolume("pvc-2", 11, nil),
			askVolume("pvc-2", 10, classValues{"skuName": "Premium_LRS"}),
			askVolume("pvc-2", 10, classValues{"maxShares": "2"}),
			askVolume("pvc-2", 10, classValues{"diskEncryptionSetID": encryptionSet}),
			askVolume("pvc-2", 10, nil).in("eastus2-2"),
			askVolume("Mixed", 10, nil).cloning(source),
		} {
			l.refused(l.tryCreate(asked), codes.AlreadyExists)
		}
		l.same("calls other than reads", l.cloud.Counts().Total()-l.cloud.Counts().Of(sim.GetDisk), 0)
	})
}

func TestADiskThatTheUpstreamDriverBeganIsFinished(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.addDisk(sim.DiskSpec{Name: "chosen", Tags: classValues{"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pv-name": "pvc-1"}})
		l.same("ID", l.create(askVolume("pvc-1", 10, classValues{"diskName": "chosen"})).GetVolumeId(), id)
	})
}

func TestACreateInDoubtAsksForARetryAndLeaksNothing(t *testing.T) {
	for name, c := range map[string]struct {
		kind   sim.CallKind
		effect sim.Effect
	}{
		"throttled poll": {sim.PollDisk, sim.Refuse{Status: http.StatusTooManyRequests, RetryAfter: 2 * time.Minute}},
		"failing poll":   {sim.PollDisk, sim.Refuse{Status: http.StatusInternalServerError}},
		"denied poll":    {sim.PollDisk, sim.Refuse{Status: http.StatusForbidden}},
		"vanished poll":  {sim.PollDisk, sim.Refuse{Status: http.StatusNotFound}},
		"dropped poll":   {sim.PollDisk, sim.Drop{}},
		"lost reply":     {sim.PutDisk, sim.LoseReply{}},
		"gateway error":  {sim.PutDisk, sim.LoseReply{Status: http.StatusBadGateway}},
	} {
		t.Run(name, func(t *testing.T) {
			inDiskLab(t, func(l *diskLab) {
				asked := askVolume("pvc-1", 10, nil)
				l.inject(c.kind, 0, c.effect)
				l.refused(l.tryCreate(asked), codes.Unavailable)
				l.inject(sim.GetDisk, 0, sim.Refuse{Status: http.StatusForbidden})
				l.refused(l.tryCreate(asked), codes.Unavailable, "may have created")

				l.cloud.ClearFaults()
				l.restart()
				id := l.create(asked).GetVolumeId()
				l.same("state", l.disk(id).ProvisioningState, "Succeeded")
				l.same("writes", l.cloud.Counts().Of(sim.PutDisk), 1)
				l.ok(l.remove(id))
				l.same("disks", len(l.cloud.Disks()), 0)
			})
		})
	}
}

func TestAFailedCreateLeavesNoDisk(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked := askVolume("pvc-1", 10, nil)
		l.inject(sim.PutDisk, 2, sim.Fail{Code: "QuotaExceeded"})
		l.refused(l.tryCreate(asked), codes.FailedPrecondition)
		l.same("disks", len(l.cloud.Disks()), 0)

		l.inject(sim.DeleteDisk, 1, sim.Refuse{Status: http.StatusForbidden})
		l.refused(l.tryCreate(asked), codes.Unavailable)
		l.same("state after a retry", l.disk(l.create(asked).GetVolumeId()).ProvisioningState, "Succeeded")
		l.refused(l.tryCreate(askVolume("pvc-2", 1, classValues{"resourceGroup": "absent"})), codes.FailedPrecondition, "absent")
	})
}

func TestACreateThatFailedUnseenLeavesNoDisk(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked := askVolume("pvc-1", 10, nil)
		l.inject(sim.PutDisk, 0, sim.Fail{Code: "QuotaExceeded"})
		lost := l.inject(sim.PollDisk, 0, sim.Refuse{Status: http.StatusInternalServerError})
		l.refused(l.tryCreate(asked), codes.Unavailable)
		lost.Remove()
		l.refused(l.tryCreate(asked), codes.FailedPrecondition)
		l.same("disks", len(l.cloud.Disks()), 0)
	})
}

func TestWhatSucceedsAfterItsCallerLeftStaysInDoubt(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked, source := askVolume("pvc-1", 10, nil), l.addDisk(sim.DiskSpec{Name: "data"})
		l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk, sim.PutSnapshot}, Effect: sim.Slow{Takes: time.Minute}})
		ctx, cancel := context.WithTimeout(l.Context(), 30*time.Second)
		defer cancel()
		var first sync.WaitGroup
		first.Go(func() { _, _ = l.CreateVolume(ctx, asked.CreateVolumeRequest) })
		first.Go(func() { _, _ = l.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "snap", SourceVolumeId: source}) })
		first.Wait()
		time.Sleep(5 * time.Minute)
		l.same("made", []any{len(l.cloud.Disks()), l.snapshotNames()}, "[2 [snap]]")

		l.cloud.SetRole([]string{"Microsoft.Network/*"}, nil)
		l.refused(l.tryCreate(asked), codes.Unavailable)
		_, err := l.trySnapshot("snap", source, nil)
		l.refused(err, codes.Unavailable)
	})
}

func TestRetriesJoinACreateThatOutlivesItsCaller(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked := askVolume("pvc-1", 10, nil)
		l.inject(sim.PutDisk, 1, sim.Slow{Takes: time.Minute})
		ctx, cancel := context.WithTimeout(l.Context(), 30*time.Second)
		defer cancel()
		_, err := l.CreateVolume(ctx, asked.CreateVolumeRequest)
		l.refused(err, codes.DeadlineExceeded)
		l.refused(l.remove(sim.DiskID("PVC-1")), codes.Aborted, "creation")
		var retries sync.WaitGroup
		for range 5 {
			retries.Go(func() { l.same("retry", l.tryCreate(asked), nil) })
		}
		retries.Wait()
		l.same("reads and writes", l.cloud.Counts().Of(sim.GetDisk, sim.PutDisk), 2)
	})
}

func TestAMissingPermissionIsNamedAndMendedWithoutARestart(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		asked := askVolume("pvc-1", 10, classValues{"diskEncryptionSetID": encryptionSet})
		l.cloud.SetRole(nil, []string{"Microsoft.Compute/diskEncryptionSets/read"})
		l.refused(l.tryCreate(asked), codes.PermissionDenied, sim.ClientID, "diskEncryptionSets/read", encryptionSet)
		l.create(askVolume("unaffected", 10, nil))
		l.cloud.SetRole(nil, nil)
		l.create(asked)
	})
}

func TestDeleteSucceedsOnlyWhenTheDiskIsGone(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id, node := l.addDisk(sim.DiskSpec{Name: "data"}), l.addNode(sim.NodeSpec{Name: "holder"})
		for status, code := range map[int]codes.Code{401: codes.Unauthenticated, 403: codes.PermissionDenied, 429: codes.Unavailable, 500: codes.Unavailable} {
			fault := l.inject(sim.DeleteDisk, 0, sim.Refuse{Status: status})
			l.refused(l.remove(id), code)
			fault.Remove()
		}
		l.ok(l.cloud.Attach(node.ID, id, 0))
		l.refused(l.remove(id), codes.FailedPrecondition, "VM holder")
		l.ok(l.cloud.Detach(node.ID, id))
		for _, other := range []string{"junk", sim.SnapshotID("data"), strings.Replace(id, sim.Group, "absent", 1)} {
			l.ok(l.remove(other))
		}
		l.same("disks", len(l.cloud.Disks()), 1)

		l.cloud.RevokeTokens()
		l.ok(l.remove(strings.ToUpper(id)))
		l.ok(l.remove(id))
		l.same("disks", len(l.cloud.Disks()), 0)
	})
}

func TestValidationGoesByTheDiskAndItsContext(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		shared, single := l.addDisk(sim.DiskSpec{Name: "shared", MaxShares: 2}), l.addDisk(sim.DiskSpec{Name: "single"})
		many := []*csi.VolumeCapability{blockAccess(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)}
		two := classValues{"maxShares": "2"}
		for reason, req := range map[string]*csi.ValidateVolumeCapabilitiesRequest{
			"":               {VolumeId: shared, VolumeContext: two, Parameters: two},
			"shared disk":    {VolumeId: single, VolumeContext: two},
			"set maxShares":  {VolumeId: shared},
			"its skuName":    {VolumeId: shared, VolumeContext: two, MutableParameters: classValues{"skuName": "Premium_LRS"}},
			"unmanaged disk": {VolumeId: "https://account.blob.example/vhds/data.vhd"},
		} {
			req.VolumeCapabilities = many
			reply, err := l.ValidateVolumeCapabilities(l.Context(), req)
			if err != nil || (reply.GetConfirmed() != nil) != (reason == "") || !strings.Contains(reply.GetMessage(), reason) {
				l.Errorf("want %q, got %v, %v", reason, reply, err)
			}
		}
		_, err := l.ValidateVolumeCapabilities(l.Context(), &csi.ValidateVolumeCapabilitiesRequest{VolumeId: sim.DiskID("absent"), VolumeCapabilities: many})
		l.refused(err, codes.NotFound)
	})
}
