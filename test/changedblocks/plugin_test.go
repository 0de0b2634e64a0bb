// Package changedblocks_test runs changed-block tracking in the built plugin, over real connections.
package changedblocks_test

import (
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

func TestMain(m *testing.M) { pluginproc.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// snapshotWithOneSector takes a snapshot whose only data is at offset 4096.
func snapshotWithOneSector(t *testing.T, l *pluginproc.Lab, controller *pluginproc.Plugin) string {
	disk := must(l.AddDisk(sim.DiskSpec{Name: "data"})).ID
	image := must(os.OpenFile(must(l.Image(disk)), os.O_WRONLY, 0))
	defer image.Close()
	must(image.WriteAt([]byte("data"), 4096))
	return must(controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: "backup", SourceVolumeId: disk})).GetSnapshot().GetSnapshotId()
}

func allocated(t *testing.T, p *pluginproc.Plugin, snapshot string) csi.SnapshotMetadata_GetMetadataAllocatedClient {
	return must(csi.NewSnapshotMetadataClient(p.Conn).GetMetadataAllocated(t.Context(), &csi.GetMetadataAllocatedRequest{SnapshotId: snapshot}))
}

func TestFlagsChooseWhatIsServed(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, true)
	plain := l.StartController()
	snapshot := snapshotWithOneSector(t, l, plain)
	if _, err := allocated(t, plain, snapshot).Recv(); status.Code(err) != codes.Unimplemented {
		t.Errorf("with no flag: %v", err)
	}
	for flag, controllerCode := range map[string]codes.Code{"--enable-snapshot-metadata": codes.OK, "--snapshot-metadata-only": codes.Unimplemented} {
		p := l.StartController(flag)
		if offered := must(p.GetPluginCapabilities(t.Context(), &csi.GetPluginCapabilitiesRequest{})).String(); !strings.Contains(offered, "SNAPSHOT_METADATA_SERVICE") {
			t.Errorf("%s advertises %s", flag, offered)
		}
		stream := allocated(t, p, snapshot)
		blocks := must(stream.Recv()).GetBlockMetadata()
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) || len(blocks) != 1 || blocks[0].GetByteOffset() != 4096 || blocks[0].GetSizeBytes() != 512 {
			t.Errorf("%s lists %v, then %v", flag, blocks, err)
		}
		if _, err := p.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: "absent"}); status.Code(err) != controllerCode {
			t.Errorf("%s answers a controller call with %v", flag, err)
		}
	}
}

func TestTerminationRevokesAccessAndNoLogHoldsItsSignature(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, true)
	p := l.Start(append(l.Config.Env, "AZURE_SDK_GO_LOGGING=all"), "--enable-snapshot-metadata", "--v=9")
	snapshot := snapshotWithOneSector(t, l, p)
	// The first attempt fails with an error that would quote the URL, and the second hangs.
	ranges := []sim.CallKind{sim.PageRanges}
	l.Inject(sim.Fault{Kinds: ranges, Count: 1, Effect: sim.Drop{}})
	held := l.Inject(sim.Fault{Kinds: ranges, Skip: 1, Effect: sim.Delay{Request: time.Hour}})
	stream := allocated(t, p, snapshot)
	l.Eventually("the second attempt", func() bool { return held.Hits() > 0 })
	signature := l.Exports()[0].Signatures[0]

	if code := p.Signal(syscall.SIGTERM); code != 0 || len(l.Exports()) != 0 {
		t.Errorf("the plugin exited with %d, leaving %v", code, l.Exports())
	}
	if _, err := stream.Recv(); status.Code(err) != codes.Unavailable || strings.Contains(err.Error(), signature) {
		t.Errorf("the stream ended with %v", err)
	}
	if log := p.Log(); strings.Contains(log, signature) || !strings.Contains(log, "/blobs/") {
		t.Error("the log holds the signature, or lacks the SDK's lines")
	}
}
