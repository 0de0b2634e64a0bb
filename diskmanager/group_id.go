package diskmanager

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// A groupID reads {base}-{attempt}-of-{size}, and its members are named {base}-{attempt}-{1, 2, ...}-of-{size}.
// Each attempt has names of its own: a late write of an earlier one would pass an older cut off as this one's.
type groupID struct {
	base, attempt string
	size          int
}

// maxBaseLength leaves room for the rest of a member's name, and for the prefix of its local half.
const maxBaseLength = maxNameLength - len(localPrefix+"-attempt0-64-of-64")

var (
	groupIDPattern = regexp.MustCompile(`^([a-z0-9][a-z0-9_.-]*)-([a-z2-7]{8})-of-([1-9][0-9]?)$`)
	groupBaseChars = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]*$`)
)

// groupBase is the same for each attempt at one request.
func groupBase(request string) string {
	if len(request) <= maxBaseLength && groupBaseChars.MatchString(request) {
		return request
	}
	return fmt.Sprintf("group-%.16x", sha256.Sum256([]byte(request)))
}

func newGroupID(base string, size int) groupID {
	return groupID{base, strings.ToLower(rand.Text()[:8]), size}
}

func parseGroupID(text string) (_ groupID, parsed bool) {
	parts := groupIDPattern.FindStringSubmatch(text)
	if parts == nil {
		return groupID{}, false
	}
	size, _ := strconv.Atoi(parts[3])
	return groupID{parts[1], parts[2], size}, true
}

// groupOfOne returns the group of a snapshot that was frozen alone.
func groupOfOne(snapshot azure.ID) (_ groupID, parsed bool) {
	if stem, alone := strings.CutSuffix(strings.ToLower(snapshot.Name), "-1-of-1"); alone {
		return parseGroupID(stem + "-of-1")
	}
	return groupID{}, false
}

func (g groupID) String() string { return fmt.Sprintf("%s-%s-of-%d", g.base, g.attempt, g.size) }

func (g groupID) memberName(i int) string {
	return fmt.Sprintf("%s-%s-%d-of-%d", g.base, g.attempt, i+1, g.size)
}

func (g groupID) has(snapshot azure.ID) bool {
	for i := range g.size {
		if strings.EqualFold(snapshot.Name, g.memberName(i)) {
			return true
		}
	}
	return false
}

func (g groupID) checkMembers(members []azure.ID) error {
	given := map[string]bool{}
	for _, member := range members {
		given[strings.ToLower(member.Name)] = true
	}
	for i := range g.size {
		if !given[g.memberName(i)] {
			return fault.Invalid.Errorf("the list of snapshots lacks %s, which is in group snapshot %s", g.memberName(i), g)
		}
	}
	if len(members) != g.size {
		return fault.Invalid.Errorf("the list has %d snapshots, and group snapshot %s has %d", len(members), g, g.size)
	}
	return nil
}
