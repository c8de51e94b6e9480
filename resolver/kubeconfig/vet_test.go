package kubeconfig

import (
	"fmt"
	"testing"
)

func TestAFieldOfALaterClientGoIsRefused(t *testing.T) {
	faults := map[string]bool{}
	everything := Options{AllowExec: true, AllowAuthProviders: true, AllowFiles: true}
	type laterUser struct{ Token, TokenFile, TokenSocket, Unset string }
	vetFields(everything, &laterUser{Token: "a", TokenFile: "b", TokenSocket: "c"}, harmlessInUser, faults)
	if got := fmt.Sprint(faults); got != "map[the field TokenSocket is not known to be safe, and is refused:true]" {
		t.Error(got)
	}
}
