// Package guest_test runs the built node plugin on a real SCSI and NVMe stack.
// On the host, the test binary boots a QEMU guest; in the guest, it runs the
// tests, and plugs disks in and out through QEMU's monitor. Use `make test-guest`.
package guest_test

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	insideVariable = "AZDISK_IN_GUEST"
	passed         = "the guest's tests ended with status 0"
	// images is how many empty disk images the guest has to draw on.
	images = 64
)

var (
	tools = []string{
		"mount", "blkid", "mkfs.ext4", "e2fsck", "resize2fs", "mkfs.xfs", "mkfs.btrfs", "btrfs", "secilc",
	}
	modules = []string{
		"virtio_pci", "virtio_console", "virtio_scsi", "sd_mod", "loop", "crc32c_generic", "ext4", "xfs", "btrfs",
		"nvme", "nvme_tcp", "nvmet_tcp",
	}
)

const initScript = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/tools:/bin ` + insideVariable + `=1
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
for module in $(cat /modules/order); do insmod /modules/$module 2>/dev/null; done
mount -t configfs config /sys/kernel/config; ip link set lo up; uname -sr
/guest.test -test.v -test.timeout 30m -test.run "$(cat /selection)"
status=$?
[ $status = 0 ] || { tail -n 40 /tmp/plugin.log; dmesg | tail -n 40; }
echo "the guest's tests ended with status $status"
poweroff -f
`

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	switch {
	case os.Getenv(insideVariable) != "":
		if err = setUpGuest(); err == nil {
			os.Exit(m.Run())
		}
	case os.Getenv("AZDISK_GUEST_KERNEL") == "":
		fmt.Println("these tests run only in a guest: use `make test-guest`")
	default:
		err = boot(os.Getenv("AZDISK_GUEST_KERNEL"), os.Getenv("AZDISK_GUEST_PLUGIN"))
	}
	if err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
}

func boot(kernelDir, plugin string) error {
	dir, err := os.MkdirTemp("", "azdisk-guest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kernels, _ := filepath.Glob(filepath.Join(kernelDir, "boot/vmlinuz-*"))
	if len(kernels) != 1 {
		return fmt.Errorf("want one kernel in %s, found %d", kernelDir, len(kernels))
	}
	release := strings.TrimPrefix(filepath.Base(kernels[0]), "vmlinuz-")
	if err := packRoot(dir, kernelDir, release, plugin); err != nil {
		return err
	}
	for i := range images {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint("disk", i)), nil, 0o600); err != nil {
			return err
		}
	}
	qemu := exec.Command("qemu-system-x86_64", qemuArguments(kernels[0])...)
	qemu.Dir, qemu.Stderr, qemu.SysProcAttr = dir, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := qemu.StdoutPipe()
	runtime.LockOSThread()
	if err := errors.Join(err, qemu.Start()); err != nil {
		return err
	}
	verdict := errors.New("the guest did not report success")
	for lines := bufio.NewScanner(console); lines.Scan(); {
		fmt.Println(lines.Text())
		if lines.Text() == passed {
			verdict = nil
		}
	}
	return errors.Join(qemu.Wait(), verdict)
}

func qemuArguments(kernel string) []string {
	processor := "-accel tcg -cpu max"
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0); err == nil && kvm.Close() == nil && regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus) {
		processor = "-accel kvm -cpu host"
	}
	args := strings.Fields(processor + ` -machine pc -m 1280 -smp 1 -nodefaults -nic none -display none -serial stdio -no-reboot -initrd root.cpio
		-chardev socket,id=monitor,path=qmp,server=on,wait=off -mon chardev=monitor,mode=control
		-chardev socket,id=line,path=qmp -device virtio-serial-pci -device virtserialport,chardev=line,nr=1
		-blockdev null-co,node-name=scratch,read-zeroes=on -device nvme,serial=scratch,drive=scratch`)
	for _, c := range controllers {
		told := map[bool]string{true: "on", false: "off"}[c.tellsGuest]
		args = append(args, "-device", fmt.Sprintf("virtio-scsi-pci,id=%s,addr=%s,hotplug=%s,param_change=%[3]s", c.name, c.slot, told))
	}
	return append(args, "-kernel", kernel, "-append", "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off cryptomgr.notests security=selinux audit=0")
}

// packRoot makes the guest's root filesystem from the host's own tools.
func packRoot(dir, kernelDir, release, plugin string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	files := map[string]string{"guest.test": self, "tools/azdisk-csi": plugin}
	for _, tool := range append(tools, "busybox") {
		if files["tools/"+tool], err = exec.LookPath(tool); err != nil {
			return err
		}
	}
	files["bin/busybox"] = files["tools/busybox"]
	for _, program := range slices.Collect(maps.Values(files)) {
		// ldd fails on a static program, which needs nothing.
		needed, _ := exec.Command("ldd", program).Output()
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(needed), -1) {
			files[library] = library
		}
	}
	plan, err := exec.Command("modprobe", append([]string{"-d", kernelDir, "-S", release, "--show-depends", "-a"}, modules...)...).Output()
	if err != nil {
		return fmt.Errorf("list the guest's modules: %w", err)
	}
	var order []string
	for _, module := range regexp.MustCompile(`/\S+\.ko\S*`).FindAllString(string(plan), -1) {
		if name := filepath.Base(module); !slices.Contains(order, name) {
			order, files["modules/"+name] = append(order, name), module
		}
	}
	contents := map[string][]byte{
		"init": []byte(initScript), "modules/order": []byte(strings.Join(order, "\n")), "selection": []byte(flag.Lookup("test.run").Value.String()),
		"proc/.keep": nil, "sys/.keep": nil, "dev/.keep": nil, "tmp/.keep": nil, "etc/fstab": nil,
	}
	for name, source := range files {
		if contents[name], err = os.ReadFile(source); err != nil {
			return err
		}
	}
	for name, content := range contents {
		path := filepath.Join(dir, "root", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755)); err != nil {
			return err
		}
	}
	pack := exec.Command("sh", "-c", "find . | cpio --quiet -o -H newc -R 0:0 >../root.cpio")
	pack.Dir, pack.Stderr = filepath.Join(dir, "root"), os.Stderr
	return pack.Run()
}
