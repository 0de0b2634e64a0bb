// Package docs lets the azdisk command quote the manual, so that each piece of advice is written once.
package docs

import (
	_ "embed"
	"regexp"
	"strings"
	"sync"
)

//go:embed reference/reasons.md
var reasons string

// Advice is a reason's row in the manual.
type Advice struct {
	// Section is the page and its anchor.
	Section string
	// Next is empty for a reason that only tells of something.
	Next string
}

var (
	link        = regexp.MustCompile(`\[([^]]*)\]\([^)]*\)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

var advice = sync.OnceValue(func() map[string]Advice {
	all := map[string]Advice{}
	var section, above string
	for line := range strings.Lines(reasons) {
		if heading, ok := strings.CutPrefix(strings.TrimSpace(line), "## "); ok {
			section = "docs/reference/reasons.md#" + strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		}
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		cells, next := strings.Split(strings.Trim(line, "| \r\n"), " | "), ""
		if len(cells) > 2 {
			if next = link.ReplaceAllString(cells[len(cells)-1], "$1") + "."; next == "The same." {
				next = above
			}
		}
		for name := range strings.SplitSeq(cells[0], ", ") {
			if name = strings.Trim(name, "`"); all[name].Next == "" {
				all[name] = Advice{section, next}
			}
		}
		above = next
	}
	return all
})

// For returns the zero Advice for a reason that the manual lacks, such as one of a later release.
func For(reason string) Advice { return advice()[reason] }
