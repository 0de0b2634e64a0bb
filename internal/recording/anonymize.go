package recording

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Only what is listed here is kept. Whatever Azure adds later is left out.
var (
	keptHeaders = regexp.MustCompile(`(?i)^(date|content-type|etag|retry-after|x-ms-ratelimit-.*|x-ms-request-charge|x-ms-failure-cause)$`)
	keptQuery   = strings.Fields("api-version monitor statusOnly $expand")
	// keptFields hold words of Azure's own, in lower case.
	keptFields = strings.Fields(`actions caching code createoption deleteoption detachoption diskcontrollertype diskstate displaystatus
		etag family hypervgeneration instanceid internalerrorcode level location locations networkaccesspolicy notactions orchestrationmode ostype
		provisioningstate publicnetworkaccess resourcetype snapshotaccessstate status storageaccounttype tier type
		unit vmsize zones`)
	// droppedFields are objects whose very keys are the user's text.
	droppedFields = strings.Fields("tags identity settings protectedsettings")
)

const redacted = "redacted"

var (
	guid         = regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	instanceName = regexp.MustCompile(`^(.+)_(\d+)$`)
	timestamp    = regexp.MustCompile(`^\d{4}-\d\d-\d\dT[\d:.+Z-]+$`)
	digits       = regexp.MustCompile(`^\d+$`)
	// inMessage matches a URL, a resource ID, a quotation or a word. An apostrophe within a word opens no quotation.
	inMessage = regexp.MustCompile(`\w+://[^\s'"]+|(?i:/subscriptions/)[^\s'",]*[^\s'",.]|'[^']*'|"[^"]*"|[\pL\d_@:-]+([.'][\pL\d_@:-]+)*`)
	// plainWord is what prose is made of, as opposed to names, hosts and addresses.
	plainWord = regexp.MustCompile(`^([A-Za-z]+('[a-z]+)?|\d{1,7}|\d{4}-\d\d-\d\d|Microsoft\.[A-Za-z]+|Standard_\w+|\w+_[LZ]RS):?$`)
	// azuresOwn matches a quoted action, API version or number.
	azuresOwn = regexp.MustCompile(`^(Microsoft\.\w+/[\w/]+/(read|write|delete|action)|[\d-]+)$`)
)

// An anonymizer gives each name and GUID one stand-in, so that the interactions still refer to each other.
type anonymizer struct{ standIns map[string]string }

func anonymize(interactions []Interaction) []Interaction {
	a := &anonymizer{standIns: map[string]string{}}
	clean := make([]Interaction, len(interactions))
	// The first pass learns the names, since a message can use one before any ID does.
	for range 2 {
		for i, raw := range interactions {
			// These two lists describe Azure, and not its customer.
			catalogue := strings.Contains(raw.Request.URL, "/skus?") || strings.Contains(raw.Request.URL, "/usages?")
			clean[i] = Interaction{
				ID:       raw.ID,
				Request:  Request{raw.Request.Method, a.url(raw.Request.URL), a.body(raw.Request.Body, false)},
				Response: Response{raw.Response.Code, a.headers(raw.Response.Headers), a.body(raw.Response.Body, catalogue), raw.Response.Duration},
			}
		}
	}
	return clean
}

func (a *anonymizer) name(name string) string {
	key := strings.ToLower(name)
	if parts := instanceName.FindStringSubmatch(key); parts != nil {
		return a.name(parts[1]) + "_" + parts[2]
	}
	switch {
	case key == "" || (digits.MatchString(key) && len(key) < 8):
		return name
	case a.standIns[key] != "":
	case guid.FindString(key) == key:
		a.standIns[key] = fmt.Sprintf("00000000-0000-0000-0000-%012d", len(a.standIns)+1)
	default:
		a.standIns[key] = fmt.Sprint("name", len(a.standIns)+1)
	}
	return a.standIns[key]
}

// path keeps the types of a resource's path, its provider and its region, and replaces its names.
func (a *anonymizer) path(path string) string {
	segments := strings.Split(path, "/")
	for i := 2; i < len(segments); i += 2 {
		if kind := strings.ToLower(segments[i-1]); kind != "providers" && kind != "locations" {
			segments[i] = a.name(segments[i])
		}
	}
	return strings.Join(segments, "/")
}

func isResourcePath(text string) bool {
	return strings.HasPrefix(strings.ToLower(text), "/subscriptions/")
}

func (a *anonymizer) url(text string) string {
	parsed, err := url.Parse(text)
	if err != nil || !isResourcePath(parsed.Path) {
		return "https://storage.invalid/" + redacted
	}
	query := url.Values{}
	for name, values := range parsed.Query() {
		if slices.Contains(keptQuery, name) {
			query[name] = values
		} else if strings.EqualFold(name, "$skiptoken") {
			query.Set(name, a.name(values[0]))
		}
	}
	return (&url.URL{Scheme: "https", Host: "management.azure.com", Path: a.path(parsed.Path), RawQuery: query.Encode()}).String()
}

func (a *anonymizer) headers(raw http.Header) http.Header {
	clean := http.Header{}
	for name, values := range raw {
		if keptHeaders.MatchString(name) {
			clean[name] = values
		} else if strings.EqualFold(name, "Location") || strings.EqualFold(name, "Azure-AsyncOperation") {
			clean.Set(name, a.url(values[0]))
		}
	}
	return clean
}

func (a *anonymizer) body(text string, catalogue bool) string {
	if text == "" {
		return ""
	}
	var document any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&document) != nil {
		return redacted
	}
	fields, _ := document.(map[string]any)
	items, public := fields["value"]
	if public = public && catalogue; public {
		delete(fields, "value")
	}
	if document = a.value("", "", document); public {
		fields["value"] = items
	}
	clean, _ := json.Marshal(document) // It was decoded from JSON.
	return string(clean)
}

// value cleans the value of a field, which is itself in the field named parent.
func (a *anonymizer) value(parent, field string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if key := strings.ToLower(name); slices.Contains(droppedFields, key) || strings.Contains(name, "/") {
				delete(value, name)
			} else {
				value[name] = a.value(field, key, value[name])
			}
		}
	case []any:
		for i, item := range value {
			value[i] = a.value(parent, field, item)
		}
	case string:
		return a.text(parent, field, value)
	}
	return value
}

func (a *anonymizer) text(parent, field, text string) string {
	switch {
	case isResourcePath(text):
		return a.path(text)
	case strings.Contains(text, "://") && field != "message":
		return a.url(text)
	case slices.Contains(keptFields, field) || (parent == "sku" && field == "name") || text == "" || timestamp.MatchString(text):
		return text
	case field == "name" || strings.HasPrefix(field, "computername") || guid.FindString(text) == text:
		return a.name(text)
	case (field == "message" || field == "target") && slices.Contains([]string{"", "error", "details"}, parent):
		return inMessage.ReplaceAllStringFunc(text, a.inMessage)
	}
	return redacted
}

// inMessage keeps the words of Azure's errors, which tell one cause from another.
func (a *anonymizer) inMessage(part string) string {
	quote := part[:1]
	switch key := strings.ToLower(part); {
	case quote == "'" || quote == `"`:
		inner := part[1 : len(part)-1]
		if isResourcePath(inner) {
			inner = a.path(inner)
		} else if !azuresOwn.MatchString(inner) {
			inner = a.name(inner)
		}
		return quote + inner + quote
	case isResourcePath(part):
		return a.path(part)
	case strings.Contains(part, "://"):
		return redacted
	case !plainWord.MatchString(part) || a.standIns[key] != "":
		return a.name(part)
	}
	return part
}
