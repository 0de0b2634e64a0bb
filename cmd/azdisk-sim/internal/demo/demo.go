// Package demo moves a disk between two nodes of a simulated Azure, and tells what happens.
package demo

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	fileName = "data.bin"
	fileSize = 8 << 20
)

var capability = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4"}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// Run plays the demo. It cleans up whatever happens, also when ctx ends early.
func Run(ctx context.Context, out io.Writer, timing sim.Timing) error {
	d := &demo{out: out}
	noDevices := whyNoDevices()
	err := d.start(ctx, timing, noDevices == "")
	if err == nil {
		fmt.Fprintf(out, "A simulated Azure is at %s, with two nodes:\n  %s in a Uniform scale set, and %s in an availability set.\n\n",
			d.azureURL, d.nodes[0].ComputerName, d.nodes[1].ComputerName)
		err = d.play(ctx)
	}
	if cleanupErr := d.close(); cleanupErr != nil {
		return errors.Join(err, fmt.Errorf("clean up: %w", cleanupErr))
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted; everything was cleaned up")
	case err != nil:
		return err
	case noDevices != "":
		fmt.Fprintf(out, "\nThe disk moved, and nothing is left behind. Times are simulated.\nFormatting, mounting and the data check were left out: %s.\n", noDevices)
	default:
		fmt.Fprintln(out, "\nThe data survived the move, and nothing is left behind. Times are simulated.")
	}
	return nil
}

type demo struct {
	stage
	out       io.Writer
	volume    *csi.Volume
	published map[string]string
	checksum  [sha256.Size]byte
}

// step is one line of the demo. do returns what to show of its result.
type step struct {
	title string
	do    func(context.Context) (string, error)
}

func (d *demo) play(ctx context.Context) error {
	steps := []step{{"Create a 1 GiB disk", d.create}}
	for i, n := range d.nodes {
		on := func(title string, do func(context.Context, node) (string, error)) step {
			return step{title, func(ctx context.Context) (string, error) { return do(ctx, n) }}
		}
		steps = append(steps, on("Attach to "+n.ComputerName, d.attach))
		switch {
		case n.plugin == nil:
		case i == 0:
			steps = append(steps, on("  Format and mount", d.mount), on("  Write 8 MiB", d.write), on("  Unmount", d.unmount))
		default:
			steps = append(steps, on("  Mount", d.mount), on("  Read it back", d.verify), on("  Unmount", d.unmount))
		}
		steps = append(steps, on("Detach from "+n.ComputerName, d.detach))
	}
	steps = append(steps, step{"Delete the disk", d.delete})

	const title, rest = "%-24s", "%-23s%6s  %s"
	fmt.Fprintf(d.out, title+rest+"\n", "STEP", "RESULT", "TIME", "AZURE CALLS")
	for _, s := range steps {
		fmt.Fprintf(d.out, title, s.title)
		d.cloud.ResetHistory()
		began := time.Now()
		result, err := s.do(ctx)
		if err != nil {
			fmt.Fprintln(d.out, "stopped")
			return fmt.Errorf("%s: %w", strings.ToLower(strings.TrimSpace(s.title)), err)
		}
		line := fmt.Sprintf(rest, result, fmt.Sprintf("%.1f s", time.Since(began).Seconds()), d.azureCalls())
		fmt.Fprintln(d.out, strings.TrimRight(line, " "))
	}
	return nil
}

// azureCalls sums up the calls to Resource Manager since the last step.
func (d *demo) azureCalls() string {
	counts := map[string]int{}
	for _, call := range d.cloud.Calls() {
		switch {
		case !call.Kind.ResourceManager():
		case call.Kind == sim.PollVM || call.Kind == sim.PollDisk:
			counts["poll"]++
		case call.Method == http.MethodGet:
			counts["read"]++
		default:
			counts["write"]++
		}
	}
	var parts []string
	for _, kind := range []string{"read", "write", "poll"} {
		if n := counts[kind]; n == 1 {
			parts = append(parts, "1 "+kind)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %ss", n, kind))
		}
	}
	return strings.Join(parts, ", ")
}

