package sim

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"
)

// The account that every Cloud starts with.
const (
	Subscription = "11111111-1111-4111-8111-111111111111"
	Group        = "cluster"
	Location     = "eastus2"
	Tenant       = "22222222-2222-4222-8222-222222222222"
	ClientID     = "33333333-3333-4333-8333-333333333333"
	ClientSecret = "simulated-secret"
)

// Options configure a Cloud. The zero value is a throttling Azure in which
// nothing takes any time.
type Options struct {
	Timing   Timing
	Switches Switches
	// NoThrottling turns every request budget off.
	NoThrottling bool
	// PageSize is the number of items in a page of a list. The default is 100.
	PageSize int
	// TokenLifetime is an hour by default.
	TokenLifetime time.Duration
	// HistoryLimit is how many of the latest calls are kept: 100,000 by default,
	// none if negative. Counts are always kept.
	HistoryLimit int
	// OnCall, if set, hears of each call. It runs under the Cloud's lock and must not call the Cloud.
	OnCall func(Call)
	// Seed fixes the generated IDs. Tokens are random whatever it is.
	Seed uint64
	// AzureStack accepts only old API versions and offers neither the
	// attachDetachDataDisks action nor ETags.
	AzureStack bool
	// DataDir, if set, is where disks keep real bytes and each node gets a sys and
	// a dev tree with loop devices. Adding a node then needs root.
	DataDir string
}

// Cloud is one simulated Azure. Its methods are safe for concurrent use.
type Cloud struct {
	closed chan struct{}

	mu     sync.Mutex // guards all below; never held across a wait
	opts   Options
	random *rand.ChaCha8
	// moments says when snapshots are cut.
	moments *rand.Rand
	timers  map[*time.Timer]struct{}

	subscriptions map[string]bool
	groups        index[*group]
	scaleSets     index[*scaleSet]
	vms           index[*vm]
	disks         index[*disk]
	retiredDisks  map[string]retiredDisk
	snapshots     index[*disk]
	copies        []*backgroundCopy
	keyRegions    map[string]string
	quotas        map[string]int
	usage         map[usageKey]int
	addresses     int

	images map[string]bool
	leaks  error

	operations   operationLog
	principals   map[string]*Principal
	deniedGroups []string
	tokens       map[string]token
	buckets      map[bucketKey]*bucket
	faults       []*Injection
	hung         map[*vm]struct{}
	history      history
	subscribers  []*subscriber
}

// New returns a Cloud that holds the default subscription, group and principal.
func New(opts Options) *Cloud {
	opts.PageSize = cmp.Or(max(opts.PageSize, 0), 100)
	opts.TokenLifetime = cmp.Or(opts.TokenLifetime, time.Hour)
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], opts.Seed)
	c := &Cloud{
		closed:        make(chan struct{}),
		opts:          opts,
		random:        rand.NewChaCha8(seed),
		moments:       rand.New(rand.NewPCG(opts.Seed, 1)),
		timers:        map[*time.Timer]struct{}{},
		subscriptions: map[string]bool{},
		retiredDisks:  map[string]retiredDisk{},
		keyRegions:    map[string]string{},
		quotas:        maps.Clone(defaultQuotas),
		usage:         map[usageKey]int{},
		images:        map[string]bool{},
		operations:    operationLog{byID: map[string]*operation{}},
		principals:    map[string]*Principal{},
		tokens:        map[string]token{},
		buckets:       map[bucketKey]*bucket{},
		hung:          map[*vm]struct{}{},
		history:       history{limit: cmp.Or(opts.HistoryLimit, 100_000), counts: map[CallKind]int{}},
	}
	c.ensureGroup(Subscription, Group)
	c.SetPrincipal(Principal{ClientID: ClientID, Secrets: []string{ClientSecret}})
	return c
}

// Close abandons running operations, fails waiting and later requests, and
// removes the devices and files that the Cloud made. The ground
// truth and the history can still be read.
func (c *Cloud) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return nil
	}
	close(c.closed)
	for timer := range c.timers {
		timer.Stop()
	}
	clear(c.timers)
	return c.closeDevices()
}

// SetTiming applies to requests and operations that start from now on.
func (c *Cloud) SetTiming(timing Timing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opts.Timing = timing
}

// SetSwitches replaces all switches.
func (c *Cloud) SetSwitches(switches Switches) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opts.Switches = switches
}

// SetThrottling turns the request budgets on or off, and refills them.
func (c *Cloud) SetThrottling(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opts.NoThrottling = !on
	clear(c.buckets)
}

func (c *Cloud) locked(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	work()
}

func (c *Cloud) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// after runs work under the lock once delay has passed: at once, if there is none.
func (c *Cloud) after(delay time.Duration, work func()) {
	if c.isClosed() {
		return
	}
	if delay <= 0 {
		work()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.isClosed() {
			delete(c.timers, timer)
			work()
		}
	})
	c.timers[timer] = struct{}{}
}

func (c *Cloud) newGUID() string {
	return uuid.Must(uuid.NewRandomFromReader(c.random)).String() // ChaCha8 never fails to read
}
