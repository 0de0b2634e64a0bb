package driver

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	keyTags           = "tags"
	keyTagDelimiter   = "tagValueDelimiter"
	keyKeepDeletedFor = "keepDeletedFor"
	keyPVName         = sidecarPrefix + "pv/name"
)

// metadata is a fact that a sidecar sends, with the tag and template that it fills.
type metadata struct{ key, tag, template string }

var (
	volumeMetadata = []metadata{
		{keyPVName, tags.VolumeName, "${pv.metadata.name}"},
		{sidecarPrefix + "pvc/name", tags.ClaimName, "${pvc.metadata.name}"},
		{sidecarPrefix + "pvc/namespace", tags.ClaimNamespace, "${pvc.metadata.namespace}"},
	}
	snapshotMetadata = []metadata{
		{key: sidecarPrefix + "volumesnapshot/name", tag: tags.SnapshotName},
		{key: sidecarPrefix + "volumesnapshot/namespace", tag: tags.SnapshotNamespace},
	}
	groupMetadata = []metadata{
		{key: sidecarPrefix + "volumegroupsnapshot/name", tag: tags.SnapshotName},
		{key: sidecarPrefix + "volumegroupsnapshot/namespace", tag: tags.SnapshotNamespace},
	}
)

// ownTags are those that the driver makes of parameters.
func (s settings) ownTags(facts []metadata) map[string]string {
	tagSet := map[string]string{}
	for _, fact := range append(slices.Clone(facts), metadata{key: keyKeepDeletedFor, tag: tags.KeepDeletedFor}) {
		if value := s.value(fact.key); value != "" {
			tagSet[fact.tag] = value
		}
	}
	return tagSet
}

// template also matches one whose brace was never closed.
var template = regexp.MustCompile(`\$\{[^}]*\}?`)

// expand fills in the templates of a parameter's text.
func (s settings) expand(name, text string) (string, error) {
	var pairs []string
	for _, fact := range volumeMetadata {
		value := s.value(fact.key)
		if value == "" && strings.Contains(text, fact.template) {
			return "", fault.Invalid.Errorf("parameter %s uses %s, but the request has no %s; run csi-provisioner with --extra-create-metadata and csi-resizer with --extra-modify-metadata",
				name, fact.template, fact.key)
		}
		pairs = append(pairs, fact.template, value)
	}
	for _, found := range template.FindAllString(text, -1) {
		if !slices.ContainsFunc(volumeMetadata, func(fact metadata) bool { return fact.template == found }) {
			return "", fault.Invalid.Errorf("parameter %s uses %.80q, but the only templates are ${pvc.metadata.name}, "+
				"${pvc.metadata.namespace} and ${pv.metadata.name}", name, found)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text), nil
}

// addVolumeTags parses a tag list into tags, filling in templates from s.
func (s settings) addVolumeTags(tagSet map[string]string, list, delimiter string) error {
	parsed, err := parseTags(list, delimiter)
	if err != nil {
		return err
	}
	for key, value := range parsed {
		if parsed[key], err = s.expand(keyTags, value); err != nil {
			return err
		}
	}
	overlayTags(tagSet, parsed)
	return nil
}

// overlayTags copies tags, replacing those with the same name in any letter case.
func overlayTags(under, over map[string]string) {
	maps.DeleteFunc(under, func(key, _ string) bool {
		_, replaced := tags.Find(over, key)
		return replaced
	})
	maps.Copy(under, over)
}

// parseTags reads "key=value" pairs. A line break ends a pair, as the delimiter does.
func parseTags(list, delimiter string) (map[string]string, error) {
	const forbidden, mostTags = `<>%&?\/`, 50
	delimiter = cmp.Or(strings.TrimSpace(delimiter), delimiter, ",")
	tagSet := map[string]string{}
	for pair := range strings.SplitSeq(strings.ReplaceAll(list, "\n", delimiter), delimiter) {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, found := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		first, again := tags.Find(tagSet, key)
		switch {
		case !found || key == "":
			return nil, fault.Invalid.Errorf("parameter tags has %.80q, which is not key=value; if a value holds %q, set %s to something else", pair, delimiter, keyTagDelimiter)
		case delimiter == "," && cutInsideQuotes(value, list):
			return nil, fault.Invalid.Errorf("parameter tags has %.80q, which ends inside quotes; quotes do not protect %q, "+
				"so leave them out and set %s to something else", pair, delimiter, keyTagDelimiter)
		case strings.ContainsAny(key, forbidden) || strings.ContainsFunc(key, unicode.IsControl):
			return nil, fault.Invalid.Errorf("parameter tags has the key %.80q, but Azure allows none of %s in a key", key, forbidden)
		case strings.HasPrefix(strings.ToLower(key), tags.ReservedPrefix):
			return nil, fault.Invalid.Errorf("parameter tags has the key %.80q, but keys that begin with %s are the driver's own", key, tags.ReservedPrefix)
		case again && first != value:
			return nil, fault.Invalid.Errorf("parameter tags has the key %.80q twice, with different values", key)
		case !again && len(tagSet) == mostTags:
			return nil, fault.Invalid.Errorf("parameter tags has more than the %d tags that Azure allows", mostTags)
		case !again:
			tagSet[key] = value
		}
	}
	return tagSet, nil
}

// cutInsideQuotes reports a value that opens a quote which only another part of the list closes.
func cutInsideQuotes(value, list string) bool {
	quote := value[:min(len(value), 1)]
	return (quote == `"` || quote == "'") && strings.Count(value, quote) == 1 && strings.Count(list, quote) > 1
}
