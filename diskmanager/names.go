package diskmanager

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	maxNameLength     = 80
	maxTagValueLength = 256
)

var validName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9_])?$`)

// nameFor turns any request name into a resource name, the same one each time.
func nameFor(request string) string {
	switch {
	case !validName.MatchString(request):
		return "pvc-disk-dynamic-" + uuid.NewSHA1(uuid.Nil, []byte(request)).String()
	case len(request) > maxNameLength:
		return withDigest(request, request)
	}
	return request
}

// withDigest cuts name so that a short digest of text fits after it.
func withDigest(name, text string) string {
	sum := sha256.Sum256([]byte(text))
	digest := "-" + hex.EncodeToString(sum[:8])
	return name[:min(len(name), maxNameLength-len(digest))] + digest
}

// chosenName checks a name that the user chose.
func chosenName(name string) (string, error) {
	if len(name) > maxNameLength {
		name = withDigest(name, name)
	}
	if !validName.MatchString(name) {
		return "", fault.Invalid.Errorf("diskName gives %q; a name takes letters, digits, '_', '.' and '-', begins with a letter or digit, and does not end in '.' or '-'", name)
	}
	return name, nil
}

// mergeTags lays later sets over earlier ones. Azure ignores letter case in tag names.
func mergeTags(sets ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, set := range sets {
		for key, value := range set {
			maps.DeleteFunc(merged, func(old, _ string) bool { return strings.EqualFold(old, key) })
			merged[key] = value
		}
	}
	return merged
}

// namesRequest reports whether the resource's name alone tells this request from all others.
func namesRequest(id azure.ID, request string) bool {
	return id.Name == request && request == strings.ToLower(request)
}

// ownershipTags say which request a resource was made for.
func ownershipTags(id azure.ID, request string) map[string]string {
	tagSet := map[string]string{tags.CreatedBy: tags.Kubernetes}
	if !namesRequest(id, request) {
		tagSet[tags.Request] = request
	}
	return tagSet
}

// madeFor reports whether an existing resource was created, by either driver, for this request.
func madeFor(id azure.ID, tagSet map[string]string, request string) bool {
	if owner, ok := tags.Find(tagSet, tags.Request); ok {
		return owner == request
	}
	if volume, _ := tags.Find(tagSet, tags.VolumeName); volume == request {
		return true
	}
	ours := tags.HasCreatedBy(tagSet)
	return ours && namesRequest(id, request)
}

func checkRequestName(name string) error {
	if len(name) > maxTagValueLength {
		return fault.Invalid.Errorf("name has %d bytes; the limit is %d", len(name), maxTagValueLength)
	}
	return nil
}
