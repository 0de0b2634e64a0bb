package guest_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// smallestPolicy has just what the kernel demands, and labels filesystems as a real one does. It is not enforced.
const smallestPolicy = `(handleunknown allow) (mls true)
(class process (transition dyntransition)) (classorder (process))
(sid kernel) (sid security) (sid unlabeled) (sid fs) (sid file) (sidorder (kernel security unlabeled fs file))
(sensitivity s0) (sensitivityorder (s0)) (category c1) (category c2) (categoryorder (c1 c2)) (sensitivitycategory s0 (c1 c2))
(user system_u) (role object_r) (type any_t) (type container_file_t) (roletype object_r any_t) (roletype object_r container_file_t)
(userrole system_u object_r) (userlevel system_u (s0)) (userrange system_u ((s0) (s0 (c1 c2))))
(context any (system_u object_r any_t ((s0) (s0))))
(sidcontext kernel any) (sidcontext security any) (sidcontext unlabeled any) (sidcontext fs any) (sidcontext file any)
(fsuse xattr ext4 any) (fsuse xattr xfs any) (fsuse xattr btrfs any)
(allow any_t self (process (transition)))`

func TestAnSELinuxContextTakesEffectOrTheStageFails(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0:c1,c2"
	labelled := func(d *disk, kind string) pod {
		p := d.pod(kind, d.lun)
		p.VolumeCapability.GetMount().MountFlags = []string{`context="` + label + `"`}
		return p
	}
	check(t, os.WriteFile("/tmp/policy.cil", []byte(smallestPolicy), 0o600))
	if output, err := exec.Command("secilc", "-o", "/tmp/policy", "-f", "/dev/null", "/tmp/policy.cil").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	policy, err := os.ReadFile("/tmp/policy")
	check(t, errors.Join(err, unix.Mount("selinuxfs", "/sys/fs/selinux", "selinuxfs", 0, "")))
	set(t, "/sys/fs/selinux/load", string(policy))

	// The node has SELinux, and the plugin's container shows no sign of it.
	check(t, unix.Unmount("/sys/fs/selinux", 0))
	p := labelled(newDisk(t, sizes["ext4"]).plug(talkative, 0), "ext4")
	if err := p.tryStart(); err == nil || !strings.Contains(err.Error(), "ContextNotApplied") {
		t.Fatalf("got %v, want ContextNotApplied", err)
	}
	p.wantNoMounts()

	// This is what the chart adds for seLinuxMount.
	check(t, errors.Join(unix.Mount("selinuxfs", "/sys/fs/selinux", "selinuxfs", 0, ""), os.MkdirAll("/etc/selinux", 0o755), os.WriteFile("/etc/selinux/config", nil, 0o644)))
	for i, kind := range []string{"ext4", "xfs", "btrfs"} {
		p := labelled(newDisk(t, sizes[kind]).plug(talkative, i+1), kind).start().holding("kept")
		seen := make([]byte, 256)
		_, err := unix.Getxattr(p.file(), "security.selinux", seen)
		if err != nil || unix.ByteSliceToString(seen) != label {
			t.Fatalf("a file on %s is labelled %q, %v", kind, unix.ByteSliceToString(seen), err)
		}

		// The kernel lets only a mount with the same context reach a filesystem that is held.
		holder, err := unix.OpenTree(unix.AT_FDCWD, p.StagingTargetPath, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		check(t, err)
		p.stop()
		if err := os.WriteFile(fmt.Sprint("/proc/self/fd/", holder, "/late"), nil, 0o600); !errors.Is(err, unix.EROFS) {
			t.Fatalf("after the unstage of %s, its holder's write gave %v", kind, err)
		}
		p.start().reads("kept").holding("more")
		check(t, unix.Close(holder))
		p.stop()
	}
}
