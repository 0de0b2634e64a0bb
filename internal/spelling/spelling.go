// Package spelling finds the name that a person meant to type.
package spelling

import (
	"strings"
	"unicode"

	"github.com/hbollon/go-edlib"
)

// Closest returns the known name that text is most likely a slip for. Letter
// case and punctuation are ignored, and longer names may be further off.
func Closest(text string, known []string) (string, bool) {
	const longName = 12
	typed := letters(text)
	best, bestDistance := "", 0
	for _, name := range known {
		want := letters(name)
		allowed := 1
		if len(want) >= longName {
			allowed = 2
		}
		if max(len(typed)-len(want), len(want)-len(typed)) > allowed {
			continue
		}
		// The distance counts insertions, deletions, replacements and swaps of neighbours.
		if d := edlib.OSADamerauLevenshteinDistance(string(typed), string(want)); d <= allowed && (best == "" || d < bestDistance) {
			best, bestDistance = name, d
		}
	}
	return best, best != ""
}

func letters(text string) []rune {
	var kept []rune
	for _, r := range strings.ToLower(text) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
