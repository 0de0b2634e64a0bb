// Package render writes reports for people and for programs. Every text passes Clean on its way out.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
)

var urlQuery = regexp.MustCompile(`(://[^\s?'"]*)\?[^\s'"]+`)

// Clean makes foreign text one line that cannot steer a terminal, and hides the signatures of URLs.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, urlQuery.ReplaceAllString(text, "$1?[hidden]"))
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// Data writes a value as JSON, or as YAML. Its strings are cleaned too, since they end up on terminals as well.
func Data(out io.Writer, value any, asYAML bool) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	text = jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var plain string
		_ = json.Unmarshal(quoted, &plain) // It was just encoded.
		var cleaned bytes.Buffer
		encoder := json.NewEncoder(&cleaned)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(Clean(plain)) // A string always encodes.
		return bytes.TrimSpace(cleaned.Bytes())
	})
	if text = append(text, '\n'); asYAML {
		if text, err = yaml.JSONToYAML(text); err != nil {
			return err
		}
	}
	_, err = out.Write(text)
	return err
}

// Printer writes text for people.
type Printer struct {
	Out    io.Writer
	Width  int
	Colour bool
	// Wide adds full IDs and more columns.
	Wide bool
	Now  time.Time
}

type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "1;31"
	green  style = "32"
	yellow style = "33"
)

func (p *Printer) paint(s style, text string) string {
	if text = Clean(text); !p.Colour || s == plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (p *Printer) blank() { fmt.Fprintln(p.Out) }

// Say writes a paragraph.
func (p *Printer) Say(format string, args ...any) {
	p.hang("", 0, fmt.Sprintf(format, args...))
}

// hang writes text after a head that is indent columns wide, and wraps it under itself. A long word is never cut.
func (p *Printer) hang(head string, indent int, text string) {
	line, used := head, indent
	for word := range strings.FieldsSeq(Clean(text)) {
		length := utf8.RuneCountInString(word)
		if used > indent && used+1+length > p.Width {
			fmt.Fprintln(p.Out, line)
			line, used = strings.Repeat(" ", indent), indent
		} else if used > indent {
			line, used = line+" ", used+1
		}
		line, used = line+word, used+length
	}
	fmt.Fprintln(p.Out, strings.TrimRight(line, " "))
}

const labelWidth = 10

func (p *Printer) field(label, text string) {
	if text != "" {
		p.hang(p.paint(bold, fmt.Sprintf("  %-*s", labelWidth-2, label)), labelWidth, text)
	}
}

// verbatim writes what may be copied, on one line.
func (p *Printer) verbatim(indent int, s style, text string) {
	if text != "" {
		fmt.Fprintln(p.Out, strings.Repeat(" ", indent)+p.paint(s, text))
	}
}

// table writes columns as kubectl does. An empty cell becomes "-", so that awk counts right.
func (p *Printer) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			if row[i] = Clean(row[i]); row[i] == "" {
				row[i] = "-"
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s", widths[i]+2, cell)
		}
		fmt.Fprintln(p.Out, strings.TrimRight(line.String(), " "))
	}
}

func (p *Printer) age(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(p.Now.Sub(since), 0))
}
