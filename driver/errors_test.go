package driver

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// assertFits checks an error as the attacher would store it.
func assertFits(t *testing.T, err error, why reason.Reason, fragments ...string) {
	t.Helper()
	stored := toStatus("ControllerPublishVolume", err).Error()
	if len(stored) > 1024 || !utf8.ValidString(stored) || reason.In(stored) != why {
		t.Errorf("want at most 1,024 bytes that end in %s, got %d: %s", why, len(stored), stored)
	}
	for _, fragment := range fragments {
		if !strings.Contains(stored, fragment) {
			t.Errorf("%q is missing from: %s", fragment, stored)
		}
	}
}

func TestAnAttachErrorFitsWithTheLongestNames(t *testing.T) {
	withRole := func(denied ...string) func(*diskLab) {
		return func(l *diskLab) { l.cloud.SetRole([]string{"*"}, denied) }
	}
	refuse := func(status int, code, message string) func(*diskLab) {
		return func(l *diskLab) {
			l.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Refuse{Status: status, Code: code, Message: message}})
		}
	}
	const action, write = "*/attachDetachDataDisks/action", "*/virtualMachines/write"
	essay := "It begins. " + strings.Repeat("Größe ", 400) + "It ends."
	for name, c := range map[string]struct {
		arrange func(*diskLab)
		why     reason.Reason
		says    []string
	}{
		"read the disk":  {withRole("*/disks/read"), reason.PermissionDenied, []string{"grant it Microsoft.Compute/disks/read on"}},
		"write the disk": {withRole("*/disks/write"), reason.PermissionDenied, []string{"grant it Microsoft.Compute/disks/write on"}},
		"read the VM":    {withRole("*/virtualMachines/read"), reason.PermissionDenied, []string{"grant it Microsoft.Compute/virtualMachines/read on"}},
		"write the VM":   {withRole(action, write), reason.PermissionDenied, []string{"grant it Microsoft.Compute/virtualMachines/"}},
		"join a network": {withRole(action, "*/join/action"), reason.PermissionDenied, []string{"join/action on"}},
		"other wording":  {refuse(http.StatusForbidden, "AuthorizationFailed", essay), reason.PermissionDenied, []string{"grant it", "It begins", "It ends", "HTTP 403"}},
		"deny":           {refuse(http.StatusForbidden, "DenyAssignmentAuthorizationFailed", essay), reason.DenyAssignment, []string{"have its owner lift it"}},
		"policy":         {refuse(http.StatusForbidden, "RequestDisallowedByPolicy", essay), reason.LockOrPolicy, []string{"RequestDisallowedByPolicy", "It begins"}},
	} {
		t.Run(name, func(t *testing.T) {
			inDiskLab(t, func(l *diskLab) {
				group := strings.Repeat("g", 90)
				l.cloud.AddGroup(sim.Subscription, group)
				node := l.addNode(sim.NodeSpec{Name: strings.Repeat("n", 63)})
				disk := l.addDisk(sim.DiskSpec{Name: strings.Repeat("d", 80), Group: group})
				c.arrange(l)
				_, err := l.ControllerPublishVolume(l.Context(), &csi.ControllerPublishVolumeRequest{
					VolumeId: disk, NodeId: node.ComputerName, VolumeCapability: blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
				})
				if err == nil {
					l.Fatal("it was attached")
				}
				assertFits(l.T, err, c.why, c.says...)
			})
		})
	}
}

func TestAnyErrorFitsAndKeepsItsEnds(t *testing.T) {
	for size := 900; size < 1100; size++ {
		assertFits(t, reason.NeedsOperator.Errorf("the cause: %s; the next step", strings.Repeat("é", size/2)+strings.Repeat(".", size%2)),
			reason.NeedsOperator, "the cause", "the next step")
	}
}

func TestAQuotaGetsTheCodeThatLetsItsSidecarLetGo(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		standard := l.addDisk(sim.DiskSpec{Name: "standard", SKU: "StandardSSD_LRS"})
		fast := l.addDisk(sim.DiskSpec{Name: "fast", SKU: "PremiumV2_LRS", Zone: "1", SizeGiB: 4})
		l.ok(errors.Join(l.cloud.SetQuota("PremiumDiskCount", 0), l.cloud.SetQuota("PremiumV2DiskSizeInGB", 8), l.cloud.SetQuota("StandardSnapshotCount", 0)))
		l.refused(l.tryCreate(askVolume("more", 1, classValues{"skuName": "Premium_LRS"}).in("eastus2-1")), codes.FailedPrecondition, "quota")
		l.refused(l.grow(fast, 100), codes.OutOfRange, "quota")
		l.refused(l.modify(standard, classValues{"skuName": "Premium_LRS"}), codes.InvalidArgument, "quota")
		_, err := l.trySnapshot("snap", standard, nil)
		l.refused(err, codes.FailedPrecondition, "quota")
	})
}

func TestAnOutcomeInDoubtIsNeverFinal(t *testing.T) {
	for method, reasons := range codeOfReason {
		for why := range reasons {
			doubt := fault.Unavailable.Errorf("its remains may exist: %w", fmt.Errorf("refused: %w", why.Errorf("no")))
			if code := status.Code(toStatus(method, doubt)); code != codes.Unavailable {
				t.Errorf("%s with %s is %s", method, why, code)
			}
		}
	}
}
