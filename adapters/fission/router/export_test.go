package router

import "net/http"

// LookUp reports whether the table has a route for req, without serving it.
func (s *HTTPTriggerSet) LookUp(req *http.Request) bool {
	return s.table.lookUp(req.Host, req.URL.Path, methodBit(req.Method)).route != nil
}

// TemplatesTried counts the patterns under directory that a lookup of path runs.
func (s *HTTPTriggerSet) TemplatesTried(directory, path string) (n int) {
	s.table.slots[slot{path: directory, below: true}].eachTemplate(path[len(directory):], func(*group) { n++ })
	return n
}
