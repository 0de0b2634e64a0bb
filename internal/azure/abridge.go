package azure

import (
	"errors"
	"regexp"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

var resourcePath = regexp.MustCompile(`(?i)/subscriptions/[^/\s]+/resourceGroups/([^/\s]+)/providers/[^/\s]+/`)

// Abridge returns an error's text in at most limit bytes. It gives up the least useful first: the fixed
// parts of resource IDs, then the middle of Azure's own message, and only then any of the driver's words.
func Abridge(err error, limit int) string {
	text := err.Error()
	if len(text) <= limit {
		return text
	}
	withShortIDs := func(text string) string { return resourcePath.ReplaceAllString(text, "$1/") }
	text = withShortIDs(text)
	if failure, ok := errors.AsType[*Error](err); ok && failure.Message != "" {
		message := withShortIDs(failure.Message)
		text = strings.Replace(text, message, fault.Shorten(message, len(message)+limit-len(text)), 1)
	}
	return fault.Shorten(text, limit)
}
