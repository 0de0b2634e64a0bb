package health

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// Mount is what may keep a pod from a sound filesystem. None of it is a finding, since that depends on what the pod wants.
type Mount struct {
	// Pods are the UIDs of those that have it mounted, and whose subPaths still exist.
	Pods []string `json:"pods,omitempty"`
	// Frozen is known only of an ext3 or ext4.
	Frozen bool `json:"frozen,omitempty"`
	// Immutable and RootOnly are about its top directory. The latter means that only root may write there, or to anything in it.
	Immutable bool `json:"immutable,omitempty"`
	RootOnly  bool `json:"rootOnly,omitempty"`
	// Options has the OptionIDs of those that it was mounted with, or is nil if they are not known.
	Options []string `json:"options,omitzero"`
}

// OptionIDs stand in for mount options, which may hold secrets.
func OptionIDs(options []string) []string {
	ids := []string{}
	for option := range strings.SplitSeq(strings.Join(options, ","), ",") {
		if option = strings.TrimSpace(option); option != "" && option != "directmount" {
			ids = append(ids, fmt.Sprintf("%.3x", sha256.Sum256([]byte(option))))
		}
	}
	return ids
}
