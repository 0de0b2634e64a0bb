package sim

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// Effect is what a Fault does. The types in this file are all there are.
type Effect interface{ effect() }

// Effects on a request.
type (
	// Refuse answers with an error and does nothing. Code and Message default to
	// Azure's for the status: a 403 names the identity, the action and the scope,
	// also as LinkedAuthorizationFailed. A 429 is Compute's unless Code ends in
	// RequestsThrottled, and waits 5 s unless RetryAfter is set.
	Refuse struct {
		Status        int
		Code, Message string
		RetryAfter    time.Duration
	}
	// Drop resets the connection before the request acts.
	Drop struct{}
	// LoseReply lets a request succeed, then resets the connection, or answers Status if set.
	LoseReply struct{ Status int }
	// Delay holds a request before it acts, and its reply after. A held reply
	// shows the state from before the writes that overtake it. With Outlives, a
	// held request still acts after its caller has given up.
	Delay struct {
		Request, Reply time.Duration
		Outlives       bool
	}
	// Stale shows VMs, disks and instance metadata as they were Age ago, up to
	// ten changes back. It never hides or revives a resource.
	Stale struct{ Age time.Duration }
	// VaryCase respells the groups and providers of the IDs in a reply.
	VaryCase struct{}
)

// Effects on the operation that a write starts.
type (
	// Slow makes the operation take this long.
	Slow struct{ Takes time.Duration }
	// Preempt ends a VM write as Canceled. The VM is left healthy.
	Preempt struct{ Applied bool }
	// Fail ends the operation as Failed, and leaves a VM or a new disk so. What
	// is not applied is rolled back.
	Fail struct {
		Code, Message string
		Applied       Extent
	}
	// BrokenExtension fails a VM write with VMExtensionProvisioningTimeout and
	// shows the extension as failed in the instance view.
	BrokenExtension struct {
		Name    string
		Applied bool
	}
	// FailCopy makes the background copy of a new snapshot fail halfway.
	FailCopy struct{}
	// FailVMOnResize fails a VM's running write if a disk in it is resized meanwhile.
	FailVMOnResize struct{}
)

// Effects on one disk of a VM write. They act each time a write tries that
// disk, which every write does while the VM's model holds it unsettled.
type (
	// BadDisk fails an attach and the VM. The disk stays in the model with no
	// device, and the rest of the write is applied. With RollBack, the whole write
	// is undone instead. Unless Named, neither the error nor the instance view
	// tells which disk it was.
	BadDisk struct{ Named, RollBack bool }
	// FailDetach fails an unforced detach and the VM. The disk stays toBeDetached.
	FailDetach struct{ EvenForced bool }
	// HangDetach keeps an unforced detach running until a forced one comes or the fault is removed.
	HangDetach struct{}
	// SlowDetach makes a write that holds an unforced detach take this long.
	SlowDetach struct{ Takes time.Duration }
	// DiskViewLag makes a disk's managedBy and diskState trail an attach or a detach.
	DiskViewLag struct{ By time.Duration }
)

// HideDisks makes instance metadata list no data disks. Give Kinds as Metadata.
type HideDisks struct{}

// Extent is how much of a failed write takes effect.
type Extent int

// The extents. Half is the first half of a VM write's disks, rounded up, detaches first.
const (
	Nothing Extent = iota
	Half
	Everything
)

// ActionNotEnabled refuses attachDetachDataDisks as some subscriptions were
// refused (reported; the code is unverified).
func ActionNotEnabled() Fault {
	e := actionNotEnabled()
	return Fault{Kinds: []CallKind{AttachDetach}, Effect: Refuse{Status: e.status, Code: e.Code, Message: e.Message}}
}

func actionNotEnabled() *refusal {
	return notAllowed("The subscription is not enabled for using the attach detach data disks API.")
}

func (Refuse) effect()          {}
func (Drop) effect()            {}
func (LoseReply) effect()       {}
func (Delay) effect()           {}
func (Stale) effect()           {}
func (VaryCase) effect()        {}
func (Slow) effect()            {}
func (Preempt) effect()         {}
func (Fail) effect()            {}
func (BrokenExtension) effect() {}
func (FailCopy) effect()        {}
func (FailVMOnResize) effect()  {}
func (BadDisk) effect()         {}
func (FailDetach) effect()      {}
func (HangDetach) effect()      {}
func (SlowDetach) effect()      {}
func (DiskViewLag) effect()     {}
func (HideDisks) effect()       {}

func (f Refuse) refusal(c *Cloud, r *request) *refusal {
	status := cmp.Or(f.Status, http.StatusInternalServerError)
	e := refuse(status, strings.ReplaceAll(http.StatusText(status), " ", ""), "%s.", http.StatusText(status))
	e.retryAfter = f.RetryAfter
	caller := c.principals[cmp.Or(c.tokens[strings.TrimPrefix(r.header.Get("Authorization"), "Bearer ")].clientID, ClientID)]
	wait := cmp.Or(f.RetryAfter, 5*time.Second)
	switch {
	case status == http.StatusUnauthorized:
		e.Code = "InvalidAuthenticationToken"
	case f.Code == "LinkedAuthorizationFailed":
		e = linkedAuthorizationFailed(caller, r, compute+"diskEncryptionSets/read", computeID(r.subscription, r.groupName, "diskEncryptionSets", "keys"))
	case status == http.StatusForbidden && cmp.Or(f.Code, "AuthorizationFailed") == "AuthorizationFailed":
		e = authorizationFailed(caller, r)
	case status == http.StatusTooManyRequests && (strings.HasSuffix(f.Code, "RequestsThrottled") || len(r.route.budget) == 0):
		e = gatewayThrottled(r, wait)
	case status == http.StatusTooManyRequests:
		e = c.providerThrottled(r.route.budget[len(r.route.budget)-1], wait)
	}
	e.Code, e.Message = cmp.Or(f.Code, e.Code), cmp.Or(f.Message, e.Message)
	return e
}

func (f LoseReply) reply() reply {
	if f.Status == 0 {
		return reply{header: http.Header{}, dropped: true}
	}
	return refuse(f.Status, strings.ReplaceAll(http.StatusText(f.Status), " ", ""), "The provider did not answer in time.").fromGateway().reply()
}

func (f Fail) refusal() *refusal {
	return refuse(http.StatusInternalServerError, cmp.Or(f.Code, "InternalExecutionError"), "%s",
		cmp.Or(f.Message, "An internal execution error occurred. Please retry later."))
}

var groupAndProvider = regexp.MustCompile(`/resourceGroups/[^/"]+/providers/[^/"]+`)

// varyCase respells IDs as Azure does from one reply to the next (recorded, reported).
func varyCase(body []byte, seed uint64) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	return groupAndProvider.ReplaceAllFunc(body, func(match []byte) []byte {
		if random.IntN(2) == 0 {
			return bytes.ToLower(match)
		}
		parts := bytes.Split(match, []byte("/"))
		parts[2], parts[4] = bytes.ToUpper(parts[2]), bytes.ToUpper(parts[4])
		return bytes.Join(parts, []byte("/"))
	})
}
