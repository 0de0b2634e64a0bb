package cluster

import (
	"strconv"
	"strings"
)

const (
	// LUNKey is the key of a publish context that holds the LUN.
	LUNKey = "LUN"
	// LUNCount is how many LUNs a VM has.
	LUNCount = 64
)

// ParseLUN reads the LUN of a publish context: a number, or a path such
// as /dev/disk/azure/scsi1/lun2, which old attachments hold.
func ParseLUN(text string) (lun int, ok bool) {
	if strings.HasPrefix(text, "/") {
		text = strings.TrimPrefix(text[strings.LastIndexByte(text, '/')+1:], "lun")
	}
	parsed, err := strconv.ParseUint(text, 10, 8)
	if err != nil || parsed >= LUNCount {
		return 0, false
	}
	return int(parsed), true
}
