package azure

import (
	"sync"
	"time"
)

// newDiskLasts covers the time from a claim's creation to its pod's attach.
const newDiskLasts = 10 * time.Second

// newDisks holds the empty disks that this client has just made, and has not written to since.
type newDisks struct{ byKey sync.Map }

func (n *newDisks) add(disk Disk) {
	n.byKey.Store(disk.ID.Key(), &disk)
	time.AfterFunc(newDiskLasts, func() { n.byKey.CompareAndDelete(disk.ID.Key(), &disk) })
}

// NewDisk returns an empty disk as its creation left it, if that was a moment ago. It makes no request, and answers once.
func (c *Client) NewDisk(id ID) (Disk, bool) {
	if disk, found := c.newDisks.byKey.LoadAndDelete(id.Key()); found {
		return *disk.(*Disk), true
	}
	return Disk{}, false
}
