package config

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/scanner"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Real files are a few KiB and nest five deep at most.
const (
	maxBytes    = 256 << 10
	maxExpanded = 1 << 20
	maxDepth    = 32
)

var (
	errEmpty   = errors.New("it is empty")
	errTooDeep = fmt.Errorf("it nests more than %d levels deep", maxDepth)
)

// parseObject reads JSON or YAML that holds one object.
func parseObject(data []byte) (*yaml.Node, error) {
	if len(data) > maxBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d KiB", maxBytes>>10)
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	root, err := parseText(text)
	switch {
	case err != nil && strings.Contains(text, "```"):
		return nil, fmt.Errorf("line %d is a Markdown code fence; remove it", lineAt(text, strings.Index(text, "```")))
	case err != nil && strings.ContainsAny(text, typographicQuotes):
		return nil, fmt.Errorf(`%w; line %d has typographic quotes, where plain " quotes are needed`, err, lineAt(text, strings.IndexAny(text, typographicQuotes)))
	case err != nil:
		return nil, err
	case root.Kind == yaml.MappingNode:
		return root, checkSize(root, 0, new(int))
	}
	if inner, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), "")); err == nil && bytes.Contains(inner, []byte(":")) {
		return nil, errors.New("it is base64 text; it was probably encoded once too often")
	}
	return nil, errors.New(`it must be one JSON or YAML object of "key": value pairs`)
}

// decodeText undoes what editors and shells do to text when they save it.
func decodeText(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", fmt.Errorf("its text encoding is damaged: %w", err)
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data))
	if at := strings.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || r == 0 }); at >= 0 {
		return "", fmt.Errorf("line %d is not UTF-8 text; save the file as UTF-8 "+
			"(UTF-32, UTF-16 with no byte-order mark, and Windows code pages are not read)", lineAt(text, at))
	}
	return strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a"), nil
}

func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(max(offset, 0), len(text))], "\n")
}

// parseText gives JSON to the YAML parser too. That parser keeps lines and repeated
// keys, and its flow style allows trailing commas, single quotes and bare keys.
func parseText(text string) (*yaml.Node, error) {
	flow := jsonAsYAML(text)
	if !strings.HasPrefix(strings.TrimSpace(flow), "{") {
		return parseYAML(plainIndents(text))
	}
	root, err := parseYAML(flow)
	if err == nil {
		return root, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(flow), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d: %s", lineAt(flow, int(syntax.Offset)-1), describeJSONError(syntax))
	}
	return nil, err
}

// jsonAsYAML respells the few tokens of commented JSON that YAML reads differently. Keys keep their lines.
func jsonAsYAML(text string) string {
	var out, gap []byte // gap is the white space since the last token.
	s := new(scanner.Scanner).Init(strings.NewReader(text))
	s.Mode, s.Whitespace = scanner.ScanStrings|scanner.ScanChars|scanner.ScanComments, 0
	s.Error = func(*scanner.Scanner, string) {} // The parser reports what is wrong.
	for kind := s.Scan(); kind != scanner.EOF; kind = s.Scan() {
		token, value := s.TokenText(), ""
		switch {
		case kind == scanner.Comment || strings.ContainsRune(" \t\n\u00a0", kind):
			gap = append(gap, cmp.Or(strings.Repeat("\n", strings.Count(token, "\n")), " ")...)
			continue
		case strings.HasPrefix(text[s.Offset:], "://"):
			token += string([]rune{s.Next(), s.Next()}) // A bare URL is no comment.
		case kind == ':':
			out = append(out, ':') // YAML wants it on its key's line, so it goes before the gap.
			continue
		case kind == scanner.String && json.Unmarshal([]byte(token), &value) == nil:
			token = strconv.Quote(value) // YAML has Go's escapes, but not JSON's surrogate pairs.
		}
		out, gap = append(append(out, gap...), token...), gap[:0]
	}
	return string(append(out, gap...))
}

// plainIndents replaces the no-break spaces of YAML that was pasted from a web page, in indents and after colons.
func plainIndents(text string) string {
	layout := true
	return strings.Map(func(r rune) rune {
		if layout && r == '\u00a0' {
			return ' '
		}
		layout = r == '\n' || r == ':' || layout && (r == ' ' || r == '-')
		return r
	}, text)
}

// describeJSONError leaves out the offending character, which may be part of a secret.
func describeJSONError(err *json.SyntaxError) string {
	for _, known := range [][2]string{
		{"end of JSON", "the JSON ends too early; a closing quote or brace is missing"},
		{"after top-level", "there is more text after the closing brace"},
		{"escape", `a backslash in JSON must be doubled, as in "C:\\k"`},
		{"in string", "a closing quote is missing, or a value holds a line break or a tab"},
		{"key:value pair", "a comma is missing before this, or a quote inside a value is not escaped"},
		{"after object key", "a colon is missing after the key"},
		{"max depth", errTooDeep.Error()},
	} {
		if strings.Contains(err.Error(), known[0]) {
			return known[1]
		}
	}
	return "this is not valid JSON; check the quotes, commas and brackets"
}

var tabIndent = regexp.MustCompile(`(?m)^ *\t+ *\S`)

func parseYAML(text string) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errEmpty
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, describeYAMLError(err, text)
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins; merge the two", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func describeYAMLError(err error, text string) error {
	// This is the parser's only message that quotes the input.
	if strings.Contains(err.Error(), "anchor") {
		return errors.New("a value begins with *, which YAML reads as markup; put the value in quotes")
	}
	if at := tabIndent.FindStringIndex(text); at != nil {
		return fmt.Errorf("%w; line %d is indented with a tab, which YAML forbids", err, lineAt(text, at[0]))
	}
	return fmt.Errorf("it is neither JSON nor YAML: %w", err)
}

// checkSize limits the depth of a tree and its size, which it adds up in size. An alias counts as all that it names.
func checkSize(node *yaml.Node, depth int, size *int) error {
	node = resolve(node)
	if depth > maxDepth {
		return errTooDeep
	}
	if *size += 1 + len(node.Value); *size > maxExpanded {
		return fmt.Errorf("its YAML aliases expand to more than %d MiB; remove them, and give each setting once", maxExpanded>>20)
	}
	for _, child := range node.Content {
		if err := checkSize(child, depth+1, size); err != nil {
			return err
		}
	}
	return nil
}
