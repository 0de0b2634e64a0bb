package azure

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Error is a request that Azure refused, failed or did not answer.
type Error struct {
	Cause Cause
	// Call is the kind of request.
	Call string
	// Status is the HTTP status. It is 0 with no reply, and for a failed operation.
	Status int
	// Accepted is true if Azure began the work, so that part of it may have been done.
	Accepted  bool
	Code      string
	InnerCode string
	Target    string
	Message   string
	RequestID string
	// RetryAfter is how long Azure asked us to stay away.
	RetryAfter time.Duration
	// Note is what a caller knows beyond the reply. It ends the error's text.
	Note string

	identity string
	resource ID
	wrapped  error
}

// lackingRight finds the principal, the action and the scope in both of Azure's wordings of a denial.
var lackingRight = regexp.MustCompile(`object id '([^']+)'.* does not have \w+ to perform action\S* '([^']+)' (?:over scope|on the linked scope\S*) '([^']+)'`)

func (e *Error) Error() string {
	var text strings.Builder
	message, lacking := e.Message, lackingRight.FindStringSubmatch(e.Message)
	denied := e.Cause == CauseDenied || e.Cause == CauseLinkedDenied
	switch {
	case e.Cause == CauseNoReply:
		fmt.Fprintf(&text, "no answer from Azure to %s", e.Call)
	case e.Cause == CauseThrottled:
		fmt.Fprintf(&text, "Azure is throttling %s for %v", e.Call, e.RetryAfter.Round(time.Second))
	case denied && lacking != nil:
		fmt.Fprintf(&text, "Azure denied %s to %s (object %s); grant it %s on %s", e.Call, e.identity, lacking[1], lacking[2], lacking[3])
		message = "" // It says no more than that, at three times the length.
	case denied:
		fmt.Fprintf(&text, "Azure denied %s on %s to %s; grant it the action that Azure names", e.Call, e.resource, e.identity)
	case e.Cause == CauseDenyAssignment:
		fmt.Fprintf(&text, "a deny assignment forbids %s on %s, and no role overrides it; have its owner lift it "+
			"(on AKS, set the node resource group's restriction level to Unrestricted, which AKS Automatic does not allow)", e.Call, e.resource)
	case e.Cause == CauseUnauthenticated:
		fmt.Fprintf(&text, "Azure did not accept the token of %s", e.identity)
	case e.Accepted:
		fmt.Fprintf(&text, "Azure failed %s", e.Call)
	default:
		fmt.Fprintf(&text, "Azure refused %s", e.Call)
	}
	for _, part := range []string{e.Code, message} {
		if part != "" {
			text.WriteString(": " + part)
		}
	}
	var details []string
	if e.Status != 0 {
		details = append(details, "HTTP "+strconv.Itoa(e.Status))
	}
	if e.RequestID != "" {
		details = append(details, "request "+e.RequestID)
	}
	if len(details) > 0 {
		text.WriteString(" (" + strings.Join(details, ", ") + ")")
	}
	if e.Note != "" {
		text.WriteString("; " + e.Note)
	}
	return text.String()
}

func (e *Error) Unwrap() error { return e.wrapped }

// Kind classifies the error for callers that need no finer distinction.
func (e *Error) Kind() fault.Kind {
	switch e.Cause {
	case CauseNotFound:
		return fault.NotFound
	case CauseDenied, CauseLinkedDenied, CauseDenyAssignment:
		return fault.Denied
	case CauseUnauthenticated:
		return fault.Unauthenticated
	case CauseTooManyDisks, CauseQuota:
		return fault.Exhausted
	case CauseHeldElsewhere, CauseDiskAttached, CauseNeedsDetach, CauseLocked, CausePolicy, CauseVMGoing, CauseUnsupported:
		return fault.Precondition
	case CauseOther:
		if e.Status == http.StatusBadRequest {
			return fault.Invalid
		}
		if !e.Accepted {
			return fault.Precondition
		}
	}
	return fault.Unavailable
}

// Reason is the stable name of the failure.
func (e *Error) Reason() reason.Reason {
	// A poll that was denied leaves the outcome unknown, but it is the right that needs mending.
	if fault.Is(e.wrapped, fault.Denied) || fault.Is(e.wrapped, fault.Unauthenticated) {
		return reason.Of(e.wrapped)
	}
	if why, ok := reasonOfCause[e.Cause]; ok {
		return why
	}
	switch {
	case e.Accepted:
		return reason.AzureFailed
	case e.Cause == CauseServer:
		return reason.AzureUnreachable
	case e.Kind() == fault.Invalid:
		return reason.InvalidRequest
	case e.Kind() == fault.Unavailable:
		return reason.TryAgain
	}
	return reason.AzureRefused
}

