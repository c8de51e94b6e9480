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

// The orders of the keys.
const byTrouble, byBytes = "trouble", "bytes"

// A query is what a request asks for. Its fields are exported for the template.
type query struct {
	Key, Phase, Mark, Sort      string
	Limit, Offset, SourceOffset int
	html                        bool
}

func parseQuery(req *http.Request) (q query, err error) {
	values := req.URL.Query()
	q.Key = strings.TrimSpace(values.Get("key"))
	var format string
	for _, choice := range []struct {
		name  string
		of    []string
		value *string
	}{
		{"format", []string{"json", "html"}, &format},
		{"phase", phaseNames(), &q.Phase},
		{"mark", markNames(), &q.Mark},
		{"sort", []string{byTrouble, byBytes}, &q.Sort},
	} {
		*choice.value, err = oneOf(choice.name, values.Get(choice.name), choice.of)
		if err != nil {
			return q, err
		}
	}
	for name, number := range map[string]*int{"limit": &q.Limit, "offset": &q.Offset, "sourceOffset": &q.SourceOffset} {
		text := cmp.Or(values.Get(name), "0")
		n, err := strconv.ParseUint(text, 10, 29)
		if err != nil {
			return q, fmt.Errorf("%s must be a whole number, not %q", name, text)
		}
		*number = int(n)
	}
	q.Limit = cmp.Or(q.Limit, pageSize)
	q.html = format == "html" || format == "" && strings.Contains(req.Header.Get("Accept"), "text/html")
	return q, nil
}

// oneOf returns the choice that text names in any case, or "" for no text.
func oneOf(name, text string, choices []string) (string, error) {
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

// Turn returns the link to the page of keys that is so many further on.
func (q query) Turn(pages int) string {
	q.Offset = max(0, q.Offset+pages*q.Limit)
	return q.link()
}

// TurnSources is Turn for the sources.
func (q query) TurnSources(pages int) string {
	q.SourceOffset = max(0, q.SourceOffset+pages*pageSize)
	return q.link()
}

// AsJSON returns the link to the same answer as JSON.
func (q query) AsJSON() string {
	q.html = false
	return q.link()
}
