package node_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkArrival measures how long a waiting stage takes to end once its disk has appeared.
func BenchmarkArrival(b *testing.B) {
	for _, kind := range []string{block, "ext4"} {
		b.Run(kind, func(b *testing.B) {
			n := newNode(b)
			d, v := n.usedVolume("a", kind, 0)
			var delays []time.Duration
			for b.Loop() {
				d.detach()
				staged := inBackground(v.stage)
				// The pause varies so that the disk arrives at every point between two looks.
				time.Sleep(time.Duration(500+7*len(delays)%50) * time.Millisecond)
				d.attach(0)
				arrived := time.Now()
				must(b, <-staged)
				delays = append(delays, time.Since(arrived))
				must(b, v.unstage())
			}
			slices.Sort(delays)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(delays[len(delays)-1].Seconds()*1000, "max-ms")
		})
	}
}

// cpuTime is what this process has used, in the kernel too.
func cpuTime(b *testing.B) time.Duration {
	var usage unix.Rusage
	must(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measure returns the CPU time of some work, and this process's greatest resident size meanwhile.
func measure(b *testing.B, work func()) (cpu time.Duration, peakMiB float64) {
	debug.FreeOSMemory()
	const resetPeak = "5"
	must(b, os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0))
	before := cpuTime(b)
	work()
	cpu = cpuTime(b) - before
	kib, err := strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(readFile(b, "/proc/self/status"))[1], 64)
	must(b, err)
	return cpu, kib / 1024
}

// addMounts fills the mount table, with paths as long as those of pods' volumes.
func (m *vm) addMounts(count int) {
	for i := range count {
		path := m.path("kubelet/pods", fmt.Sprintf("%036d", i), "volumes/kubernetes.io~projected/kube-api-access-abcde")
		must(m.t, errors.Join(os.MkdirAll(path, 0o755), unix.Mount("tmpfs", path, "tmpfs", 0, "size=1m")))
	}
}

func (n *node) legacyVolumes(count int) (volumes []*volume) {
	for lun := range count {
		d := n.legacyDisk(fmt.Sprint("disk", lun)).attach(lun)
		volumes = append(volumes, n.volume(d, "ext4"))
	}
	return volumes
}

// allAtOnce does as kubelet does when a node starts or is drained.
func allAtOnce(b *testing.B, volumes []*volume, calls ...func(*volume) error) {
	var results []<-chan error
	for _, v := range volumes {
		results = append(results, inBackground(func() (err error) {
			for _, call := range calls {
				err = errors.Join(err, call(v))
			}
			return err
		}))
	}
	for _, result := range results {
		must(b, <-result)
	}
}

// BenchmarkHealthPass measures one check of all the node's volumes.
func BenchmarkHealthPass(b *testing.B) {
	for _, mounts := range []int{0, 10000} {
		for _, count := range []int{8, 64} {
			b.Run(fmt.Sprintf("mounts=%d/volumes=%d", mounts, count), func(b *testing.B) {
				n := newNode(b)
				allAtOnce(b, n.legacyVolumes(count), (*volume).stage, (*volume).publish)
				n.addMounts(mounts)
				pass := n.monitor()
				pass()
				cpu, peak := measure(b, func() {
					for b.Loop() {
						pass()
					}
				})
				if alerts := n.alerts(); alerts != "" {
					b.Fatal("sound volumes are reported as", alerts)
				}
				b.ReportMetric(cpu.Seconds()*1000/float64(b.N), "cpu-ms/op")
				b.ReportMetric(peak, "peak-MiB")
			})
		}
	}
}

// BenchmarkTeardown measures unpublishing and unstaging 32 volumes at once, beside 10,000 other mounts.
func BenchmarkTeardown(b *testing.B) {
	n := newNode(b)
	volumes := n.legacyVolumes(32)
	n.addMounts(10000)
	var total time.Duration
	var highest float64
	for b.Loop() {
		allAtOnce(b, volumes, (*volume).stage, (*volume).publish)
		cpu, peak := measure(b, func() { allAtOnce(b, volumes, (*volume).unpublish, (*volume).unstage) })
		total, highest = total+cpu, max(highest, peak)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "cpu-ms/op")
	b.ReportMetric(highest, "peak-MiB")
}
