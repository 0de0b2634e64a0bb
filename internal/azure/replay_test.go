package azure_test

import (
	"testing"

	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
)

func TestRecordedTrafficReplays(t *testing.T) {
	total := 0
	for name, interactions := range recorded.All(t) {
		t.Run(name, func(t *testing.T) { recorded.Replay(t, interactions) })
		total += len(interactions)
	}
	t.Logf("replayed %d interactions", total)
}
