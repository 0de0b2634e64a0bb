package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// The attacher's settings in upstream's chart.
const (
	workers      = 1000
	callTimeout  = 600 * time.Second
	firstRetry   = time.Second
	slowRetry    = 5 * time.Minute
	reconcileGap = time.Minute
)

var ext4 = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4"}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// sidecars call the driver and keep the Kubernetes API in step, as the attacher and the provisioner do.
type sidecars struct {
	cluster *cluster
	driver  csi.ControllerClient
	workers *semaphore.Weighted
	retries atomic.Int64
	// attachments are the finished VolumeAttachments, by name.
	attachments sync.Map
}

func newSidecars(c *cluster, driver csi.ControllerClient) *sidecars {
	return &sidecars{cluster: c, driver: driver, workers: semaphore.NewWeighted(workers)}
}

// sample is how long a job took, waits for a worker and retries included, and Azure's own share of that.
type sample struct{ latency, floor time.Duration }

// A turn is a job's place in the queue for workers.
type turn struct {
	come <-chan struct{}
	pass func()
}

type turnKey struct{}

// runAll runs the jobs together. Each starts once its delay has passed.
func (s *sidecars) runAll(ctx context.Context, work []job) ([]sample, error) {
	samples, start := make([]sample, len(work)), time.Now()
	group, ctx := errgroup.WithContext(ctx)
	place := make(chan struct{})
	close(place)
	for i, j := range work {
		next := make(chan struct{})
		// A work queue hands out its items in order, so a job gets its first worker after the job before it.
		ctx := context.WithValue(ctx, turnKey{}, turn{place, sync.OnceFunc(func() { close(next) })})
		place = next
		group.Go(func() error {
			due := start.Add(j.delay)
			err := pause.For(ctx, time.Until(due))
			if err == nil {
				err = s.run(ctx, j)
			}
			samples[i] = sample{time.Since(due), s.cluster.takeFloor(j.volume)}
			return err
		})
	}
	return samples, group.Wait()
}

func (s *sidecars) run(ctx context.Context, j job) (err error) {
	for _, step := range j.steps {
		switch step.verb {
		case create:
			err = s.create(ctx, j.volume)
		case attach:
			err = s.attach(ctx, s.cluster.volume(j.volume), step.node)
		case detach:
			err = s.detach(ctx, s.cluster.volume(j.volume), step.node)
		case remove:
			err = s.remove(ctx, s.cluster.volume(j.volume))
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", step.verb, j.volume, err)
		}
	}
	return nil
}

// persist repeats a call until it succeeds. It holds no worker between tries.
func (s *sidecars) persist(ctx context.Context, call func(context.Context) error) error {
	for wait := firstRetry; ; wait = min(2*wait, slowRetry) {
		err := s.try(ctx, call)
		// A sidecar would retry these two as well, for ever.
		if code := status.Code(err); code == codes.OK || code == codes.Unimplemented || code == codes.InvalidArgument {
			return err
		}
		if pause.For(ctx, wait) != nil {
			return fmt.Errorf("%w; the last answer was: %w", context.Cause(ctx), err)
		}
		s.retries.Add(1)
	}
}

func (s *sidecars) try(ctx context.Context, call func(context.Context) error) error {
	mine := ctx.Value(turnKey{}).(turn)
	select {
	case <-mine.come:
	case <-ctx.Done():
	}
	err := s.workers.Acquire(ctx, 1)
	if mine.pass(); err != nil {
		return err
	}
	defer s.workers.Release(1)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

func (s *sidecars) attach(ctx context.Context, volume *corev1.PersistentVolume, n *node) error {
	source, attachment := volume.Spec.CSI, fakekube.Attachment(volume, n.name, nil)
	s.cluster.kube.Put(attachment)
	err := s.persist(ctx, func(ctx context.Context) error {
		reply, err := s.driver.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
			VolumeId: source.VolumeHandle, NodeId: n.name, VolumeCapability: ext4, VolumeContext: source.VolumeAttributes,
		})
		attachment.Status = storagev1.VolumeAttachmentStatus{Attached: err == nil, AttachmentMetadata: reply.GetPublishContext(), AttachError: volumeError(err)}
		s.cluster.kube.Put(attachment)
		return err
	})
	if err != nil {
		return err
	}
	s.attachments.Store(attachment.Name, attachment)
	return s.cluster.confirmAttached(n, source.VolumeHandle, attachment.Status.AttachmentMetadata["LUN"])
}

