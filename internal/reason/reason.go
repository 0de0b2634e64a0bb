// Package reason gives every wait, refusal and failure a stable name. That name ends the error's text, and names
// its event, its metric label and its row in the manual. Programs read the reason, and never the English.
//
// To add one, define it in this package and give it a row in docs/reference/reasons.md.
package reason

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Reason is one word in CamelCase. Once released, it is never renamed.
type Reason string

// Manual is the page that explains every reason.
const Manual = "docs/reference/reasons.md"

var kinds = map[Reason]fault.Kind{}

// define makes the reason of an error. The kind decides its gRPC code, and so whether its caller retries.
func define(name string, kind fault.Kind) Reason {
	if _, taken := kinds[Reason(name)]; taken {
		panic("reason " + name + " is defined twice")
	}
	kinds[Reason(name)] = kind
	return Reason(name)
}

// notice makes a reason that only events and findings have.
func notice(name string) Reason { return define(name, fault.Unknown) }

// All returns every reason, in order.
func All() []Reason { return slices.Sorted(maps.Keys(kinds)) }

// Kind is that of the errors that Errorf makes.
func (r Reason) Kind() fault.Kind { return kinds[r] }

// Transient reports whether an error with this reason can end with nobody's help.
func (r Reason) Transient() bool {
	return r.Kind() == fault.Unavailable || r.Kind() == fault.Busy || r.Kind() == fault.Unknown
}

// Errorf is fmt.Errorf for an error with this reason, and its kind. Both override those of any error wrapped with %w.
func (r Reason) Errorf(format string, args ...any) error {
	return r.Mark(r.Kind().Errorf(format, args...))
}

// Mark gives an error this reason, and leaves its kind and its text as they are.
func (r Reason) Mark(err error) error { return &marked{err, r} }

type marked struct {
	error
	reason Reason
}

func (m *marked) Reason() Reason { return m.reason }
func (m *marked) Unwrap() error  { return m.error }

// Reasoned is an error that knows its Reason.
type Reasoned interface {
	error
	Reason() Reason
}

// Of returns the outermost reason in err's chain or, if there is none, the general one for its kind.
func Of(err error) Reason {
	if reasoned, ok := errors.AsType[Reasoned](err); ok {
		return reasoned.Reason()
	}
	if fault.KindOf(err) == fault.Unknown && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)) {
		return StillRunning
	}
	return general[fault.KindOf(err)]
}

// Text is an error as it leaves the driver: its words, and then its reason.
func Text(err error) string { return err.Error() + Of(err).Pointer() }

// Pointer is what ends the text of an error with this reason.
func (r Reason) Pointer() string { return fmt.Sprintf(" (see %s in %s)", r, Manual) }

// The page is left open, since an event can be from an earlier release.
var inText = regexp.MustCompile(`\(see (\w+) in docs/[\w/-]+\.md\)`)

// In finds the reason in a message that quotes Text, as the sidecars' and the kubelet's do. It is empty if there is none.
func In(message string) Reason {
	// A user's text may look like a reason, but cannot come after ours.
	if found := inText.FindAllStringSubmatch(message, -1); len(found) > 0 {
		return Reason(found[len(found)-1][1])
	}
	return ""
}
