//go:build e2e

package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A reader runs the manual's commands as they stand, in a folder that has deploy/ and the values that the manual has them write.
type reader struct {
	t   *testing.T
	dir string
	env []string
}

func newReader(t *testing.T, env ...string) reader {
	r := reader{t, t.TempDir(), append(env, "HTTPS_PROXY=http://127.0.0.1:3128", "SSL_CERT_FILE="+inLab("azure/ca.pem"))}
	deploy, err := filepath.Abs("../../deploy")
	if err == nil {
		err = os.Symlink(deploy, filepath.Join(r.dir, "deploy"))
	}
	if err == nil {
		// The two files have no key in common, so they can be joined line by line.
		login := run(t, "jq", "--raw-output", `to_entries[] | "\(.key): \(.value | tojson)"`, inLab("azure/login-workload.json"))
		err = os.WriteFile(filepath.Join(r.dir, "azdisk.yaml"), []byte(read(t, "lab/values.yaml")+login), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// follow runs the commands under a heading, and returns what they print.
func (r reader) follow(page, heading string) (printed string) {
	r.t.Helper()
	_, section, _ := strings.Cut(read(r.t, page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	blocks := shellBlock.FindAllStringSubmatch(section, -1)
	if len(blocks) == 0 {
		r.t.Fatalf("%s has no commands under %q", page, heading)
	}
	for _, block := range blocks {
		out, err := try("", append(append([]string{"env", "--chdir", r.dir}, r.env...), "bash", "-euc", block[1])...)
		if printed += out; err != nil {
			r.t.Fatalf("%v\n%s", err, printed)
		}
	}
	return printed
}

// trialAsDocumented has the driver that is installed stand in for upstream.
func trialAsDocumented(t *testing.T) {
	const page = "../../docs/guides/trial.md"
	expectDenials(t) // The live check tries an update of the VM, which the role does not allow.
	awaitNoVolumes(t)
	s, r, pool := newSpace(t), newReader(t), vms(t)[2].ComputerName
	r.follow(page, "2. Install it")
	if report := strings.Join(strings.Fields(r.follow(page, "3. Check it")), " "); !strings.Contains(report, "ok pool") ||
		!strings.Contains(report, "ok identity") || !strings.Contains(report, "of node "+pool) {
		t.Errorf("preflight says: %s", report)
	}
	s.boundClaim("skuName: StandardSSD_ZRS", "1Gi")
	s.startPod("intruder", "data", "pool: azdisk-trial")
	r.follow(page, "4. Give it a volume")
	space{t, "default"}.assertHeldBy("data-trial-0", "trial-0")
	s.awaitEvent("intruder", "FailedAttachVolume", "is kept for the trial of azdisk")
	s.assertHeldBy("data")
	s.kubectl("delete", "pod/intruder")
	r.follow(page, "5. End it")
	s.await("csidrivers", "{.items[*].metadata.name}", "disk.csi.azure.com")
}
