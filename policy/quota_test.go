package policy

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wgft/wgft/meter"
)

func TestAGroupsQuotaRetiresItsUsersUntilItRenews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota, err := meter.ParseQuota("1MB/day")
		if err != nil {
			t.Fatal(err)
		}
		tree := meter.NewTree(nil)
		defer tree.Close()
		err = tree.Configure(meter.Config{
			Groups: map[string]meter.Limits{"friends": {Quota: quota}},
			Users:  map[string]meter.Limits{"al": {Parent: "friends"}, "bo": {Parent: "friends"}, "cy": {}},
		})
		if err != nil {
			t.Fatal(err)
		}
		a := NewAdmission()
		for _, name := range []string{"al", "bo", "cy"} {
			a.SetUser(User{Name: name, Counter: tree.User(name)})
		}
		busy, idle, outsider := granted(a.Lease("al")), granted(a.Lease("bo")), granted(a.Lease("cy"))
		gate := meter.NewGate(busy, busy.Counter())
		defer gate.Close()

		gate.Charge(meter.Down, 999_999)
		wantReason(t, busy.ended(), "")
		gate.Charge(meter.Up, 1)
		wantReason(t, busy.ended(), Quota)
		wantReason(t, idle.ended(), Quota)
		wantReason(t, outsider.ended(), "")
		d := denied(a.Lease("bo"))
		if !strings.Contains(d.Error(), "friends") || strings.Contains(d.Public(), "friends") {
			t.Errorf("the operator reads %q and the client %q", d, d.Public())
		}

		time.Sleep(24 * time.Hour)
		synctest.Wait()
		wantReason(t, granted(a.Lease("bo")).ended(), "")
	})
}
