package monitor

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/device"
)

// Azure gives a disk's throughput in millions of bytes, and the table of sizes a VM's in MiB.
const megabyte, mebibyte = 1e6, 1 << 20

func perVolume(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, health.VolumeLabels(labels...), nil)
}

var (
	operations   = perVolume("azdisk_volume_operations_total", "Reads and writes that the volume's device has finished.", "direction")
	transferred  = perVolume("azdisk_volume_bytes_total", "Bytes that they moved.", "direction")
	latency      = perVolume("azdisk_volume_operation_seconds_total", "Time that they took, queueing included.", "direction")
	queued       = perVolume("azdisk_volume_queue_seconds_total", "Time summed over all requests. Its rate is the mean queue depth.")
	inFlight     = perVolume("azdisk_volume_operations_in_flight", "Requests that the device has not finished.")
	fullness     = perVolume("azdisk_volume_full_ratio", "Share of the filesystem's bytes or of its inodes that is used, whichever is higher.")
	iopsLimit    = perVolume("azdisk_volume_iops_limit", "Operations a second that the disk is provisioned for, without bursting.")
	bytesLimit   = perVolume("azdisk_volume_throughput_limit_bytes", "Bytes a second that the disk is provisioned for, without bursting.")
	vmIOPSLimit  = prometheus.NewDesc("azdisk_node_iops_limit", "Uncached operations a second that the VM's size allows all its disks.", []string{"node"}, nil)
	vmBytesLimit = prometheus.NewDesc("azdisk_node_throughput_limit_bytes", "Uncached bytes a second that the VM's size allows all its disks.", []string{"node"}, nil)
)

func (w *watch) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{operations, transferred, latency, queued, inFlight, fullness, iopsLimit, bytesLimit, vmIOPSLimit, vmBytesLimit} {
		to <- desc
	}
}

// Collect reads the kernel's counters as they are now. It touches no disk, so a hung one cannot stall it.
func (w *watch) Collect(to chan<- prometheus.Metric) {
	w.mu.Lock()
	volumes, vm := slices.Clone(w.volumes), w.vm
	w.mu.Unlock()
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
		// A volume ID that is not valid UTF-8 must not cost the other volumes their metrics.
		if metric, err := prometheus.NewConstMetric(desc, kind, value, labels...); err == nil {
			to <- metric
		}
	}
	sendLimit := func(desc *prometheus.Desc, value float64, labels []string) {
		if value > 0 {
			send(desc, prometheus.GaugeValue, value, labels)
		}
	}
	sendLimit(vmIOPSLimit, vm.IOPS, []string{w.Node})
	sendLimit(vmBytesLimit, vm.MBps*mebibyte, []string{w.Node})
	for _, v := range volumes {
		activity, err := v.Device.Activity()
		if err != nil || v.Device.Instance() != v.Instance {
			continue // The number is free, or another disk's by now.
		}
		for direction, t := range map[string]device.Transfers{"read": activity.Reads, "write": activity.Writes} {
			labels := health.LabelValues(v.record, w.Node, direction)
			send(operations, prometheus.CounterValue, float64(t.Count), labels)
			send(transferred, prometheus.CounterValue, float64(t.Bytes), labels)
			send(latency, prometheus.CounterValue, t.Time.Seconds(), labels)
		}
		labels := health.LabelValues(v.record, w.Node)
		send(queued, prometheus.CounterValue, activity.Queued.Seconds(), labels)
		send(inFlight, prometheus.GaugeValue, float64(activity.InFlight), labels)
		if v.usage != nil {
			send(fullness, prometheus.GaugeValue, float64(max(v.usage.Percent(), v.usage.InodePercent()))/100, labels)
		}
		sendLimit(iopsLimit, float64(v.record.Limits.IOPS), labels)
		sendLimit(bytesLimit, float64(v.record.Limits.MBps)*megabyte, labels)
	}
}
