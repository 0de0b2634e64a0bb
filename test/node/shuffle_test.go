package node_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

var (
	firstSeed = flag.Uint64("seed", 1, "first seed of the reshuffling test")
	seedCount = flag.Uint64("seeds", 4, "how many seeds the reshuffling test runs")
)

// pluginVariable makes the test binary serve as a node plugin, which can then be killed.
const pluginVariable = "AZDISK_TEST_PLUGIN"

func servePlugin() {
	var config plugin.NodeOptions
	if err := json.Unmarshal([]byte(os.Getenv(pluginVariable)), &config); err != nil {
		log.Fatal(err)
	}
	running, err := plugin.NewNode(config)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.FileListener(os.NewFile(3, "socket"))
	if err != nil {
		log.Fatal(err)
	}
	syscall.CloseOnExec(3)
	log.Fatal(driver.NewServer(driver.ServerConfig{Node: running.Service}).Serve(listener))
}

// startPlugin returns once the plugin answers. kill ends it with its tools, as the end of a container does.
func (m *vm) startPlugin() (client csi.NodeClient, kill func()) {
	t, c := m.t, m.nodeConfig()
	config, err := json.Marshal(map[string]any{
		"NodeID": c.NodeID, "SysRoot": c.SysRoot, "DevRoot": c.DevRoot, "StateDir": c.StateDir, "MaxConcurrentFormat": 2,
		"MetadataEndpoint": c.MetadataEndpoint, "MetadataWait": 8 * time.Second, "DeviceWait": 100 * time.Millisecond,
	})
	must(t, err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	socket, err := listener.File()
	must(t, err)
	defer socket.Close()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = append(os.Environ(), pluginVariable+"="+string(config)), []*os.File{socket}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	kill = sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		_ = conn.Close()
	})
	t.Cleanup(kill)
	client = csi.NewNodeClient(conn)
	must(t, errorOf(client.NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})))
	return client, kill
}

// A player is a volume, its real disk, and the last line that its pod wrote.
type player struct {
	*volume
	disk *disk
	line string
}

// honest reports whether the volume's publish context still leads to its disk.
func (p *player) honest() bool {
	return p.disk.loop != nil && p.attachment["LUN"] == fmt.Sprint(p.disk.lun)
}

func (p *player) bringUp(ctx context.Context, client csi.NodeClient) error {
	if _, err := client.NodeStageVolume(ctx, p.stageRequest()); err != nil {
		return err
	}
	return errorOf(client.NodePublishVolume(ctx, p.publishRequest(false)))
}

func (p *player) bringDown(ctx context.Context, client csi.NodeClient) error {
	if _, err := client.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: p.id, TargetPath: p.target}); err != nil {
		return err
	}
	return errorOf(client.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: p.id, StagingTargetPath: p.staging}))
}

type game struct {
	*vm
	random  *rand.Rand
	players []*player
	// reliable games have truthful metadata, and so can have the volumes that
	// only metadata tells apart: clones, raw ones, and those with only a LUN.
	reliable bool
	// lagging means that metadata shows the disks as they were a round ago.
	lagging                bool
	mounts, refusals, cuts int
}

// Disks change places behind Kubernetes' back, the plugin dies at random
// moments, and metadata fails or lags. No pod may ever read anything but its
// own last write, a disk that no pod had must not change, and a volume whose
// attachment is in order must come up. Rerun one game with -seed N -seeds 1.
func TestReshuffledDisksAndKillsNeverMixUpOrLoseData(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g := &game{vm: newVM(t), random: rand.New(rand.NewPCG(seed, 0)), reliable: seed%2 == 0}
			const rounds = 6
			for round := range rounds {
				g.reshuffle(round, round == rounds-1)
				g.play(round)
			}
			t.Logf("%d mounts, %d refusals, %d calls cut off by a kill", g.mounts, g.refusals, g.cuts)
			if g.refusals == 0 {
				t.Error("no volume ever had a stale LUN")
			}
		})
	}
}

