package sim_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const (
	invalid    = "InvalidParameter"
	notAllowed = "OperationNotAllowed"
	keySet     = providers + "Microsoft.Compute/diskEncryptionSets/keys"
)

// creating is the body of a PUT. The JSON members in top and properties are added last, and so win.
func creating(sku string, sizeGiB int, top, properties string) string {
	return fmt.Sprintf(`{"location":"eastus2","sku":{"name":%q},%s,"properties":{"creationData":{"createOption":"Empty"},"diskSizeGB":%d,%s}}`,
		sku, cmp.Or(top, `"tags":{}`), sizeGiB, cmp.Or(properties, `"osType":null`))
}

func (l *lab) patch(id, properties string) string {
	return l.write(http.MethodPatch, id, `{"properties":{`+properties+`}}`)
}

func (l *lab) convert(id, sku string) string {
	return l.write(http.MethodPatch, id, `{"sku":{"name":"`+sku+`"}}`)
}

func TestCreationFollowsTheRulesOfEachSKU(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		l.PlaceEncryptionSet(keySet+"-west", "westus")
		customerKey := `"encryption":{"type":"EncryptionAtRestWithCustomerKey","diskEncryptionSetId":"` + keySet
		for i, c := range []struct {
			sku                   string
			size                  int
			top, properties, code string
		}{
			{"Gold_LRS", 10, "", "", invalid},
			{"Premium_LRS", 32767, "", "", ""},
			{"Premium_LRS", 32768, "", "", invalid},
			{"UltraSSD_LRS", 3, "", "", invalid},
			{"Premium_ZRS", 10, `"zones":["1"]`, "", invalid},
			{"Premium_LRS", 10, `"zones":["7"]`, "", "InvalidAvailabilityZone"},
			{"Premium_LRS", 10, `"tags":{"a/b":"c"}`, "", "InvalidTagNameCharacters"},
			{"Premium_LRS", 10, `"tags":{"a b":"<%&=,>"}`, "", ""},
			{"Premium_LRS", 10, `"extendedLocation":{"name":"losangeles","type":"EdgeZone"}`, "", ""},
			{"Standard_LRS", 10, "", `"maxShares":2`, invalid},
			{"Premium_LRS", 512, "", `"maxShares":4`, invalid},
			{"Premium_LRS", 513, "", `"maxShares":5`, ""},
			{"Premium_LRS", 512, "", `"burstingEnabled":true`, invalid},
			{"Premium_LRS", 513, "", `"burstingEnabled":true`, ""},
			{"Premium_LRS", 100, "", `"tier":"P6"`, invalid},
			{"Premium_LRS", 100, "", `"tier":"P60"`, invalid},
			{"Premium_LRS", 10, "", `"diskIOPSReadWrite":5000`, invalid},
			{"Premium_LRS", 10, "", `"creationData":{"logicalSectorSize":512}`, invalid},
			{"PremiumV2_LRS", 1, "", `"diskIOPSReadWrite":3000`, ""},
			{"PremiumV2_LRS", 10, "", `"diskIOPSReadWrite":5001`, invalid},
			{"PremiumV2_LRS", 10, "", `"diskMBpsReadWrite":751`, invalid},
			{"UltraSSD_LRS", 4, "", `"diskIOPSReadWrite":4000,"diskMBpsReadWrite":1000`, ""},
			{"Premium_LRS", 10, "", `"networkAccessPolicy":"AllowPrivate"`, invalid},
			{"Premium_LRS", 10, "", `"encryption":{"type":"EncryptionAtRestWithCustomerKey"}`, invalid},
			{"Premium_LRS", 10, "", customerKey + `"}`, ""},
			{"Premium_LRS", 10, "", customerKey + `-west"}`, invalid},
			{"Premium_LRS", 10, "", `"diskSizeGB":"ten"`, "InvalidRequestContent"},
		} {
			id := sim.DiskID(fmt.Sprint("d", i))
			equal(l, fmt.Sprint(c), l.write(http.MethodPut, id, creating(c.sku, c.size, c.top, c.properties)), c.code)
			equal(l, fmt.Sprint(c, " exists"), l.diskTruth(id).ID == id, c.code == "")
		}
	})
}

