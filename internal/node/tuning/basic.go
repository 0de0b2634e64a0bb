package tuning

import (
	"math"
	"strconv"
	"strings"
)

const (
	scheduler  = "queue/scheduler"
	queueDepth = "device/queue_depth"
)

// Limits is how fast a disk or a VM may go. Zero means unknown.
type Limits struct {
	IOPS float64
	MBps float64
}

// within lowers l to the known figures of other.
func (l Limits) within(other Limits) Limits {
	if other.IOPS > 0 {
		l.IOPS = min(l.IOPS, other.IOPS)
	}
	if other.MBps > 0 {
		l.MBps = min(l.MBps, other.MBps)
	}
	return l
}

// tier holds the limits, with credit-based bursting, of disks up to a size.
type tier struct {
	maxGiB               int64
	premium, standardSSD Limits
	// Typical latencies in seconds.
	random, sequential float64
}

var tiers = [...]tier{
	{512, Limits{3500, 170}, Limits{600, 150}, 0.0022, 0.0033},
	{1024, Limits{5000, 200}, Limits{1000, 250}, 0.0022, 0.0033},
	{4096, Limits{7500, 250}, Limits{500, 100}, 0.0022, 0.0033},
	{8192, Limits{16000, 500}, Limits{2000, 400}, 0.0028, 0.0041},
	{16384, Limits{18000, 750}, Limits{4000, 600}, 0.0034, 0.0046},
	{math.MaxInt64, Limits{20000, 900}, Limits{6000, 750}, 0.0040, 0.0052},
}

func tierOf(diskBytes int64) tier {
	for _, t := range tiers {
		if diskBytes>>30 <= t.maxGiB {
			return t
		}
	}
	return tiers[len(tiers)-1]
}

// basicSettings sizes requests so that three quarters of the IOPS use all the
// bandwidth, and the queue so that it holds what is in flight at full speed.
// The formula and the tiers' latencies follow upstream's, so that perfProfile basic means the same under both drivers.
// Disks other than Premium and Standard SSD are left as they are.
func (p Profile) basicSettings(diskBytes int64, vm Limits) map[string]string {
	t := tierOf(diskBytes)
	var limits Limits
	switch sku := strings.ToLower(p.SKU); {
	case strings.HasPrefix(sku, "premium"):
		limits = t.premium
	case strings.HasPrefix(sku, "standardssd"):
		limits = t.standardSSD
	default:
		return nil
	}
	if p.Provisioned.IOPS > 0 {
		limits.IOPS = p.Provisioned.IOPS
	}
	if p.Provisioned.MBps > 0 {
		limits.MBps = p.Provisioned.MBps
	}
	limits = limits.within(vm)

	// The kernel refuses requests below a page, and queues of fewer than four.
	const smallestRequestKB, largestRequestKB, shortestQueue = 4, 512, 4
	kBps := limits.MBps * 1000
	requestKB := min(max(math.Ceil(kBps/(0.75*limits.IOPS)), smallestRequestKB), largestRequestKB)
	random := math.Ceil(limits.IOPS * t.random)
	mixed := math.Ceil(random/4 + kBps*t.sequential/requestKB)
	depth := strconv.Itoa(int(max(random, mixed, shortestQueue)))
	return map[string]string{
		scheduler:              "mq-deadline",
		"queue/read_ahead_kb":  "8",
		"queue/max_sectors_kb": strconv.Itoa(int(requestKB)),
		"queue/nr_requests":    depth,
		queueDepth:             depth,
	}
}
