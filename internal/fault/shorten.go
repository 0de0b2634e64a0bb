package fault

import "strings"

const elision = " [...] "

// Shorten cuts a message to at most limit bytes, from the middle: its cause comes first, and its next step last.
func Shorten(message string, limit int) string {
	if len(message) <= limit {
		return message
	}
	half := (limit - len(elision)) / 2
	if half <= 0 {
		return ""
	}
	return strings.ToValidUTF8(message[:half], "") + elision + strings.ToValidUTF8(message[len(message)-half:], "")
}
