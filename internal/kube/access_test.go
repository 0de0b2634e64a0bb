package kube

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestStrangersCannotCrowdOutACallerThatWasLetIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := (&link{api: fakekube.New(fakekube.Options{})}).client(t).Gate("/metrics")
		for range 2 {
			if admitted, err := gate.Admits(t.Context(), fakekube.Allowed); !admitted {
				t.Fatal("it was turned away:", err)
			}
			time.Sleep(2 * grantMemory)
			for i := range 100 {
				go func() {
					if admitted, _ := gate.Admits(context.Background(), fmt.Sprint(i)); admitted {
						t.Error("a stranger was let in")
					}
				}()
			}
			synctest.Wait()
		}
		time.Sleep(time.Minute)
	})
}
