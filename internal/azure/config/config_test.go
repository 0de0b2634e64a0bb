package config

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"pgregory.net/rapid"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const (
	secretValue = "hunter2~Q.z"
	cleanJSON   = `{
  "cloud": "AzurePublicCloud",
  "tenantId": "tenant",
  "subscriptionId": "sub",
  "resourceGroup": "rg",
  "location": "eastus2",
  "aadClientId": "client",
  "aadClientSecret": "hunter2~Q.z",
  "cloudProviderBackoff": true,
  "cloudProviderBackoffRetries": 4,
  "nodeResourceGroups": ["a", "b"],
  "nodeTags": {"cluster": "prod"}
}
`
	cleanYAML = `cloud: AzurePublicCloud
tenantId: tenant
subscriptionId: sub
resourceGroup: rg
location: eastus2
aadClientId: client
aadClientSecret: hunter2~Q.z
cloudProviderBackoff: yes
cloudProviderBackoffRetries: 4
nodeResourceGroups:
  - a
  - b
nodeTags:
  cluster: prod
`
)

func parse(text string, env map[string]string) (*Config, error) {
	return (&Source{Getenv: func(key string) string { return env[key] }}).parse("azure.json", []byte(text))
}

func edit(old, with string) string     { return strings.Replace(cleanJSON, old, with, 1) }
func editYAML(old, with string) string { return strings.Replace(cleanYAML, old, with, 1) }
func adding(line string) string        { return edit("{\n", "{\n"+line+",\n") }

func utf16(order unicode.Endianness, bom unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, bom).NewEncoder().String(cleanJSON)
	return text
}

func utf32Text(order utf32.Endianness) string {
	text, _ := utf32.UTF32(order, utf32.UseBOM).NewEncoder().String(cleanJSON)
	return text
}

func TestOrdinaryWaysOfWritingTheFileMeanTheSame(t *testing.T) {
	want := &Config{
		Origin: "azure.json", Cloud: "AzurePublicCloud", SubscriptionID: "sub", ResourceGroup: "rg", Location: "eastus2",
		NodeResourceGroups: []string{"a", "b"}, NodeTags: map[string]string{"cluster": "prod"},
		Backoff:     Backoff{Enabled: true, Retries: 4, Duration: 5 * time.Second, Exponent: 1.5, Jitter: 1},
		Credentials: Credentials{TenantID: "tenant", ClientID: "client", ClientSecret: secretValue},
	}
	for name, text := range map[string]string{
		"JSON":                cleanJSON,
		"YAML":                cleanYAML,
		"YAML with markers":   "---\n# note\n" + cleanYAML + "---\n",
		"byte-order mark":     "\ufeff" + cleanJSON,
		"CRLF":                strings.ReplaceAll(cleanYAML, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(cleanYAML, "\n", "\r"),
		"UTF-16 LE":           utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE":           utf16(unicode.BigEndian, unicode.UseBOM),
		"tabs":                strings.ReplaceAll(cleanJSON, "  ", "\t"),
		"no-break spaces":     strings.ReplaceAll(cleanJSON, "  ", "\u00a0"),
		"no-break YAML":       strings.ReplaceAll(cleanYAML, " ", "\u00a0"),
		"key case":            edit("subscriptionId", "SubscriptionID"),
		"spaces in a key":     edit(`"resourceGroup"`, `" resourceGroup "`),
		"spaces in a value":   edit(`"rg"`, "\" rg\u200b\\n\""),
		"quoted boolean":      edit("true", `"True"`),
		"quoted number":       edit("4", `"4"`),
		"number with a point": edit("4", "4.0"),
		"display name":        edit("eastus2", "East US 2"),
		"list as text":        edit(`["a", "b"]`, `"a, b"`),
		"comments":            "// header\n" + adding(`/* it's "x" */ "vmType": "http://x" // why`+"\n"),
		"hash comment":        "# header\n" + cleanJSON,
		"trailing comma":      edit("}\n}", "},\n}"),
		"single quotes":       strings.ReplaceAll(cleanJSON, `"`, "'"),
		"same key twice":      adding(`"ResourceGroup": "rg"`),
		"nulls and blanks":    adding(`"auxiliaryTokenProvider": null, "vmCacheTTLInSeconds": ""`),
		"surrogate pair":      adding(`"tags": "\ud83d\ude00\/"`),
		"comments and quotes": "// it's ours\n" + strings.ReplaceAll(adding(`"vmType": "a//b/*" /* why */`), `"`, "'"),
		"bare keys and a URL": adding("vmType: http://x"),
		"no spaces":           strings.Join(strings.Fields(cleanJSON), ""),
		"tabs around it":      "\t" + cleanJSON + "\t\n",
		"colon on a new line": edit(`"location":`, "\"location\"\n:"),
		"comment at the end":  cleanJSON + "// no line break",
		"YAML alias":          "x: &groups [a, b]\n" + editYAML("\n  - a\n  - b", " *groups"),
		"the provider's keys": adding(`"vnetResourceGroup": "n", "nsgCacheTTLInSeconds": 1, "plsCacheTTLInSeconds": 1, "tags": "a=b",
			"tagsMap": {"a": "b"}, "cloudProviderBackoffMode": "v2", "networkResourceSubscriptionID": "s", "cloudConfigType": "merge",
			"diskRateLimit": {"cloudProviderRateLimit": true}, "availabilitySetsCacheTTLInSeconds": 9, "vmType": "vmss", "auxiliaryTokenProvider": {"future": 1}`),
	} {
		got, err := parse(text, nil)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: (-want +got)\n%s", name, diff)
		}
	}
}

