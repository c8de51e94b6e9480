package router

import "net/http"

// LookUp reports whether the table has a route for req, without serving it.
func (s *HTTPTriggerSet) LookUp(req *http.Request) bool {
	var room [8]*route
	return len(s.owners.Load().table.lookUp(room[:0], request{req.Host, req.URL.Path, methodOf(req.Method)})) > 0
}

// TemplatesTried counts the patterns that a request for path may run.
func (s *HTTPTriggerSet) TemplatesTried(path string) (n int) {
	s.owners.Load().table.eachFor(request{path: path}, func(*group) { n++ })
	return n
}

// IsEmpty reports whether the router holds nothing of any namespace.
func (s *HTTPTriggerSet) IsEmpty() bool {
	all := s.owners.Load()
	all.mu.Lock()
	defer all.mu.Unlock()
	all.table.changeMu.Lock()
	defer all.table.changeMu.Unlock()
	return len(all.held)+len(all.table.groups)+len(all.table.trees) == 0
}

// Contenders counts the routes that a GET of path considers.
func (s *HTTPTriggerSet) Contenders(path string) int {
	routes, _ := s.owners.Load().table.appendContenders(nil, request{path: path, method: methodOf(http.MethodGet)})
	return len(routes)
}
