package staging

import (
	"os"
	"strings"
	"testing"
)

func TestEveryRefusalIsDocumentedUnderItsCode(t *testing.T) {
	page, err := os.ReadFile("../../../docs/explanation/data-safety.md")
	if err != nil {
		t.Fatal(err)
	}
	_, passing, _ := strings.Cut(string(page), "have the code `Unavailable`")
	passing, lasting, _ := strings.Cut(passing, "have the code `FailedPrecondition`")
	for reason, passes := range passingRefusals {
		if table := map[bool]string{true: passing, false: lasting}[passes]; !strings.Contains(table, "\n| `"+reason+"` |") {
			t.Errorf("%s has no row in the right table", reason)
		}
	}
}