// Transient reports whether the same request could succeed later, with nobody's help.
func (e *Error) Transient() bool {
	switch e.Cause {
	case CauseThrottled, CauseNoReply, CausePreempted, CauseConcurrent, CauseStaleETag, CauseVMGoing:
		return true
	}
	return e.Cause == CauseServer && !e.Accepted
}

// Names reports whether Azure's error points at a resource with this name. It
// is a hint at which disk of a batch is at fault, never proof of a state.
func (e *Error) Names(name string) bool {
	words := strings.FieldsFunc(e.Target+" "+e.Message, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	})
	for _, word := range words {
		if strings.EqualFold(strings.TrimRight(word, "."), name) {
			return true
		}
	}
	return false
}

// CauseOf returns the cause of the *Error in err's chain, or CauseNone.
func CauseOf(err error) Cause {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Cause
	}
	return CauseNone
}

// InDoubt reports whether a write that gave err may yet take effect, or may have.
func InDoubt(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && (failure.Cause == CauseNoReply || failure.Cause == CausePreempted || (failure.Cause == CauseServer && !failure.Accepted))
}

// errorBody is Azure's description of a failure.
type errorBody struct {
	Code    string      `json:"code"`
	Message string      `json:"message"`
	Target  string      `json:"target"`
	Details []errorBody `json:"details"`
	Inner   struct {
		Code         string `json:"code"`
		InternalCode string `json:"internalErrorCode"`
	} `json:"innererror"`
}

func newError(current *call, body errorBody, status int, accepted bool) *Error {
	failure := &Error{
		Call: current.api.name, resource: current.resource, Status: status, Accepted: accepted,
		Code: presentable(body.Code), InnerCode: cmp.Or(body.Inner.InternalCode, body.Inner.Code), Target: body.Target,
	}
	message := body.Message
	for _, detail := range body.Details {
		failure.InnerCode = cmp.Or(failure.InnerCode, detail.Code)
		failure.Target = cmp.Or(failure.Target, detail.Target)
		if status != http.StatusTooManyRequests && !strings.Contains(message, detail.Message) {
			message += " " + detail.Message
		}
	}
	failure.Message = presentable(message)
	failure.Cause = classify(failure)
	return failure
}

// refusal reads a reply whose status is not a success.
func refusal(current *call, resp *http.Response, identity string) *Error {
	// Compute's throttling error is documented without the usual wrapper.
	var reply struct {
		errorBody
		Error *errorBody `json:"error"`
	}
	if payload, err := runtime.Payload(resp); err == nil {
		_ = json.Unmarshal(payload, &reply) // A proxy's reply is not JSON; its status still classifies it.
	}
	failure := newError(current, *cmp.Or(reply.Error, &reply.errorBody), resp.StatusCode, false)
	failure.RequestID, failure.identity, failure.RetryAfter = requestIDOf(resp), identity, RetryAfter(resp.Header)
	if failure.Cause == CauseThrottled && failure.RetryAfter == 0 {
		failure.RetryAfter = unstatedThrottle
	}
	return failure
}

// unstatedThrottle is how long to stay away after a 429 with no Retry-After.
const unstatedThrottle = 5 * time.Second

// noReply describes a request or an operation whose outcome we did not learn.
func noReply(current *call, err error) *Error {
	// A *url.Error quotes the URL, and polling URLs are signed.
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return &Error{Cause: CauseNoReply, Call: current.api.name, resource: current.resource, Message: presentable(err.Error()), wrapped: err}
}

func requestIDOf(resp *http.Response) string {
	return presentable(cmp.Or(resp.Header.Get("X-Ms-Request-Id"), resp.Header.Get("X-Ms-Correlation-Request-Id")))
}

// RetryAfter reads how long a reply asks its caller to stay away, or 0.
func RetryAfter(header http.Header) time.Duration {
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if ms, err := strconv.ParseUint(header.Get(name), 10, 31); err == nil {
			return time.Duration(ms) * time.Millisecond
		}
	}
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

var urlQuery = regexp.MustCompile(`(://[^\s?'"]*)\?[^\s'"]+`)

// presentable makes a server's text fit for a log line or an event: one line,
// of bounded length, with no URL signature.
func presentable(text string) string {
	const limit = 1500
	text = urlQuery.ReplaceAllString(text, "$1?[hidden]")
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	return fault.Shorten(text, limit)
}
