package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

// startServe runs the serve command until it is ready. Stop returns its result.
func startServe(t *testing.T, args ...string) (output string, stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	root, result := rootCommand(), make(chan error, 1)
	root.SetArgs(append([]string{"serve"}, args...))
	root.SetOut(writer)
	go func() {
		result <- root.ExecuteContext(ctx)
		writer.Close()
	}()
	for lines := bufio.NewScanner(reader); !strings.Contains(output, "# Ready") && lines.Scan(); {
		output += lines.Text() + "\n"
	}
	return output, func() error {
		cancel()
		return <-result
	}
}

func servedNodes(t *testing.T, dir string) (nodes []servedNode) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, "nodes.json"))
	if err == nil {
		err = json.Unmarshal(content, &nodes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return nodes
}

func TestServeOffersEveryKindOfNode(t *testing.T) {
	dir := t.TempDir()
	output, stop := startServe(t, "--dir", dir, "--devices=false", "--uniform=2", "--switch=emptypages")
	if want := "export AZURE_CREDENTIAL_FILE='" + dir + "/azure.json'"; !strings.Contains(output, want) {
		t.Errorf("the output lacks %q:\n%s", want, output)
	}
	nodes := servedNodes(t, dir)
	if len(nodes) != 5 {
		t.Fatalf("got %d nodes, want 5", len(nodes))
	}
	for _, node := range nodes {
		req, _ := http.NewRequest(http.MethodGet, node.MetadataURL+"/metadata/instance/compute/resourceId?api-version=2021-02-01&format=text", nil)
		req.Header.Set("Metadata", "true")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		id, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if "azure://"+string(id) != node.ProviderID {
			t.Errorf("the metadata of %s names %s", node.ProviderID, id)
		}
	}
	if err := stop(); err != nil {
		t.Error(err)
	}
}

func TestServeRemovesItsDevices(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	_, stop := startServe(t, "--dir", dir)
	osDisk := filepath.Join(servedNodes(t, dir)[0].DevRoot, "sda")
	if info, err := os.Stat(osDisk); err != nil || info.Mode()&os.ModeDevice == 0 {
		t.Errorf("%s is not a device: %v", osDisk, err)
	}
	if err := stop(); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("left %v, want only the three configuration files", left)
	}
}

func TestServeExplainsBadInput(t *testing.T) {
	cluster := t.TempDir()
	if err := os.WriteFile(filepath.Join(cluster, "azure.json"), []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string]string{
		"--listen=0.0.0.0:0": "only a loopback",
		"--switch=Nope":      `no switch named "Nope"`,
		"--size=Huge":        "Standard_D8s_v3",
		"--zone=9":           `zone "9"`,
		"--uniform=-1":       "--uniform cannot be negative",
		"--latency=-1s":      "cannot be negative",
		"--vm-write-p99=1ms": "its median",
		"--dir=" + cluster:   "choose another --dir",
	} {
		_, stop := startServe(t, "--devices=false", flag)
		if err := stop(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", flag, err, want)
		}
	}
}
