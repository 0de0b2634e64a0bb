package driver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/diskmanager/changedblocks"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

// blockLab is a controller behind gRPC, and an in-memory Azure whose disks hold real bytes.
type blockLab struct {
	testing.TB
	cloud   *sim.Cloud
	azure   *azure.Client
	tracker *changedblocks.Tracker
	conn    *grpc.ClientConn
	service *Controller
	// tamper, if set, rewrites the storage service's replies.
	tamper func(header http.Header, body string) string

	mu          sync.Mutex
	log         bytes.Buffer
	signatures  map[string]bool
	mostExports int
}

func inBlockLab(t *testing.T, switches sim.Switches, test func(*blockLab)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newBlockLab(t, sim.Options{Timing: sim.TypicalTiming(), Switches: switches})) })
}

// newBlockLab ends its test by checking that no grant is left open, and that none was logged.
func newBlockLab(tb testing.TB, options sim.Options) *blockLab {
	options.DataDir, options.NoThrottling = tb.TempDir(), true
	l := &blockLab{TB: tb, cloud: sim.New(options), signatures: map[string]bool{}}
	settings, log := simclient.Config(), slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
	authorizer, err := credential.New(settings, credential.Options{Transport: l.cloud})
	l.ok(err)
	l.azure, err = azure.NewClient(azure.Options{Endpoint: settings.ResourceManager(), Authorizer: authorizer, Transport: l, Logger: log})
	l.ok(err)
	changes := inflight.NewSet()
	members := vmset.NewMembership(vmset.MembershipConfig{Client: l.azure})
	disks := diskmanager.New(diskmanager.Config{
		Client: l.azure, Operations: changes, Nodes: members, Home: azure.Group{Subscription: sim.Subscription, Name: sim.Group}, Location: sim.Location,
	})
	l.tracker = changedblocks.New(l.azure, disks, log)
	l.service = NewController(ControllerConfig{DriverName: DefaultName, Disks: disks, Blocks: l.tracker, Logger: log})
	tb.Cleanup(func() {
		l.tracker.Close()
		changes.Close()
		disks.Close()
		l.azure.Close()
		l.wantExports(0)
		l.ok(l.cloud.Close())
		for signature := range l.signatures {
			if strings.Contains(l.logged(), signature) {
				l.Errorf("a grant's signature is in the log:\n%s", l.logged())
			}
		}
	})
	l.conn = l.serve(ServerConfig{Controller: l.service, SnapshotMetadata: true, Logger: log})
	return l
}

func (l *blockLab) serve(config ServerConfig) *grpc.ClientConn {
	listener, server := bufconn.Listen(64<<10), NewServer(config, grpc.WaitForHandlers(true))
	go func() { _ = server.Serve(listener) }()
	// A fixed window makes a reader that stops hold the server up, as it would at scale.
	conn, err := grpc.NewClient("passthrough:///plugin", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	l.ok(err)
	l.Cleanup(func() {
		l.ok(conn.Close())
		server.Stop()
	})
	return conn
}

func (l *blockLab) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(line)
}

func (l *blockLab) logged() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.String()
}

// RoundTrip notes which grants are open at each request.
func (l *blockLab) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.cloud.RoundTrip(req)
	exports := l.cloud.Exports()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mostExports = max(l.mostExports, len(exports))
	for _, export := range exports {
		for _, signature := range export.Signatures {
			l.signatures[signature] = true
		}
	}
	if err != nil || l.tamper == nil || req.URL.Query().Get("comp") != "pagelist" {
		return resp, err
	}
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(strings.NewReader(l.tamper(resp.Header, string(body))))
	return resp, err
}

func (l *blockLab) ok(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *blockLab) refused(err error, code codes.Code, fragment string) {
	l.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), fragment) {
		l.Errorf("got %v, want %v with %q", err, code, fragment)
	}
}

func (l *blockLab) wantExports(want int) {
	l.Helper()
	if open := l.cloud.Exports(); len(open) != want {
		l.Errorf("%d snapshots are open for export, want %d: %v", len(open), want, open)
	}
}

// blockDisk is a simulated disk and the file with its bytes.
type blockDisk struct {
	lab   *blockLab
	id    string
	image *os.File
}

func (l *blockLab) disk(spec sim.DiskSpec) blockDisk {
	l.Helper()
	disk, err := l.cloud.AddDisk(spec)
	l.ok(err)
	return l.open(disk.ID)
}

