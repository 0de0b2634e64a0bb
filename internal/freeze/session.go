package freeze

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// PrepareTime is how long a node tries to get its filesystems clean, and PreparedFor how long it then waits for the next step.
	PrepareTime = 15 * time.Second
	PreparedFor = 2 * time.Minute
	// roundTrip is the longest that a request and its answer may spend on their way.
	roundTrip = 5 * time.Second
	resendGap = 200 * time.Millisecond
)

// A Coordinator gives each node to one attempt at a time.
type Coordinator struct {
	// Dial opens a line to a node, which lasts until ctx ends.
	Dial func(ctx context.Context, node string) Line[Request, Answer]

	mu sync.Mutex
	// busy has a channel for each node that is taken, which is closed when it is free.
	busy map[string]chan struct{}
}

// A Session is one attempt on a set of nodes, which may be empty. It must be closed.
type Session struct {
	id    string
	nodes []*node
	// Close sends a thaw, unless one was sent.
	thawed bool
	end    func()
}

type node struct {
	name    string
	members []Member
	line    Line[Request, Answer]
	// last is its latest answer in this attempt.
	last Answer
}

// Prepare waits for the nodes' turn, and then until each is ready to freeze.
func (c *Coordinator) Prepare(ctx context.Context, id string, members map[string][]Member) (*Session, error) {
	names := slices.Sorted(maps.Keys(members))
	release, err := c.take(ctx, names)
	if err != nil {
		return nil, err
	}
	open, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	s := &Session{id: id, end: func() { hangUp(); release() }}
	for _, name := range names {
		s.nodes = append(s.nodes, &node{name: name, members: members[name], line: c.Dial(open, name)})
	}
	if err := s.askAll(ctx, Prepare, PrepareTime+roundTrip); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// take waits until all of the nodes are free, so that two attempts cannot hold each other up.
func (c *Coordinator) take(ctx context.Context, names []string) (release func(), _ error) {
	for {
		c.mu.Lock()
		i := slices.IndexFunc(names, func(name string) bool { return c.busy[name] != nil })
		if i < 0 {
			break
		}
		free := c.busy[names[i]]
		c.mu.Unlock()
		select {
		case <-free:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	defer c.mu.Unlock()
	if c.busy == nil {
		c.busy = map[string]chan struct{}{}
	}
	free := make(chan struct{})
	for _, name := range names {
		c.busy[name] = free
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.DeleteFunc(c.busy, func(_ string, other chan struct{}) bool { return other == free })
		close(free)
	}, nil
}

// Limit is how soon the first node thaws by itself. It is zero with no nodes.
func (s *Session) Limit() (limit time.Duration) {
	for _, n := range s.nodes {
		own := time.Duration(n.last.LimitMillis) * time.Millisecond
		limit = min(cmp.Or(limit, own), own)
	}
	return limit
}

// Freeze returns once every node is frozen.
func (s *Session) Freeze(ctx context.Context) error { return s.askAll(ctx, Freeze, s.Limit()) }

// Thaw goes on although ctx has ended. It returns nil only if every node confirms that it was frozen until now.
// failure is that of the attempt so far, which the nodes count.
func (s *Session) Thaw(ctx context.Context, failure error) error {
	request := s.request(Thaw)
	if failure != nil {
		request.Reason = reason.Of(failure)
	}
	s.thawed = true
	patience := max(s.Limit(), roundTrip)
	// One node's failure must not keep the request from the others.
	var asks errgroup.Group
	for _, n := range s.nodes {
		asks.Go(func() error { return n.ask(context.WithoutCancel(ctx), request, patience) })
	}
	return asks.Wait()
}

// Paused is the longest freeze that a node has reported.
func (s *Session) Paused() (longest time.Duration) {
	for _, n := range s.nodes {
		longest = max(longest, time.Duration(n.last.PausedMillis)*time.Millisecond)
	}
	return longest
}

// Close lets the nodes go.
func (s *Session) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), roundTrip)
	defer cancel()
	var sends sync.WaitGroup
	for _, n := range s.nodes {
		if !s.thawed {
			// A node that does not hear this lets go by itself.
			sends.Go(func() { _ = n.line.Send(ctx, s.request(Thaw)) })
		}
	}
	sends.Wait()
	s.end()
}

// askAll ends at the first failure.
func (s *Session) askAll(ctx context.Context, step Step, patience time.Duration) error {
	asks, ctx := errgroup.WithContext(ctx)
	for _, n := range s.nodes {
		asks.Go(func() error { return n.ask(ctx, s.request(step), patience) })
	}
	return asks.Wait()
}

func (s *Session) request(step Step) Request { return Request{Version: Version, ID: s.id, Step: step} }

func (n *node) ask(ctx context.Context, request Request, patience time.Duration) error {
	step := request.Step
	silent := reason.NodeSilent.Errorf("node %s did not answer the request to %s within %v; check that its plugin runs, with group snapshots on", n.name, step, patience)
	ctx, cancel := context.WithTimeoutCause(ctx, patience, silent)
	defer cancel()
	if step == Prepare {
		request.Members = n.members
	}
	if err := Deliver(ctx, n.line, request); err != nil {
		if cause := context.Cause(ctx); reason.Of(cause) != reason.NodeSilent {
			return cause
		}
		return reason.NodeSilent.Errorf("node %s could not be asked to %s: %w", n.name, step, err)
	}
	for n.last.Done != step && n.last.Reason == "" {
		select {
		case answer := <-n.line.Heard():
			if answer.Version == Version && answer.ID == request.ID {
				n.last = answer
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return n.last.refusal(n.name)
}

// Deliver sends a message until that works, or ctx ends.
func Deliver[Out, In any](ctx context.Context, line Line[Out, In], message Out) error {
	for {
		if err := line.Send(ctx, message); err == nil || pause.For(ctx, resendGap) != nil {
			return err
		}
	}
}