func TestPutUpdatesAnExistingDiskSilently(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		old := must(l.AddDisk(sim.DiskSpec{Name: "data", Tags: map[string]string{"owner": "a"}}))
		equal(l, "repeat", l.write(http.MethodPut, old.ID, creating("Premium_LRS", 100, "", "")), "")
		now := l.diskTruth(old.ID)
		equal(l, "disk", fmt.Sprint(now.UniqueID, now.SizeGiB, now.IOPS, now.Tags), fmt.Sprint(old.UniqueID, 100, 500, map[string]string{}))
		equal(l, "another zone", l.write(http.MethodPut, old.ID, creating("Premium_LRS", 100, `"zones":["1"]`, "")), "PropertyChangeNotAllowed")
		equal(l, "another source", l.write(http.MethodPut, old.ID, copying(l.disk("other"), "")), "PropertyChangeNotAllowed")
	})
}

func TestSomeChangesNeedTheVMStopped(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		n, id, shared := l.node(sim.NodeSpec{}), l.disk("data"), must(l.AddDisk(sim.DiskSpec{Name: "shared", MaxShares: 2})).ID
		l.ok(cmp.Or(l.Attach(n.ID, id, 0), l.Attach(n.ID, shared, 1)))
		equal(l, "shrink", l.patch(id, `"diskSizeGB":5`), "InvalidResizeWithName")
		equal(l, "grow", l.patch(id, `"diskSizeGB":4095`), "")
		equal(l, "cross 4 TiB", l.patch(id, `"diskSizeGB":4096`), "InvalidResizeForLargeDisks")
		equal(l, "grow a shared disk", l.patch(shared, `"diskSizeGB":20`), "LiveResizeSharedDiskNotAllowed")
		equal(l, "convert", l.convert(id, "Premium_LRS"), notAllowed)
		l.SetSwitches(sim.Switches{ResizeCodesInner: true})
		_, body := l.send(http.MethodPatch, id, `{"properties":{"diskSizeGB":5000}}`)
		equal(l, "inner code", at(body, "error.innererror.internalErrorCode"), any("InvalidResizeForLargeDisks"))

		l.ok(l.SetPower(n.ID, sim.Deallocated))
		equal(l, "deallocated", l.patch(id, `"diskSizeGB":5000`)+l.patch(shared, `"diskSizeGB":20`)+l.convert(id, "Premium_LRS"), "")
		equal(l, "maxShares", l.patch(shared, `"maxShares":3`), notAllowed)
		equal(l, "tier", l.property(id, "tier"), "P60")
	})
}

func TestChangesAreRationed(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		id, tuned := l.disk("data"), must(l.AddDisk(sim.DiskSpec{Name: "tuned", SKU: "PremiumV2_LRS"})).ID
		tune := func(iops int) string { return l.patch(tuned, fmt.Sprint(`"diskIOPSReadWrite":`, iops)) }
		equal(l, "two conversions", l.convert(id, "Standard_LRS")+l.convert(id, "Premium_LRS"), "")
		equal(l, "a third", l.convert(id, "Standard_LRS"), notAllowed)
		equal(l, "up and down a tier", l.patch(id, `"tier":"P30"`)+l.patch(id, `"tier":"P20"`), "")
		equal(l, "down again", l.patch(id, `"tier":"P10"`), notAllowed)
		equal(l, "three tunings", tune(3100)+tune(3200)+tune(3300), "")
		equal(l, "a fourth", tune(3400), notAllowed)
		time.Sleep(24 * time.Hour)
		equal(l, "a day later", tune(3400)+l.patch(id, `"tier":"P10"`)+l.convert(id, "Standard_LRS"), "")
	})
}

func TestConversionToPremiumV2GoesOnInTheBackground(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		id := l.disk("data")
		equal(l, "to Ultra", l.convert(id, "UltraSSD_LRS"), notAllowed)
		equal(l, "to Premium v2", l.convert(id, "PremiumV2_LRS"), "")
		time.Sleep(30 * time.Second)
		equal(l, "about halfway", strings.HasPrefix(l.property(id, "completionPercent"), "50"), true)
		equal(l, "grow meanwhile", l.patch(id, `"diskSizeGB":20`), notAllowed)
		time.Sleep(30 * time.Second)
		equal(l, "percent, sectors and IOPS",
			l.property(id, "completionPercent")+" "+l.property(id, "creationData.logicalSectorSize")+" "+l.property(id, "diskIOPSReadWrite"), "100 512 3000")
		equal(l, "back", l.convert(id, "Premium_LRS"), notAllowed)
	})
}

