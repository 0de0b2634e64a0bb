package staging

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Reasons for refusing a call, besides those of package identity. Each has a row in docs/explanation/data-safety.md.
const (
	reasonNoEvidence       = "NoEvidence"
	reasonAmbiguousDevice  = "AmbiguousDevice"
	reasonDeviceMissing    = "DeviceMissing"
	reasonDeviceUnreadable = "DeviceUnreadable"
	reasonDeviceInUse      = "DeviceInUse"
	reasonNotBlank         = "NotBlank"
	reasonNotNew           = "NotNew"
	reasonUnexpectedSize   = "UnexpectedSize"
	reasonWrongFilesystem  = "WrongFilesystemType"
	reasonDamaged          = "FilesystemDamaged"
	reasonCheckKilled      = "CheckKilled"
	reasonNotStaged        = "NotStaged"
	reasonBrokenMount      = "BrokenMount"
	reasonStillPublished   = "StillPublished"
	reasonStillAlive       = "FilesystemStillAlive"
	reasonUnreadableRecord = "UnreadableRecord"
)

// Reasons for a warning.
const (
	reasonSlowJob         = "SlowJob"
	reasonRepaired        = "FilesystemRepaired"
	reasonFormatRedone    = "FormatRedone"
	reasonApproved        = "ApprovalUsed"
	reasonRemounted       = "Remounted"
	reasonJournalSkipped  = "JournalNotReplayed"
	reasonNewUUID         = "NewFilesystemUUID"
	reasonFlushFailed     = "FlushFailed"
	reasonLeftAlive       = "FilesystemLeftAlive"
	reasonTuningFailed    = "TuningFailed"
	reasonRemountReadOnly = "FilesystemReadOnly"
)

// passingRefusals may end with nobody's help. The others wait for an operator.
var passingRefusals = map[string]bool{
	identity.ReasonTooSmall: true, identity.ReasonMetadata: true, identity.ReasonAnotherVM: true,
	identity.ReasonForeignFilesystem: true, identity.ReasonFilesystemChanged: true, identity.ReasonKnownAsAnother: true,
	reasonNoEvidence: true, reasonAmbiguousDevice: true, reasonDeviceMissing: true, reasonDeviceUnreadable: true,
	reasonDeviceInUse: true, reasonUnexpectedSize: true, reasonCheckKilled: true, reasonStillAlive: true,
	reasonNotBlank: false, reasonNotNew: false, reasonWrongFilesystem: false, reasonDamaged: false,
	reasonNotStaged: false, reasonBrokenMount: false, reasonStillPublished: false, reasonUnreadableRecord: false,
}

// refusal is a call that was turned down to keep data safe.
type refusal struct{ reason, message string }

func refuse(reason, format string, args ...any) error {
	return &refusal{reason: reason, message: fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }

func (r *refusal) Reason() reason.Reason { return reason.Reason(r.reason) }

func (r *refusal) Kind() fault.Kind {
	if passingRefusals[r.reason] {
		return fault.Unavailable
	}
	return fault.Precondition
}

type metrics struct {
	refusals, warnings *prometheus.CounterVec
	unverified         prometheus.Counter
	jobs               *prometheus.HistogramVec
}

func newMetrics(registerer prometheus.Registerer) (*metrics, error) {
	m := &metrics{
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_node_refusals_total", Help: "Calls that were refused to keep data safe.",
		}, []string{"reason"}),
		warnings: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_node_warnings_total", Help: "Happenings that an operator should know of, although the call went on.",
		}, []string{"reason"}),
		unverified: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "azdisk_node_unverified_stages_total", Help: "Volumes staged with nothing but the LUN to identify their disk.",
		}),
		jobs: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "azdisk_node_job_duration_seconds", Help: "Time taken to format, check or grow a filesystem.",
			Buckets: prometheus.ExponentialBuckets(0.25, 4, 8),
		}, []string{"job"}),
	}
	// A series that starts at zero lets an alert see the first refusal.
	for reason := range passingRefusals {
		m.refusals.WithLabelValues(reason)
	}
	if registerer == nil {
		return m, nil
	}
	return m, errors.Join(registerer.Register(m.refusals), registerer.Register(m.warnings), registerer.Register(m.unverified), registerer.Register(m.jobs))
}
