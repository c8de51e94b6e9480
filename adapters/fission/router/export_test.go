package router

import "net/http"

// LookUp reports whether the table has a route for req, without serving it.
func (s *HTTPTriggerSet) LookUp(req *http.Request) bool {
	return s.table.lookUp(req.Host, req.URL.Path, methodBit(req.Method)).route != nil
}
