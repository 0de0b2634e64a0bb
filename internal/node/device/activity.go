package device

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Transfers counts a device's finished reads, or its finished writes.
type Transfers struct {
	Count, Bytes uint64
	// Time is summed over the requests, from entering the kernel's queue to finishing.
	Time time.Duration
}

// Activity is what the kernel has counted for a device since it appeared.
type Activity struct {
	Reads, Writes Transfers
	InFlight      uint64
	// Queued is summed over all requests, so that its rate is the mean queue depth.
	Queued time.Duration
}

// Activity reads the kernel's counters. It does not touch the device.
func (n Number) Activity() (Activity, error) {
	const readsAt, writesAt, inFlightAt, queuedAt = 0, 4, 8, 10
	var figures []uint64
	for word := range strings.FieldsSeq(attribute(n.sysDir(), "stat")) {
		figure, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			break
		}
		figures = append(figures, figure)
	}
	if len(figures) <= queuedAt {
		return Activity{}, fmt.Errorf("device %s has no I/O counters", n)
	}
	milliseconds := func(at int) time.Duration { return time.Duration(figures[at]) * time.Millisecond }
	transfers := func(at int) Transfers {
		return Transfers{Count: figures[at], Bytes: figures[at+2] * sectorBytes, Time: milliseconds(at + 3)}
	}
	return Activity{Reads: transfers(readsAt), Writes: transfers(writesAt), InFlight: figures[inFlightAt], Queued: milliseconds(queuedAt)}, nil
}

// OfThisBoot reports whether an Instance was named since the machine last booted.
func OfThisBoot(instance string) bool {
	return strings.HasPrefix(instance, attribute("/proc/sys/kernel/random", "boot_id")+"/")
}