func (l *blockLab) open(id string) blockDisk {
	l.Helper()
	path, err := l.cloud.Image(id)
	l.ok(err)
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	l.ok(err)
	l.Cleanup(func() { l.ok(image.Close()) })
	return blockDisk{l, id, image}
}

func (d blockDisk) write(offset int64, data []byte) {
	_, err := d.image.WriteAt(data, offset)
	d.lab.ok(err)
}

// stripe fills every other sector, which gives count ranges.
func (d blockDisk) stripe(count int) {
	pattern := bytes.Repeat(append(bytes.Repeat([]byte{1}, 512), make([]byte, 512)...), 1000)
	for done := 0; done < count; done += 1000 {
		d.write(int64(done)*1024, pattern[:min(count-done, 1000)*1024])
	}
}

// snapshot takes the class's parameters as names and values in turn.
func (d blockDisk) snapshot(name string, class ...string) string {
	d.lab.Helper()
	parameters := map[string]string{}
	for i := 0; i < len(class); i += 2 {
		parameters[class[i]] = class[i+1]
	}
	reply, err := d.lab.service.CreateSnapshot(d.lab.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: d.id, Parameters: parameters})
	d.lab.ok(err)
	return reply.GetSnapshot().GetSnapshotId()
}

// blockQuery is either call: a delta if it has a base.
type blockQuery struct {
	base, target string
	from         int64
	limit        int32
}

type blockMessage interface {
	GetBlockMetadataType() csi.BlockMetadataType
	GetVolumeCapacityBytes() int64
	GetBlockMetadata() []*csi.BlockMetadata
}

// blockStream holds each message to the CSI specification's rules.
type blockStream struct {
	lab      *blockLab
	query    blockQuery
	receive  func() (blockMessage, error)
	capacity int64
	end      int64
	ranges   []azure.ByteRange
}

func (l *blockLab) begin(ctx context.Context, q blockQuery) *blockStream {
	l.Helper()
	s, client := &blockStream{lab: l, query: q, end: q.from}, csi.NewSnapshotMetadataClient(l.conn)
	if q.base == "" {
		stream, err := client.GetMetadataAllocated(ctx, &csi.GetMetadataAllocatedRequest{SnapshotId: q.target, StartingOffset: q.from, MaxResults: q.limit})
		l.ok(err)
		s.receive = func() (blockMessage, error) { return stream.Recv() }
		return s
	}
	stream, err := client.GetMetadataDelta(ctx, &csi.GetMetadataDeltaRequest{
		BaseSnapshotId: q.base, TargetSnapshotId: q.target, StartingOffset: q.from, MaxResults: q.limit,
	})
	l.ok(err)
	s.receive = func() (blockMessage, error) { return stream.Recv() }
	return s
}

func (s *blockStream) next() error {
	message, err := s.receive()
	if err != nil {
		return err
	}
	blocks, capacity := message.GetBlockMetadata(), message.GetVolumeCapacityBytes()
	if message.GetBlockMetadataType() != csi.BlockMetadataType_VARIABLE_LENGTH || capacity <= 0 || (s.capacity != 0 && capacity != s.capacity) {
		s.lab.Errorf("a message of type %v has capacity %d, after %d", message.GetBlockMetadataType(), capacity, s.capacity)
	}
	if s.query.limit > 0 && len(blocks) > int(s.query.limit) {
		s.lab.Errorf("a message has %d ranges, with max_results %d", len(blocks), s.query.limit)
	}
	s.capacity = capacity
	for _, block := range blocks {
		r := azure.ByteRange{Start: block.GetByteOffset(), End: block.GetByteOffset() + block.GetSizeBytes()}
		if r.Start < s.end || r.End <= r.Start || r.End > capacity {
			s.lab.Errorf("range %v comes after byte %d, in a volume of %d", r, s.end, capacity)
		}
		s.ranges, s.end = append(s.ranges, r), r.End
	}
	return nil
}

// finish reads to the end of the stream.
func (s *blockStream) finish() error {
	for {
		if err := s.next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (l *blockLab) list(q blockQuery) *blockStream {
	l.Helper()
	s := l.begin(l.Context(), q)
	l.ok(s.finish())
	return s
}

func (l *blockLab) failure(q blockQuery) error { return l.begin(l.Context(), q).finish() }
