package identity

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// approvalTTL covers many of kubelet's retries. An unused approval expires, so that it cannot apply to a later refusal.
const approvalTTL = time.Hour

// An Approval is what an operator may accept for a volume, once, by creating a file.
type Approval string

// ContentApproval accepts a device with this filesystem UUID, or with no filesystem, as the volume's.
func ContentApproval(uuid string) Approval { return Approval(cmp.Or(uuid, "blank")) }

// RedoApproval accepts a format over what this one left.
func (i Intent) RedoApproval() Approval { return Approval("format-" + i.UUID) }

// ApprovalPath is the file that gives an approval.
func (s *Store) ApprovalPath(volumeID string, approval Approval) string {
	return filepath.Join(s.dir, Key(volumeID)+".accept-"+string(approval))
}

// Approved reports whether that file is there, and recent. It makes the directory, so that an operator can create the file.
func (s *Store) Approved(volumeID string, approval Approval) bool {
	_ = s.makeDir()
	file, err := os.Stat(s.ApprovalPath(volumeID, approval))
	return err == nil && time.Since(file.ModTime()).Abs() < approvalTTL
}

// ConsumeApproval removes that file.
func (s *Store) ConsumeApproval(volumeID string, approval Approval) error {
	if err := os.Remove(s.ApprovalPath(volumeID, approval)); err != nil && !absent(err) {
		return fmt.Errorf("use up the approval: %w", err)
	}
	return nil
}
