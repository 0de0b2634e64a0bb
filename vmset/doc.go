// Package vmset attaches disks to nodes and detaches them.
//
//	Attach or Detach → Membership: which instance? → its VMSet → the instance's queue → a result for each disk
//
// The files follow that path:
//
//	vmset.go             the two VMSets, in scaleset.go and availabilityset.go
//	membership*.go       which instance a node is, cached
//	attach*.go           what an attach checks before it joins the queue
//	detach*.go           the same for a detach, and its backoff
//	queue*.go            one write at a time to each instance
//	lun.go               the choice of LUN
//	fit.go, power.go,    rules that the controller and the CLI share
//	presence.go
//
// A queue works in rounds, and each step of a round has a file:
//
//	queue_read.go        read the VM, until the read is one to act on
//	queue_answer.go      answer the requests that the read shows to need no write
//	queue_failure.go     deal with the last write, if it failed: see also queue_bisect.go and queue_cleanup.go
//	queue_plan.go        plan one write, as a pure function
//	queue_write.go       send it, by the route that queue_route.go picks, and follow it to its end
//
// queue_request.go has the kinds and states of a request, and the table of its transitions.
package vmset
