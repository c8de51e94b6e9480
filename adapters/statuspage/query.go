package statuspage

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// pageSize keeps a browser quick, and an answer small, at any number of keys.
const pageSize = 200

// These are the values of the parameter sort.
const (
	byTrouble = "trouble"
	byBytes   = "bytes"
)

// A query is what a request asks for. Its fields are exported for the template.
type query struct {
	Key, Phase, Mark, Sort      string
	Limit, Offset, SourceOffset int
	html                        bool
}

// parseQuery returns an error, for the client, that names the first parameter that is wrong.
func parseQuery(req *http.Request) (query, error) {
	values := req.URL.Query()
	format, formatErr := oneOf(values, "format", []string{"json", "html"})
	phase, phaseErr := oneOf(values, "phase", phaseNames())
	mark, markErr := oneOf(values, "mark", markNames())
	sort, sortErr := oneOf(values, "sort", []string{byTrouble, byBytes})
	limit, limitErr := wholeNumber(values, "limit")
	offset, offsetErr := wholeNumber(values, "offset")
	sourceOffset, sourceOffsetErr := wholeNumber(values, "sourceOffset")
	if err := cmp.Or(formatErr, phaseErr, markErr, sortErr, limitErr, offsetErr, sourceOffsetErr); err != nil {
		return query{}, err
	}
	if format == "" && strings.Contains(req.Header.Get("Accept"), "text/html") {
		format = "html"
	}
	return query{
		Key:          strings.TrimSpace(values.Get("key")),
		Phase:        phase,
		Mark:         mark,
		Sort:         sort,
		Limit:        cmp.Or(limit, pageSize),
		Offset:       offset,
		SourceOffset: sourceOffset,
		html:         format == "html",
	}, nil
}

// wholeNumber returns the value of a parameter, or 0 if it is absent.
func wholeNumber(values url.Values, name string) (int, error) {
	// With this many bits, twice the sum of an offset and a limit still fits a 32-bit int.
	const bits = 29
	text := cmp.Or(values.Get(name), "0")
	n, err := strconv.ParseUint(text, 10, bits)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, not %q", name, text)
	}
	return int(n), nil
}

// oneOf returns the choice that a parameter names, in upper or lower case, or "" if it is absent.
func oneOf(values url.Values, name string, choices []string) (string, error) {
	text := values.Get(name)
	if text == "" {
		return "", nil
	}
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		return "", fmt.Errorf("%s must be one of %v, not %q", name, choices, text)
	}
	return choices[i], nil
}

// link returns the relative URL that asks for q.
func (q query) link() string {
	values := url.Values{"format": {"json"}}
	if q.html {
		values.Set("format", "html")
	}
	for name, text := range map[string]string{"key": q.Key, "phase": q.Phase, "mark": q.Mark, "sort": q.Sort} {
		if text != "" {
			values.Set(name, text)
		}
	}
	for name, number := range map[string]int{"limit": q.Limit, "offset": q.Offset, "sourceOffset": q.SourceOffset} {
		if number > 0 {
			values.Set(name, strconv.Itoa(number))
		}
	}
	return "?" + values.Encode()
}

// KeyPageLink returns the link to the page of keys that is so many further on, or back if that is negative.
func (q query) KeyPageLink(pages int) string {
	q.Offset = max(0, q.Offset+pages*q.Limit)
	return q.link()
}

// SourcePageLink is KeyPageLink for the sources.
func (q query) SourcePageLink(pages int) string {
	q.SourceOffset = max(0, q.SourceOffset+pages*pageSize)
	return q.link()
}

// JSONLink returns the link to the same answer as JSON.
func (q query) JSONLink() string {
	q.html = false
	return q.link()
}
