// Package model holds the model-based test of package lifecycle, apart from its
// other tests so that it can be run for long by itself:
//
//	go test ./lifecycle/internal/model -rapid.checks=100000 -rapid.seed=0
package model