func TestABadFileIsRefusedWithItsCauseAndWithoutItsSecret(t *testing.T) {
	for name, c := range map[string]struct{ text, cause string }{
		"two values":         {adding(`"resourcegroup": "other"`), "line 6: resourceGroup is also set on line 2"},
		"misspelt key":       {edit("aadClientSecret", "aadClientSecert"), "did you mean aadClientSecret"},
		"snake case":         {adding(`"use_managed_identity_extension": true`), "did you mean useManagedIdentityExtension"},
		"misspelt inner key": {adding(`"apiVersions": {"vms": "2020-01-01"}`), "apiVersions takes only the keys"},
		"smart quoted key":   {edit(`"location"`, "“location”"), "typographic quotes"},
		"smart quoted value": {editYAML(secretValue, "“"+secretValue+"”"), "aadClientSecret is in typographic quotes"},
		"one smart quote":    {edit(secretValue+`"`, secretValue+"”"), "line 8 has typographic quotes"},
		"missing comma":      {edit(secretValue+`",`, secretValue+`"`), "line 9: a comma is missing"},
		"cut short":          {cleanJSON[:len(cleanJSON)-3], "ends too early"},
		"twice":              {cleanJSON + cleanJSON, "more text after"},
		"backslash":          {adding(`"aadClientCertPath": "C:\k"`), "backslash"},
		"quiet backslash":    {adding(`"aadClientCertPath": "C:\temp"`), "aadClientCertPath holds a line break or a control"},
		"not a boolean":      {edit("true", `"maybe"`), "cloudProviderBackoff must be true or false"},
		"decimal comma":      {adding(`"cloudProviderBackoffExponent": "1,5"`), "cloudProviderBackoffExponent must be a number"},
		"fraction":           {edit("4", "4.5"), "whole number"},
		"secret as a list":   {edit(`"`+secretValue+`"`, `["`+secretValue+`"]`), "aadClientSecret must be a single value"},
		"YAML alias":         {editYAML(secretValue, "*hunter2"), "put the value in quotes"},
		"YAML anchor":        {editYAML(secretValue, "&hunter2"), "put the value in quotes"},
		"YAML tag":           {editYAML(secretValue, "!hunter2"), "put the value in quotes"},
		"YAML tab":           {editYAML("  cluster", "\tcluster"), "indented with a tab"},
		"lost indent":        {editYAML("  cluster", "cluster"), "nodeTags has nothing under it"},
		"code fence":         {"```json\n" + cleanJSON + "```\n", "line 1 is a Markdown code fence"},
		"two documents":      {cleanYAML + "---\n" + cleanYAML, "second YAML document"},
		"no space":           {edit(`"aadClientSecret": "`+secretValue+`"`, "aadClientSecret:"+secretValue), "runs into its value"},
		"base64":             {base64.StdEncoding.EncodeToString([]byte(cleanJSON)), "base64"},
		"a list":             {"[" + cleanJSON + "]", "one JSON or YAML object"},
		"Latin-1":            {edit(`"rg"`, "\"r\xe9\""), "line 5 is not UTF-8"},
		"UTF-16, no mark":    {utf16(unicode.LittleEndian, unicode.IgnoreBOM), "UTF-16 with no byte-order mark"},
		"UTF-32 LE":          {utf32Text(utf32.LittleEndian), "save the file as UTF-8 (UTF-32"},
		"UTF-32 BE":          {utf32Text(utf32.BigEndian), "save the file as UTF-8 (UTF-32"},
		"no subscription":    {edit(`"sub"`, `""`), "subscriptionId is missing"},
		"group as a path":    {edit(`"rg"`, `"/subscriptions/s/resourceGroups/rg"`), "resourceGroup must be the name"},
		"unknown cloud":      {edit("AzurePublicCloud", "AzureBleuCloud"), "cloud must be"},
		"misspelt cloud":     {edit("AzurePublicCloud", "AzureChina"), "cloud must be"},
		"stack, no endpoint": {edit("AzurePublicCloud", "AzureStackCloud"), "resourceManagerEndpoint or AZURE_ENVIRONMENT_FILEPATH"},
		"plain HTTP":         {adding(`"resourceManagerEndpoint": "http://arm.example"`), "must be an https URL"},
		"too large":          {cleanJSON + strings.Repeat(" ", maxBytes), "larger than the limit"},
		"too deep":           {adding(`"x": ` + strings.Repeat("[", 100) + strings.Repeat("]", 100)), "levels deep"},
		"too deep in YAML":   {cleanYAML + "x: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "levels deep"},
		"alias of itself":    {cleanYAML + "x: &x [*x]", "levels deep"},
		"aliases of a list": {
			"x: &x [" + strings.Repeat("a,", 55_000) + "]\n" + strings.Repeat("nodeResourceGroups: *x\n", 4_800), "aliases expand to more than",
		},
		"aliases of a text": {
			"x: &x " + strings.Repeat(secretValue, 10_000) + "\nnodeResourceGroups: [" + strings.Repeat("*x,", 36_000) + "]", "aliases expand to more than",
		},
	} {
		_, err := parse(c.text, nil)
		if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), "azure.json") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want an error that names the file and says %q", name, err, c.cause)
		}
	}
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "azure.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheSecretComesBeforeTheFile(t *testing.T) {
	down, forbidden := errors.New("the API is down"), fault.Denied.Errorf("no right to read it")
	absent := filepath.Join(t.TempDir(), "absent")
	file := write(t, cleanJSON)
	for name, c := range map[string]struct {
		secret, path, wantGroup string
		secretErr, wantErr      error
	}{
		"both":                    {secret: edit(`"rg"`, `"from-secret"`), path: file, wantGroup: "from-secret"},
		"no Secret":               {path: file, wantGroup: "rg"},
		"blank Secret":            {secret: "\n", path: file, wantGroup: "rg"},
		"forbidden Secret":        {secretErr: forbidden, path: file, wantGroup: "rg"},
		"the API is down":         {secretErr: down, path: file, wantErr: down},
		"nothing":                 {path: absent, wantErr: ErrNotFound},
		"empty file":              {path: write(t, ""), wantErr: ErrNotFound},
		"unreadable is not empty": {secretErr: forbidden, path: absent, wantErr: forbidden},
	} {
		source := &Source{
			Secret: func(context.Context) ([]byte, bool, error) { return []byte(c.secret), c.secret != "", c.secretErr },
			Getenv: func(key string) string { return map[string]string{"AZURE_CREDENTIAL_FILE": c.path}[key] },
		}
		got, err := source.Load(t.Context())
		switch {
		case !errors.Is(err, c.wantErr) || (c.secretErr != nil && errors.Is(err, ErrNotFound)):
			t.Errorf("%s: got %v, want %v", name, err, c.wantErr)
		case err != nil && !errors.Is(err, down) && !strings.Contains(err.Error(), c.path):
			t.Errorf("%s: %v does not name the file", name, err)
		case err == nil && (got.ResourceGroup != c.wantGroup || (len(got.Warnings) > 0) != (c.secretErr != nil)):
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestARunningDriverKeepsToItsSource(t *testing.T) {
	var secret string
	var failure error
	file := write(t, cleanJSON)
	started := func() *Source {
		source := &Source{
			Secret: func(context.Context) ([]byte, bool, error) { return []byte(secret), secret != "", failure },
			Getenv: func(key string) string { return map[string]string{"AZURE_CREDENTIAL_FILE": file}[key] },
		}
		if _, err := source.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		return source
	}
	onFile := started()
	secret = cleanJSON
	onSecret := started()
	if got, err := onFile.Load(t.Context()); err != nil || got.Origin != file {
		t.Errorf("with a new Secret: got %+v, %v", got, err)
	}
	secret = ""
	if _, err := onSecret.Load(t.Context()); err == nil {
		t.Error("the file took the place of a deleted Secret")
	}
	failure = errors.New("the API is down")
	if _, err := onSecret.Load(t.Context()); !errors.Is(err, failure) {
		t.Errorf("got %v, want the API's failure", err)
	}
}

func TestTheEnvironmentOutranksTheFile(t *testing.T) {
	got, err := parse(cleanJSON, map[string]string{
		"AZURE_TENANT_ID": "t2", "AZURE_CLIENT_ID": "c2", "AZURE_CLIENT_SECRET": "s2\n", "AZURE_FEDERATED_TOKEN_FILE": "/token",
	})
	want := Credentials{TenantID: "t2", ClientID: "c2", ClientSecret: "s2", UseWorkloadIdentity: true, FederatedTokenFile: "/token"}
	if err != nil || got.Credentials != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEachCloudHasItsEndpointAndVersions(t *testing.T) {
	env := map[string]string{"AZURE_ENVIRONMENT_FILEPATH": write(t, `{"name": "x", "resourceManagerEndpoint": "https://stack.example/", "tokenAudience": "a"}`)}
	for _, c := range []struct {
		cloud, endpoint, disks string
	}{
		{cloud: `""`, endpoint: "https://management.azure.com"},
		{cloud: `"AZURECHINACLOUD"`, endpoint: "https://management.chinacloudapi.cn"},
		{cloud: `"Azure US Government"`, endpoint: "https://management.usgovcloudapi.net"},
		{cloud: `"AzureCloud", "resourceManagerEndpoint": "http://localhost:7788/"`, endpoint: "http://localhost:7788"},
		{cloud: `"AzureStackCloud"`, endpoint: "https://stack.example", disks: "2019-03-01"},
		{cloud: `"AzureStackCloud", "apiVersions": {"disks": "2020-06-30"}`, endpoint: "https://stack.example", disks: "2020-06-30"},
		{cloud: `"AzureStackCloud", "disableAzureStackCloud": true`, endpoint: "https://stack.example"},
	} {
		got, err := parse(edit(`"AzurePublicCloud"`, c.cloud), env)
		if err != nil || got.ResourceManager() != c.endpoint || got.APIVersions.Disks != c.disks ||
			got.IsAzureStack() != (c.disks != "") || len(got.Warnings) > 0 {
			t.Errorf("%s: got %+v, %v", c.cloud, got, err)
		}
	}
}

func TestAPrintedConfigHidesItsSecrets(t *testing.T) {
	config, err := parse(cleanJSON, nil)
	if err != nil {
		t.Fatal(err)
	}
	encoded, _ := json.Marshal(config)
	if printed := fmt.Sprintf("%v %+v %#v %s", config, config, config, encoded); strings.Contains(printed, secretValue) {
		t.Errorf("the secret shows in %s", printed)
	}
}

func init() { testenv.SeedProperties() }

func checkParse(t interface{ Fatalf(string, ...any) }, text string) {
	config, err := parse(text, nil)
	if err == nil && (config.SubscriptionID == "" || strings.ContainsAny(config.ResourceGroup+config.Location, "/ \n")) {
		t.Fatalf("accepted %+v", config)
	}
}

// The YAML parser reads JSON too, and must not change what a JSON string holds.
func TestAnyPasswordInJSONIsReadExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		awkward := rapid.SampledFrom([]string{"//", "/*", "*/", " #", ": ", "'", `"`, `\`, "\u00a0", "\u0085", "\u2028", "\x7f", "😀"})
		parts := rapid.SliceOf(rapid.OneOf(awkward, rapid.StringMatching(`[^\x{fffd}]`))).Draw(t, "parts")
		password := strings.Join(parts, "")
		quoted, _ := json.Marshal(password)
		got, err := parse(adding(`"aadClientCertPassword": `+string(quoted)), nil)
		if err != nil || string(got.Credentials.CertificatePassword) != password {
			t.Fatalf("%s was not read as %q: %v", quoted, password, err)
		}
	})
}

func TestADamagedFileIsRefusedOrSound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{cleanJSON, cleanYAML}).Draw(t, "file")
		for range rapid.IntRange(1, 4).Draw(t, "edits") {
			at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
			text = text[:at] + rapid.StringMatching(`[-\[\]{}:,"'&*!|>#/\\ \n\t\x00“a1]{0,3}`).Draw(t, "junk") + text[at+1:]
		}
		checkParse(t, text)
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{cleanJSON, cleanYAML, utf16(unicode.BigEndian, unicode.UseBOM), "a: &a [*a]\nnodeResourceGroups: *a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { checkParse(t, text) })
}
