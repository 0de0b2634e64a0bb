package testenv

import (
	"os"
	"strings"
	"testing"
)

// DocumentedRows reads the tables under one "## " heading of a Markdown file. It
// maps each `name` in a row's first cell to the row's other cells.
func DocumentedRows(tb testing.TB, path, heading string) map[string][]string {
	tb.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	_, section, found := strings.Cut(string(page), "\n## "+heading+"\n")
	if !found {
		tb.Fatalf("%s has no section %q", path, heading)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	rows := map[string][]string{}
	for line := range strings.Lines(section) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		for i, name := range strings.Split(cells[0], "`") {
			if i%2 == 1 {
				rows[name] = cells[1:]
			}
		}
	}
	return rows
}