// reshuffle puts the disks at new LUNs. Only some volumes are told, except in the last round.
func (g *game) reshuffle(round int, last bool) {
	var before map[int]string
	g.metadata.change(func() { before = maps.Clone(g.metadata.disks) })
	for _, p := range g.players {
		p.disk.detach()
	}
	weather := "truthful"
	if !g.reliable && round > 0 && !last {
		weather = []string{"truthful", "failing", "lagging"}[g.random.IntN(3)]
	}
	old := len(g.players)
	for weather == "truthful" && !last && len(g.players) < max(old+1, 3) {
		g.addPlayer()
	}
	for i, lun := range g.random.Perm(len(g.players)) {
		p := g.players[i]
		p.disk.attach(lun)
		if told := g.random.IntN(2) == 0; !told && !last && i < old {
			p.old()
		} else {
			if p.volume = p.disk.volume(p.fsType); g.reliable && g.random.IntN(3) == 0 && p.disk.origin == "empty" {
				p.onlyLUN()
			}
		}
	}
	g.metadata.answerWith(map[bool]int{true: http.StatusInternalServerError, false: http.StatusOK}[weather == "failing"])
	if g.lagging = weather == "lagging"; g.lagging {
		g.metadata.change(func() { g.metadata.disks = before })
	}
	g.t.Logf("round %d: %d disks, metadata %s", round, len(g.players), weather)
}

func (g *game) addPlayer() {
	name, kinds := fmt.Sprint("disk", len(g.players)), filesystems
	if g.reliable {
		kinds = allKinds
	}
	if g.reliable && len(g.players) >= 3 && g.random.IntN(2) == 0 {
		source := g.players[g.random.IntN(3)]
		g.players = append(g.players, &player{volume: &volume{fsType: source.fsType}, disk: source.disk.clone(name), line: source.line})
		return
	}
	g.players = append(g.players, &player{volume: &volume{fsType: kinds[g.random.IntN(len(kinds))]}, disk: g.newDisk(name, largeDisk)})
}

func (g *game) play(round int) {
	checksums := map[*player]string{}
	for _, p := range g.players {
		if !p.honest() {
			checksums[p] = p.disk.checksum()
		}
	}
	for range 3 {
		g.killDuring((*player).bringUp)
		g.wantNoStaleMounts()
	}
	results := g.settle((*player).bringUp, func(p *player) bool { return p.honest() && !g.lagging })
	g.wantNoStaleMounts()
	for i, p := range g.players {
		if results[i] != nil {
			g.refusals++
			continue
		}
		g.mounts++
		if p.line != "" {
			p.wantData(p.line)
		}
		p.line = fmt.Sprintf("%s in round %d: %x", path.Base(p.id), round, g.random.Uint64())
		p.write(p.line)
	}
	g.killDuring((*player).bringDown)
	g.settle((*player).bringDown, func(*player) bool { return true })
	for _, p := range g.players {
		p.wantUnmounted()
		if before, ok := checksums[p]; ok && p.disk.checksum() != before {
			g.t.Fatalf("%s changed, and no pod had it", p.id)
		}
	}
}

func (g *game) wantNoStaleMounts() {
	for _, p := range g.players {
		if !p.honest() {
			p.wantUnmounted()
		}
	}
}

type step = func(*player, context.Context, csi.NodeClient) error

func (g *game) all(do func(*player) error) []error {
	results := make([]error, len(g.players))
	var calls sync.WaitGroup
	for i, p := range g.players {
		calls.Go(func() { results[i] = do(p) })
	}
	calls.Wait()
	return results
}

func (g *game) killDuring(do step) {
	client, kill := g.startPlugin()
	defer kill()
	// From 1 ms to half a second, and as often short as long.
	defer time.AfterFunc(time.Duration(1000+g.random.IntN(1000))*time.Microsecond<<g.random.IntN(9), kill).Stop()
	for _, err := range g.all(func(p *player) error { return do(p, g.t.Context(), client) }) {
		if err != nil && reason.In(err.Error()) == "" {
			g.cuts++
		}
	}
}

// settle retries as kubelet does, until each call has succeeded or, if it may fail, has been refused.
func (g *game) settle(do step, mustSucceed func(*player) bool) []error {
	client, kill := g.startPlugin()
	defer kill()
	ctx, cancel := context.WithTimeout(g.t.Context(), 2*time.Minute)
	defer cancel()
	results := g.all(func(p *player) error {
		for ; ; time.Sleep(50 * time.Millisecond) {
			err := do(p, ctx, client)
			if err == nil || ctx.Err() != nil || !mustSucceed(p) && slices.Contains(reason.NodeRefusals, reason.In(err.Error())) {
				return err
			}
			if status.Code(err) != codes.Aborted {
				g.t.Log(err)
			}
		}
	})
	if i := slices.IndexFunc(results, func(err error) bool { return err != nil }); ctx.Err() != nil && i >= 0 {
		g.t.Fatalf("the calls did not settle: %v", results)
	}
	return results
}
