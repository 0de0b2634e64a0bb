package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

var (
	apiPollVM   = api{name: "poll_vm_operation", class: classRead}
	apiPollDisk = api{name: "poll_disk_operation", class: classRead}
)

// Operation is a write that Azure has accepted.
type Operation struct {
	client *Client
	write  call
	// timing groups operations that take about as long as each other.
	timing string
	// statusURL is signed, and stays out of logs and errors.
	statusURL  string
	byLocation bool
	accepted   time.Time
	// retryAfter is that of the latest reply.
	retryAfter time.Duration
	// firstReply is the body of the reply that accepted the write.
	firstReply []byte
	// output is the finished resource, where the status embeds it.
	output json.RawMessage
}

// start sends a write through the SDK and takes over from its poller, which
// knows nothing of budgets and would read the resource once more at the end.
func (c *Client) start(ctx context.Context, write *call, timing string, begin func(context.Context) error) (*Operation, error) {
	err := begin(write.begin(ctx))
	c.diskReads.outdate(write.resource)
	c.newDisks.byKey.Delete(write.resource.Key())
	resp := write.response
	if resp == nil {
		write.end()
		return nil, err
	}
	// Azure has taken the write, whatever the SDK made of the reply.
	op := &Operation{client: c, write: *write, timing: timing, accepted: time.Now(), statusURL: resp.Header.Get("Azure-AsyncOperation")}
	op.retryAfter = RetryAfter(resp.Header)
	op.firstReply, _ = runtime.Payload(resp) // The pipeline has already read it.
	if op.statusURL == "" && resp.StatusCode == http.StatusAccepted {
		op.statusURL, op.byLocation = resp.Header.Get("Location"), true
	}
	return op, nil
}

// Wait returns nil once Azure says that the operation succeeded. If ctx ends or
// the status cannot be read, the error is InDoubt and the operation goes on.
func (o *Operation) Wait(ctx context.Context) error {
	defer o.write.end()
	defer o.client.diskReads.outdate(o.write.resource)
	if o.statusURL == "" {
		return o.outcomeOfFirstReply()
	}
	for {
		age := time.Since(o.accepted)
		if err := pause.For(ctx, nextPoll(age, o.retryAfter, o.client.timings.expected(o.timing))-age); err != nil {
			return o.lost(err)
		}
		status, err := o.poll(ctx)
		if err != nil {
			return o.lost(err)
		}
		switch strings.ToLower(status.Status) {
		case "succeeded":
			if took := status.duration(); took > 0 {
				o.client.timings.add(o.timing, took)
			}
			o.output = status.Properties.Output
			return nil
		case "failed", "canceled":
			return o.failure(status)
		}
	}
}

type operationStatus struct {
	Status     string    `json:"status"`
	StartTime  string    `json:"startTime"`
	EndTime    string    `json:"endTime"`
	Error      errorBody `json:"error"`
	Properties struct {
		Output json.RawMessage `json:"output"`
	} `json:"properties"`
}

// duration is how long the operation ran by Azure's clock, or 0 if it does not say.
func (s operationStatus) duration() time.Duration {
	start, startErr := time.Parse(time.RFC3339Nano, s.StartTime)
	end, endErr := time.Parse(time.RFC3339Nano, s.EndTime)
	if startErr != nil || endErr != nil {
		return 0
	}
	return max(end.Sub(start), time.Millisecond)
}

func (o *Operation) poll(ctx context.Context) (operationStatus, error) {
	path, _, _ := strings.Cut(o.statusURL, "?")
	read := &call{api: apiPollDisk, resource: o.write.resource, operation: path[strings.LastIndexByte(path, '/')+1:]}
	if o.write.resource.Type == TypeVM {
		read.api = apiPollVM
	}
	body, err := o.client.getRaw(ctx, read, o.statusURL)
	if err != nil {
		return operationStatus{}, err
	}
	o.retryAfter = RetryAfter(read.response.Header)
	var status operationStatus
	switch {
	case !o.byLocation:
		err = json.Unmarshal(body, &status)
	case read.response.StatusCode != http.StatusAccepted:
		status.Status, status.Properties.Output = "Succeeded", body
	}
	if err == nil && status.Status == "" && !o.byLocation {
		err = errors.New("the reply has no status")
	}
	return status, err
}

// outcomeOfFirstReply judges a write that came with nothing to poll.
func (o *Operation) outcomeOfFirstReply() error {
	var resource struct {
		Properties struct {
			ProvisioningState ProvisioningState `json:"provisioningState"`
		} `json:"properties"`
	}
	if o.write.api.class == classDelete && !o.byLocation {
		return nil
	}
	if json.Unmarshal(o.firstReply, &resource) == nil && resource.Properties.ProvisioningState.Is(Succeeded) {
		o.output = o.firstReply
		return nil
	}
	return o.lost(errors.New("there is no operation to follow"))
}

func (o *Operation) failure(status operationStatus) error {
	failure := newError(&o.write, status.Error, 0, true)
	failure.RequestID, failure.identity = requestIDOf(o.write.response), o.client.authorizer.Identity()
	if strings.EqualFold(status.Status, "Canceled") {
		failure.Cause, failure.Code = CausePreempted, cmp.Or(failure.Code, status.Status)
	}
	return failure
}

// lost reports that the outcome is unknown. Whatever went wrong with the poll,
// it says nothing about the resource, so its cause is not passed on.
func (o *Operation) lost(err error) error {
	failure := noReply(&o.write, fmt.Errorf("it was accepted, but its outcome is unknown: %w", err))
	failure.Accepted, failure.RequestID = true, requestIDOf(o.write.response)
	return failure
}

// getRaw reads a URL that the compute SDK has no method for.
func (c *Client) getRaw(ctx context.Context, read *call, url string) ([]byte, error) {
	req, err := runtime.NewRequest(read.begin(ctx), http.MethodGet, url)
	if err != nil {
		return nil, noReply(read, errors.New("a reply held a link that is not a URL"))
	}
	req.Raw().Header.Set("Accept", "application/json")
	resp, err := c.raw.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return runtime.Payload(resp)
}

// ProvisioningState is the state of the latest write to a resource.
type ProvisioningState string

// The states that the driver tells apart. Any other means that a write is running.
const (
	Succeeded ProvisioningState = "Succeeded"
	Failed    ProvisioningState = "Failed"
	Canceled  ProvisioningState = "Canceled"
	Deleting  ProvisioningState = "Deleting"
)

// Is compares states without regard to case.
func (s ProvisioningState) Is(other ProvisioningState) bool {
	return strings.EqualFold(string(s), string(other))
}

// Settled reports whether no write is running.
func (s ProvisioningState) Settled() bool { return s.Is(Succeeded) || s.Is(Failed) || s.Is(Canceled) }
