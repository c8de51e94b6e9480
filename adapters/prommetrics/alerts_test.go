package prommetrics_test

import (
	"os"
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/prommetrics"
)

// promtool's tests make their series up, and so would not notice one that has been renamed.
func TestEachSeriesOfTheAlertsIsExported(t *testing.T) {
	rules, err := os.ReadFile("alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		_, registry := follow(t, prommetrics.Options{}, twoKeys)
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		exported := map[string]bool{}
		for _, family := range families {
			exported[family.GetName()] = true
		}
		used := regexp.MustCompile(`tenure_\w+`).FindAllString(string(rules), -1)
		if len(used) == 0 {
			t.Error("the rules use no series")
		}
		for _, name := range used {
			if !exported[name] {
				t.Errorf("the rules use %s, which is not exported", name)
			}
		}
	})
}
