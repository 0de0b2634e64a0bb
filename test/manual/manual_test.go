// Package manual checks that the manual holds together, and with the code.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

var repository = os.DirFS("../..")

// eachFile visits the repository's files with one of these extensions.
func eachFile(t *testing.T, extensions []string, visit func(name, text string)) {
	t.Helper()
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, name) {
			return fs.SkipDir
		}
		if err == nil && slices.Contains(extensions, path.Ext(name)) {
			visit(name, read(t, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var (
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// checkTarget requires a file to exist, and to have the heading that the anchor names.
func checkTarget(t *testing.T, from, file, anchor string) {
	t.Helper()
	if _, err := fs.Stat(repository, file); err != nil {
		t.Errorf("%s points at %s, which does not exist", from, file)
		return
	}
	if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, file), -1), func(found []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == anchor
	}) {
		t.Errorf("%s points at #%s, which %s lacks", from, anchor, file)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	source := regexp.MustCompile("`((?:cmd|driver|vmset|diskmanager|internal|deploy|test)/[\\w./-]+)`")
	eachFile(t, []string{".md"}, func(name, text string) {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			file := name
			if found[1] != "" {
				file = path.Join(path.Dir(name), found[1])
			}
			checkTarget(t, name, file, found[2])
		}
		for _, found := range source.FindAllStringSubmatch(text, -1) {
			checkTarget(t, name, path.Clean(found[1]), "")
		}
	})
}

func TestEveryPageThatTheCodeNamesExists(t *testing.T) {
	page := regexp.MustCompile(`\b(docs/[\w/-]+\.md)(?:#([\w-]+))?`)
	eachFile(t, []string{".go", ".yaml", ".txt", ".sh", ".mk"}, func(name, text string) {
		if strings.HasSuffix(name, "_test.go") {
			return
		}
		for _, found := range page.FindAllStringSubmatch(text, -1) {
			checkTarget(t, name, found[1], found[2])
		}
	})
}

func TestTheReasonsAreThoseOfTheManual(t *testing.T) {
	var documented []reason.Reason
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?`) \\|").FindAllStringSubmatch(read(t, reason.Manual), -1) {
		for name := range strings.SplitSeq(row[1], ", ") {
			documented = append(documented, reason.Reason(strings.Trim(name, "`")))
		}
	}
	for _, why := range reason.All() {
		if !slices.Contains(documented, why) {
			t.Errorf("%s has no row in %s", why, reason.Manual)
		}
	}
	for _, why := range documented {
		if !slices.Contains(reason.All(), why) {
			t.Errorf("%s has a row for %s, which is no reason", reason.Manual, why)
		}
	}
}

func TestTheTestsThatTheManualNamesExist(t *testing.T) {
	var code strings.Builder
	eachFile(t, []string{".go"}, func(_, text string) { code.WriteString(text) })
	eachFile(t, []string{".md"}, func(page, text string) {
		for _, found := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), "func "+found[1]+"(") {
				t.Errorf("%s names %s, which does not exist", page, found[1])
			}
		}
	})
}