func (s *sidecars) detach(ctx context.Context, volume *corev1.PersistentVolume, n *node) error {
	stored, ok := s.attachments.LoadAndDelete(fakekube.Attachment(volume, n.name, nil).Name)
	if !ok {
		return errors.New("the scenario never attached it")
	}
	attachment, disk := stored.(*storagev1.VolumeAttachment), volume.Spec.CSI.VolumeHandle
	attachment.DeletionTimestamp = new(metav1.Now())
	s.cluster.kube.Put(attachment)
	err := s.persist(ctx, func(ctx context.Context) error {
		_, err := s.driver.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: disk, NodeId: n.name})
		if attachment.Status.DetachError = volumeError(err); err != nil {
			s.cluster.kube.Put(attachment)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.cluster.kube.Delete(attachment)
	return s.cluster.confirmDetached(n, disk)
}

func volumeError(err error) *storagev1.VolumeError {
	if err == nil {
		return nil
	}
	return &storagev1.VolumeError{Time: metav1.Now(), Message: err.Error()}
}

func (s *sidecars) create(ctx context.Context, name string) error {
	var created *csi.Volume
	err := s.persist(ctx, func(ctx context.Context) error {
		reply, err := s.driver.CreateVolume(ctx, &csi.CreateVolumeRequest{
			Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: diskGiB << 30},
			VolumeCapabilities: []*csi.VolumeCapability{ext4}, Parameters: classParameters(name),
		})
		created = reply.GetVolume()
		return err
	})
	if err != nil {
		return err
	}
	if disk, _ := s.cluster.cloud.Disk(created.GetVolumeId()); disk.ProvisioningState != "Succeeded" {
		return fmt.Errorf("the driver reported success, but the disk's state is %q", disk.ProvisioningState)
	}
	s.cluster.addVolume(name, created.GetVolumeId(), created.GetVolumeContext())
	return nil
}

func (s *sidecars) remove(ctx context.Context, volume *corev1.PersistentVolume) error {
	s.cluster.kube.Put(fakekube.Going(volume))
	err := s.persist(ctx, func(ctx context.Context) error {
		_, err := s.driver.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume.Spec.CSI.VolumeHandle})
		return err
	})
	if err != nil {
		return err
	}
	if _, exists := s.cluster.cloud.Disk(volume.Spec.CSI.VolumeHandle); exists {
		return errors.New("the driver reported success, but the disk still exists")
	}
	s.cluster.kube.Delete(volume)
	return nil
}

// reconcile lists the volumes once a minute for so long, as the attacher does if the driver offers that.
func (s *sidecars) reconcile(ctx context.Context, length time.Duration, attached []job) error {
	if length == 0 {
		return nil
	}
	offered, err := s.driver.ControllerGetCapabilities(ctx, &csi.ControllerGetCapabilitiesRequest{})
	lists := slices.ContainsFunc(offered.GetCapabilities(), func(c *csi.ControllerServiceCapability) bool {
		return c.GetRpc().GetType() == csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES
	})
	for end := time.Now().Add(length); err == nil && time.Now().Before(end); {
		next := time.Now().Add(reconcileGap)
		if lists {
			err = s.checkListed(ctx, attached)
		}
		err = cmp.Or(err, pause.For(ctx, min(time.Until(next), time.Until(end))))
	}
	return err
}

// checkListed fails if the list leaves out a volume that is attached. A list that fails, the attacher only logs.
func (s *sidecars) checkListed(ctx context.Context, attached []job) error {
	published := map[string][]string{}
	for req := (&csi.ListVolumesRequest{}); ; {
		reply, err := s.driver.ListVolumes(ctx, req)
		if err != nil {
			s.retries.Add(1)
			return ctx.Err()
		}
		for _, entry := range reply.GetEntries() {
			published[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if req.StartingToken = reply.GetNextToken(); req.StartingToken == "" {
			break
		}
	}
	for _, j := range attached {
		if n := j.steps[0].node; !slices.Contains(published[s.cluster.volume(j.volume).Spec.CSI.VolumeHandle], n.name) {
			return fmt.Errorf("ListVolumes does not have %s on %s", j.volume, n.name)
		}
	}
	return nil
}