func TestQuotaFollowsCreationGrowthAndDeletion(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		l.ok(l.SetQuota("UltraSSDDiskSizeInGB", 100))
		a, b := sim.DiskID("a"), sim.DiskID("b")
		equal(l, "within", l.write(http.MethodPut, a, creating("UltraSSD_LRS", 60, "", ""))+l.patch(a, `"diskSizeGB":100`), "")
		equal(l, "growth", l.patch(a, `"diskSizeGB":101`), notAllowed)
		equal(l, "another disk", l.write(http.MethodPut, b, creating("UltraSSD_LRS", 4, "", "")), notAllowed)
		equal(l, "after a delete", l.write(http.MethodDelete, a, "")+l.write(http.MethodPut, b, creating("UltraSSD_LRS", 4, "", "")), "")
		usages := must(l.sdk.NewUsageClient().NewListPager(sim.Location, nil).NextPage(l.Context())).Value
		equal(l, "usage", *usages[len(usages)-1].CurrentValue, 4)
	})
}

func TestFailedCreationIsRepairedByRepeatingIt(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		n, id := l.node(sim.NodeSpec{}), sim.DiskID("data")
		l.Inject(sim.Fault{Count: 1, Effect: sim.Fail{}})
		l.refused(l.putDisk("data", emptyDisk("Premium_LRS", 1)), http.StatusOK, "InternalExecutionError")
		equal(l, "state", l.diskTruth(id).ProvisioningState, "Failed")
		l.refused(l.act(n, attaching(0, id)), http.StatusConflict, notAllowed)
		l.ok(l.putDisk("data", emptyDisk("Premium_LRS", 1)))
		l.ok(l.act(n, attaching(0, id)))
	})
}

func TestAzureStackIsOldAndPlain(t *testing.T) {
	inLab(t, sim.Options{AzureStack: true}, func(l *lab) {
		const old = "?api-version=2019-03-01"
		n, id := l.node(sim.NodeSpec{}), sim.DiskID("data")
		equal(l, "new version", l.write(http.MethodPut, id, creating("Premium_LRS", 1, "", "")), "NoRegisteredProviderFound")
		equal(l, "new SKU", l.write(http.MethodPut, id+old, creating("StandardSSD_LRS", 1, "", "")), invalid)
		equal(l, "new field", l.write(http.MethodPut, id+old, creating("Premium_LRS", 1, "", `"networkAccessPolicy":"DenyAll"`)), "BadRequest")
		equal(l, "plain disk", l.write(http.MethodPut, id+old, creating("Premium_LRS", 1, "", "")), "")
		l.refused(l.act(n, attaching(0, id)), http.StatusMethodNotAllowed, "UnsupportedOperation")
		got, body := l.send(http.MethodGet, n.ID+old, "")
		equal(l, "status and ETags", fmt.Sprint(got.status, got.header["Etag"], at(body, "etag")), "200 [] <nil>")
	})
}

func TestDevicesFollowTheControlPlane(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	inLab(t, sim.Options{DataDir: dir}, func(l *lab) {
		scsi, nvme := l.node(sim.NodeSpec{Kind: sim.Uniform}), l.node(sim.NodeSpec{Size: "Standard_D2ds_v6"})
		id := l.disk("data")
		l.ok(l.act(scsi, attaching(2, id)))
		old, _ := l.Machine(scsi.ID).Device(2)
		l.ok(os.WriteFile(old, []byte("hello"), 0))
		l.ok(l.act(scsi, detaching(id)))
		equal(l, "the old device is gone", os.IsNotExist(errorOf(os.Stat(old))), true)

		l.ok(l.act(nvme, attaching(0, id)))
		l.ok(l.patchDisk("data", resizing(20)))
		equal(l, "bytes after the move", firstBytes(l, nvme.DevRoot+"/nvme1n3"), "hello")
		equal(l, "sectors", string(must(os.ReadFile(nvme.SysRoot+"/block/nvme1n3/size"))), "41943040\n")
		equal(l, "roots of a replacement", must(l.ReplaceNode(nvme.ID)).SysRoot, nvme.SysRoot)
	})
	equal(t, "files left", len(must(os.ReadDir(dir))), 0)
}

func firstBytes(l *lab, path string) string {
	file := must(os.Open(path))
	defer file.Close()
	content := make([]byte, 5)
	l.ok(errorOf(file.Read(content)))
	return string(content)
}
