package vmset

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/vmsize"
)

// sizeRetry is how soon the list is read again after it failed or lacked a size.
const sizeRetry = 30 * time.Minute

// sizes says what each VM size allows: by Azure's list or, while that is not at hand, by the built-in
// table. The list takes seconds, and a role that is assigned on a resource group may not read it.
type sizes struct {
	client *azure.Client
	log    *slog.Logger
	// background runs work until the Attacher closes.
	background func(work func(context.Context))

	mu      sync.Mutex
	regions map[string]regionSizes
}

type regionSizes struct {
	byName  map[string]azure.Size
	askedAt time.Time
}

// of returns what the VM's size allows, or the zero Size if that is not known. It never waits for Azure.
func (s *sizes) of(vm azure.VM) azure.Size {
	subscription, location := vm.ID.Group.Subscription, azure.NormalLocation(vm.Location)
	key := strings.ToLower(subscription) + "/" + location
	s.mu.Lock()
	defer s.mu.Unlock()
	region := s.regions[key]
	if size, listed := region.byName[strings.ToLower(vm.Size)]; listed {
		return size
	}
	if time.Since(region.askedAt) >= sizeRetry {
		s.regions[key] = regionSizes{region.byName, time.Now()}
		s.background(func(ctx context.Context) { s.list(ctx, key, subscription, location) })
	}
	if size, known := vmsize.Lookup(vm.Size); known {
		// The table does not say which sizes refuse Premium disks.
		return azure.Size{MaxDataDisks: size.DataDisks, PremiumIO: true}
	}
	return azure.Size{}
}

func (s *sizes) list(ctx context.Context, key, subscription, location string) {
	byName, err := s.client.Sizes(azure.WithPriority(ctx, azure.Normal), subscription, location)
	if err != nil {
		s.log.InfoContext(ctx, "VM sizes cannot be listed, so the built-in table gives their limits", "error", err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions[key] = regionSizes{byName, time.Now()}
}
