package azure

import (
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Observer hears what each read of one disk or VM showed, and what each finished write made of it.
// The resource is nil if it is gone. Its methods must not block.
type Observer interface {
	SawDisk(id ID, disk *Disk, asOf time.Time)
	SawVM(id ID, vm *VM, asOf time.Time)
}

// Observe sets the client's observer. Call it before the first request about a disk or VM.
func (c *Client) Observe(observer Observer) { c.observer.Store(&observer) }

func (c *Client) sawDisk(id ID, disk Disk, asOf time.Time, err error) {
	if observer := c.observer.Load(); observer != nil {
		report((*observer).SawDisk, id, disk, asOf, err)
	}
}

func (c *Client) sawVM(id ID, vm VM, asOf time.Time, err error) {
	if observer := c.observer.Load(); observer != nil {
		report((*observer).SawVM, id, vm, asOf, err)
	}
}

func report[T any](saw func(ID, *T, time.Time), id ID, resource T, asOf time.Time, err error) {
	if err == nil {
		saw(id, &resource, asOf)
	} else if fault.Is(err, fault.NotFound) {
		saw(id, nil, asOf)
	}
}
