package azure

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/pageblob"
)

// apiPageRanges goes to the storage service, and so draws on none of Resource Manager's budgets.
var apiPageRanges = api{name: "get_page_ranges", class: classRead}

const (
	// storageVersion is the first with paged ranges. The SDK's own is too new for some regions.
	storageVersion = "2020-10-02"
	rangesPerPage  = 5000
)

// ByteRange is the bytes from Start up to, but not including, End.
type ByteRange struct{ Start, End int64 }

// RangeQuery asks for one page of a blob's ranges.
type RangeQuery struct {
	Of Export
	// Since, if set, asks for what was written or cleared after that snapshot, not for all that holds data.
	Since *Export
	// Within must start and end at multiples of 512.
	Within ByteRange
	// Marker is the Next of the page before.
	Marker string
}

// RangePage is one reply. Its ranges are in no order, and may reach outside the query's.
type RangePage struct {
	Ranges   []ByteRange
	BlobSize int64
	// Next is empty on the last page.
	Next string
}

// PageRanges reads one page. The storage service's refusals are CauseUnauthenticated
// for a URL that is not valid now, and CauseDenied for a client that may not use it.
func (c *Client) PageRanges(ctx context.Context, query RangeQuery) (RangePage, error) {
	read := &call{api: apiPageRanges, resource: query.Of.snapshot}
	list, size, err := c.pageList(ctx, read, query)
	if ctx.Err() != nil {
		return RangePage{}, ctx.Err()
	}
	if refused, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return RangePage{}, storageRefusal(read, refused)
	}
	if err != nil {
		return RangePage{}, readFailure(read, err)
	}
	page := RangePage{BlobSize: value(size), Next: value(list.NextMarker), Ranges: make([]ByteRange, 0, len(list.PageRange)+len(list.ClearRange))}
	for _, cleared := range list.ClearRange {
		list.PageRange = append(list.PageRange, (*pageblob.PageRange)(cleared))
	}
	for _, r := range list.PageRange {
		if r == nil || r.Start == nil || r.End == nil || *r.Start < 0 || *r.End < *r.Start || *r.End == math.MaxInt64 {
			return RangePage{}, noReply(read, errors.New("the reply holds a range that makes no sense"))
		}
		page.Ranges = append(page.Ranges, ByteRange{*r.Start, *r.End + 1})
	}
	if size == nil {
		return RangePage{}, noReply(read, errors.New("the reply does not give the blob's size"))
	}
	return page, nil
}

func (c *Client) pageList(ctx context.Context, read *call, query RangeQuery) (list pageblob.PageList, blobSize *int64, err error) {
	client, err := pageblob.NewClientWithNoCredential(*query.Of.url, &pageblob.ClientOptions{ClientOptions: policy.ClientOptions{
		Retry:     policy.RetryOptions{MaxRetries: readAttempts - 1, RetryDelay: firstReadRetry, TryTimeout: requestTimeout},
		Telemetry: policy.TelemetryOptions{Disabled: true},
		Transport: storageTransport{c, read},
	}})
	if err != nil {
		return list, nil, err
	}
	within := blob.HTTPRange{Offset: query.Within.Start, Count: query.Within.End - query.Within.Start}
	marker, limit := optional(query.Marker), new(int32(rangesPerPage))
	if query.Since == nil {
		reply, err := client.NewGetPageRangesPager(&pageblob.GetPageRangesOptions{Range: within, Marker: marker, MaxResults: limit}).NextPage(ctx)
		return reply.PageList, reply.BlobContentLength, err
	}
	reply, err := client.NewGetPageRangesDiffPager(&pageblob.GetPageRangesDiffOptions{
		Range: within, Marker: marker, MaxResults: limit, PrevSnapshotURL: query.Since.url,
	}).NextPage(ctx)
	return reply.PageList, reply.BlobContentLength, err
}

// storageTransport makes one attempt. It sits below the SDK's own logging, which so sees no URL in an error.
type storageTransport struct {
	client *Client
	read   *call
}

func (t storageTransport) Do(req *http.Request) (*http.Response, error) {
	c := t.client
	delete(req.Header, "x-ms-version") // The SDK sets it under this spelling.
	req.Header.Set("X-Ms-Version", storageVersion)
	req.Header.Set("User-Agent", c.userAgent)
	sent, status := time.Now(), "none"
	defer func() {
		c.metrics.requests.WithLabelValues(t.read.api.name, status).Inc()
		c.metrics.duration.WithLabelValues(t.read.api.name).Observe(time.Since(sent).Seconds())
	}()
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, noReply(t.read, err)
	}
	status = strconv.Itoa(resp.StatusCode)
	body, err := runtime.Payload(resp)
	// The SDK takes an empty body, or any other document, for a list with no ranges.
	if err == nil && resp.StatusCode == http.StatusOK && !bytes.Contains(body, []byte("<PageList")) {
		err = errors.New("the reply is not a list of ranges")
	}
	if err != nil {
		return nil, noReply(t.read, err)
	}
	return resp, nil
}

// storageRefusal leaves out the service's message, which can quote the URL and its signature.
func storageRefusal(read *call, refused *azcore.ResponseError) error {
	failure := &Error{
		Cause: CauseOther, Call: read.api.name, resource: read.resource, identity: fmt.Sprintf("the export of snapshot %s", read.resource.Name),
		Status: refused.StatusCode, Code: presentable(refused.ErrorCode), RequestID: requestIDOf(refused.RawResponse),
	}
	switch status := refused.StatusCode; {
	case refused.ErrorCode == "AuthenticationFailed":
		failure.Cause = CauseUnauthenticated
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		failure.Cause = CauseDenied
	case status == http.StatusNotFound:
		failure.Cause = CauseNotFound
	case status == http.StatusTooManyRequests:
		failure.Cause, failure.RetryAfter = CauseThrottled, cmp.Or(RetryAfter(refused.RawResponse.Header), unstatedThrottle)
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		failure.Cause = CauseServer
	}
	return failure
}
