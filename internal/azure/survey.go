package azure

import (
	"context"
	"iter"
	"net/url"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

// providerRefill is how often the providers add to their buckets.
const providerRefill = time.Minute

// Survey lists resources for a tool that runs beside the controller. The providers'
// budgets belong to the whole subscription, so it pauses before it drains one.
type Survey struct {
	client *Client
	// onPause is told before each pause.
	onPause func(time.Duration)
}

// Survey starts a survey.
func (c *Client) Survey(onPause func(time.Duration)) *Survey {
	return &Survey{client: c, onPause: onPause}
}

// Disks lists the disks of a group.
func (s *Survey) Disks(ctx context.Context, group Group) iter.Seq2[Disk, error] {
	return survey(ctx, s, s.client.diskListing(ID{Group: group}), diskFromSDK)
}

// Snapshots lists the snapshots of a group.
func (s *Survey) Snapshots(ctx context.Context, group Group) iter.Seq2[Snapshot, error] {
	return survey(ctx, s, s.client.snapshotListing(group), snapshotFromSDK)
}

// Siblings lists the VMs of Client.VMPages. Only a scale set's can come WithRuntime.
func (s *Survey) Siblings(ctx context.Context, vm ID, depth Depth) iter.Seq2[VM, error] {
	list := s.client.vmListing(vm)
	if vm.ScaleSet == "" {
		return survey(ctx, s, list, vmFromSDK)
	}
	if depth == WithRuntime {
		list.pathAndQuery += "&$expand=instanceView"
	}
	return survey(ctx, s, list, scaleSetVMFromSDK)
}

// Runtimes lists a subscription's plain VMs with only their ID and Runtime. No listing of a group has the latter.
func (s *Survey) Runtimes(ctx context.Context, subscription string) iter.Seq2[VM, error] {
	list := computeListing(apiListVMs, subscription, "virtualMachines?statusOnly=true&api-version="+url.QueryEscape(s.client.versions.VirtualMachines))
	return survey(ctx, s, list, func(sdk *armcompute.VirtualMachine) (vm VM, err error) {
		if view := value(sdk.Properties).InstanceView; view != nil {
			vm.Runtime = runtimeFromSDK(view.Statuses, view.Disks, view.Extensions)
		}
		vm.ID, err = ParseVMID(value(sdk.ID))
		return vm, err
	})
}

func survey[Item, T any](ctx context.Context, s *Survey, list listing, convert func(*Item) (T, error)) iter.Seq2[T, error] {
	return each(func(yield func(Page[T], error) bool) {
		for page, err := range pages(WithPriority(ctx, Background), s.client, list, convert) {
			if !yield(page, err) || !page.More {
				return
			}
			if page.BudgetLow {
				s.onPause(providerRefill)
				if err := pause.For(ctx, providerRefill); err != nil {
					yield(Page[T]{}, err)
					return
				}
			}
		}
	})
}
