package recording

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
)

const (
	subscription = "/subscriptions/5ec2e700-1111-4222-8333-944445555666"
	compute      = subscription + "/resourceGroups/Secret-Group/providers/Microsoft.Compute"
	instance     = compute + "/virtualMachineScaleSets/secret-pool/virtualMachines/3"
)

func TestWrittenRecordingsHoldNothingOfTheirOwner(t *testing.T) {
	raw := []Interaction{{
		Request: Request{Method: http.MethodPut, URL: "https://secret.example" + instance + "?api-version=2025-04-01&sig=secret", Body: "not JSON: secret"},
		Response: Response{Code: 409, Headers: http.Header{
			"Azure-Asyncoperation":              {"https://secret.example" + subscription + "/providers/Microsoft.Compute/locations/eastus2/operations/secret?t=secret&api-version=1"},
			"X-Ms-Ratelimit-Remaining-Resource": {"Microsoft.Compute/VmssQueuedVMOperations;0"},
			"Set-Cookie":                        {"secret"}, "X-Ms-Request-Id": {"secret"},
		}, Body: `{"error":{"code":"Conflict","message":"Disk secret-disk of 'Jo Secret' (secret@example.com, 10.5.5.5, 5ec2e700-0000-4000-8000-000000000001) is ` +
			`wrong: it doesn't reach 'Secret Corp' in 'secret' at secret.vault.example or fd00:5ec2e700::1, and is already attached to VM ` + instance + `. See https://blob.example/x?sig=secret for 'Microsoft.Compute/disks/write'."}}`},
	}, {
		Request: Request{Method: http.MethodGet, URL: "https://secret.example" + strings.ToUpper(instance)},
		Response: Response{Code: 200, Body: `{"id":"` + instance + `","name":"secret-pool_3","sku":{"name":"Standard_D2s_v3"},"tags":{"secret":"secret"},
			"identity":{"userAssignedIdentities":{"secret":{}}},"newField":"secret","properties":{"provisioningState":"Succeeded",
			"osProfile":{"adminUsername":"secret","customData":"secret","computerName":"secret000003"},"accessSAS":"https://secret.example/x?sig=secret",
			"instanceView":{"statuses":[{"code":"PowerState/running","message":"a script printed secret"}]},
			"storageProfile":{"dataDisks":[{"lun":2,"name":"secret-disk","managedDisk":{"id":"` + compute + `/disks/secret-disk"}}]}}}`},
	}, {
		Request:  Request{Method: http.MethodGet, URL: "https://secret.example" + subscription + "/providers/Microsoft.Compute/skus?api-version=1"},
		Response: Response{Code: 200, Body: `{"value":[{"name":"Standard_D2s_v3"}],"nextLink":"https://secret.example` + subscription + `/skus?$skiptoken=secret"}`},
	}}
	var file bytes.Buffer
	if err := Write(&file, raw); err != nil {
		t.Fatal(err)
	}
	for _, leak := range []string{"secret", "5ec2e700", "10.5.5.5", "sig="} {
		if strings.Contains(strings.ToLower(file.String()), leak) {
			t.Errorf("%q is in:\n%s", leak, &file)
		}
	}
	clean, err := Read(&file)
	if err != nil || len(clean) != len(raw) {
		t.Fatalf("read back %v, %v", clean, err)
	}
	path, _, _ := strings.Cut(strings.TrimPrefix(clean[0].Request.URL, "https://management.azure.com"), "?")
	set := strings.Split(path, "/")[8]
	for i, kept := range [][]string{
		{"is already attached to VM " + path, "'Microsoft.Compute/disks/write'", `"code":"Conflict"`},
		{`"id":"` + path + `"`, `"name":"` + set + `_3"`, "Standard_D2s_v3", "PowerState/running", `"lun":2`},
		{"Standard_D2s_v3", "nextLink"},
	} {
		for _, text := range kept {
			if !strings.Contains(clean[i].Response.Body, text) {
				t.Errorf("%q is not in %s", text, clean[i].Response.Body)
			}
		}
	}
	if headers := clean[0].Response.Headers; len(headers) != 2 || !strings.Contains(headers.Get("Azure-AsyncOperation"), "/locations/eastus2/operations/") {
		t.Errorf("the headers are %v", headers)
	}
}
