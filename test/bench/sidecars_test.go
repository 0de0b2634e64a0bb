package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// toyDriver serves one node, with one write for each call, and can be made to lie.
type toyDriver struct {
	csi.ControllerClient
	cluster *cluster
	node    *node

	refusals                 int
	lunOffset                int
	hastyAttach, hastyDetach bool
}

func (d *toyDriver) write(attach, detach []string, wait bool) error {
	err := d.cluster.cloud.StartWrite(d.node.id, attach, detach)
	if wait {
		time.Sleep(tidyAzure.vmWrite + 100*time.Millisecond)
	}
	return err
}

func (d *toyDriver) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest, _ ...grpc.CallOption) (*csi.ControllerPublishVolumeResponse, error) {
	if d.refusals--; d.refusals >= 0 {
		return nil, status.Error(codes.Unavailable, "later")
	}
	err := d.write([]string{req.GetVolumeId()}, nil, !d.hastyAttach)
	vm, _ := d.cluster.cloud.Node(d.node.id)
	lun, _ := vm.LUN(req.GetVolumeId())
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"LUN": strconv.Itoa(lun + d.lunOffset)}}, err
}

func (d *toyDriver) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest, _ ...grpc.CallOption) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, d.write(nil, []string{req.GetVolumeId()}, !d.hastyDetach)
}

// runToy takes one volume through the verbs. It must be called in a synctest bubble.
func runToy(t *testing.T, d *toyDriver, verbs ...verb) ([]sample, error) {
	t.Helper()
	var err error
	if d.cluster, err = newCluster(tidy); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.cluster.cloud.Close() })
	d.node = uniformNodes(1)[0]
	work := []job{{volume: "data", delay: time.Minute}}
	for _, v := range verbs {
		work[0].steps = append(work[0].steps, step{v, d.node})
	}
	if err := d.cluster.join([]*node{d.node}); err != nil {
		t.Fatal(err)
	}
	if err := d.cluster.provide(work, 0, 1); err != nil {
		t.Fatal(err)
	}
	return newSidecars(d.cluster, d).runAll(t.Context(), work)
}

func TestLatencyIncludesRetriesAndTheFloorDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &toyDriver{refusals: 3}
		got, err := runToy(t, d, attach, detach)
		want := []sample{{latency: (1+2+4)*time.Second + 6200*time.Millisecond, floor: 6 * time.Second}}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		if left := fakekube.List[storagev1.VolumeAttachment](d.cluster.kube); len(left) != 0 {
			t.Errorf("attachments are left: %v", left)
		}
	})
}

func TestFalseRepliesFailTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		driver toyDriver
		want   string
	}{
		"wrong LUN":    {toyDriver{lunOffset: 1}, "answered with LUN 1"},
		"early attach": {toyDriver{hastyAttach: true}, "answered with LUN 0"},
		"early detach": {toyDriver{hastyDetach: true}, "still has the disk"},
	} {
		synctest.Test(t, func(t *testing.T) {
			if _, err := runToy(t, &c.driver, attach, detach); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want %q", name, err, c.want)
			}
		})
	}
}

func TestAuditFindsADiskLostAfterItsReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &toyDriver{}
		if _, err := runToy(t, d, attach); err != nil {
			t.Fatal(err)
		}
		status := fakekube.List[storagev1.VolumeAttachment](d.cluster.kube)[0].Status
		if err := d.cluster.audit(); err != nil || !status.Attached || status.AttachmentMetadata["LUN"] != "0" {
			t.Fatalf("an honest attach gave %v and %+v", err, status)
		}
		if err := d.cluster.cloud.Detach(d.node.id, d.cluster.volume("data").Spec.CSI.VolumeHandle); err != nil {
			t.Fatal(err)
		}
		if d.cluster.audit() == nil {
			t.Error("the audit passed")
		}
	})
}
