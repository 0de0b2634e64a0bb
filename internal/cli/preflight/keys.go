package preflight

import (
	"context"
	"maps"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const readKeySet = compute + "diskEncryptionSets/read"

// checkKeySets checks the right to each disk encryption set that an attach or a create will name.
// Such a set is often outside the groups on which the role is assigned.
func (r *run) checkKeySets(ctx context.Context) {
	type use struct {
		id  azure.ID
		why string
	}
	uses := map[string]use{}
	note := func(text, why string) {
		if id, err := azure.ParseID(text, azure.TypeKeySet); err == nil {
			uses[id.Key()] = use{id, why}
		}
	}
	for _, class := range r.Classes.All() {
		if class.Ours {
			note(gather.Parameter(class.Parameters, "diskEncryptionSetID"), "StorageClass "+class.Name+" names it")
		}
	}
	for _, vm := range r.VMs.All() {
		note(vm.OSDiskEncryptionSetID, "data disks inherit it from the OS disk of VM "+vm.ID.ShortName())
	}
	for _, key := range slices.Sorted(maps.Keys(uses)) {
		keys := uses[key]
		patient, cancel := context.WithTimeout(ctx, r.Patience)
		roles, err := r.Azure.Permissions(patient, keys.id)
		cancel()
		switch {
		case err != nil && !fault.Is(err, fault.Denied):
			r.add("keys", Unknown, "key set %s: %v", keys.id.Name, err)
		case roles.Allow(readKeySet):
			r.add("keys", Pass, "the role covers key set %s", keys.id.Name)
		default:
			r.add("keys", Fail, "the role lacks %s on %s, and %s; assign the role on that key set", readKeySet, keys.id, keys.why)
		}
	}
}