func (d *demo) create(ctx context.Context) (string, error) {
	reply, err := d.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: "demo", CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 30}, VolumeCapabilities: []*csi.VolumeCapability{capability},
	})
	if err != nil {
		return "", err
	}
	d.volume = reply.GetVolume()
	disk, exists := d.cloud.Disk(d.volume.GetVolumeId())
	if !exists {
		return "", errors.New("the driver reports a disk that Azure does not have")
	}
	return disk.SKU, nil
}

func (d *demo) attach(ctx context.Context, n node) (string, error) {
	reply, err := d.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: d.volume.GetVolumeId(), NodeId: n.ComputerName, VolumeCapability: capability, VolumeContext: d.volume.GetVolumeContext(),
	})
	if err != nil {
		return "", err
	}
	d.published = reply.GetPublishContext()
	vm, _ := d.cloud.Node(n.ID)
	if lun, attached := vm.LUN(d.volume.GetVolumeId()); !attached || strconv.Itoa(lun) != d.published["LUN"] {
		return "", fmt.Errorf("the driver reports LUN %s, but the VM has %v", d.published["LUN"], vm.Guest)
	}
	return "LUN " + d.published["LUN"], nil
}

func (d *demo) mount(ctx context.Context, n node) (string, error) {
	id, attributes := d.volume.GetVolumeId(), d.volume.GetVolumeContext()
	if _, err := n.plugin.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: id, PublishContext: d.published, StagingTargetPath: n.staging, VolumeCapability: capability, VolumeContext: attributes,
	}); err != nil {
		return "", err
	}
	if _, err := n.plugin.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: id, PublishContext: d.published, StagingTargetPath: n.staging, TargetPath: n.target, VolumeCapability: capability, VolumeContext: attributes,
	}); err != nil {
		return "", err
	}
	stats, err := n.plugin.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: n.target})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("ext4, %d MiB free", stats.GetUsage()[0].GetAvailable()>>20), nil
}

func (d *demo) write(_ context.Context, n node) (string, error) {
	data := make([]byte, fileSize)
	_, _ = rand.Read(data) // It never fails.
	d.checksum = sha256.Sum256(data)
	return fmt.Sprintf("SHA-256 %x", d.checksum[:4]), os.WriteFile(filepath.Join(n.target, fileName), data, 0o600)
}

func (d *demo) verify(_ context.Context, n node) (string, error) {
	data, err := os.ReadFile(filepath.Join(n.target, fileName))
	if err != nil {
		return "", err
	}
	checksum := sha256.Sum256(data)
	if checksum != d.checksum {
		return "", fmt.Errorf("the data changed: SHA-256 %x, was %x", checksum, d.checksum)
	}
	return fmt.Sprintf("SHA-256 %x, same", checksum[:4]), nil
}

func (d *demo) unmount(ctx context.Context, n node) (string, error) {
	id := d.volume.GetVolumeId()
	if _, err := n.plugin.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: n.target}); err != nil {
		return "", err
	}
	_, err := n.plugin.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: n.staging})
	return "flushed", err
}

func (d *demo) detach(ctx context.Context, n node) (string, error) {
	if _, err := d.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: d.volume.GetVolumeId(), NodeId: n.ComputerName}); err != nil {
		return "", err
	}
	if vm, _ := d.cloud.Node(n.ID); len(vm.Guest) > 0 {
		return "", fmt.Errorf("the driver reports a detach, but the VM has %v", vm.Guest)
	}
	return "LUN " + d.published["LUN"] + " is free", nil
}

func (d *demo) delete(ctx context.Context) (string, error) {
	if _, err := d.controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: d.volume.GetVolumeId()}); err != nil {
		return "", err
	}
	if left := d.cloud.Disks(); len(left) > 0 {
		return "", fmt.Errorf("the driver reports a deletion, but Azure has %s", left[0].ID)
	}
	return "no disks remain", nil
}
