package relay

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func numbered(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

func TestNamesMatchAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			path, model := new(Path), map[NamedAddr]time.Time{}
			user, addr := rapid.SampledFrom([]string{"ada", "bob"}), rapid.Map(rapid.IntRange(0, 2), numbered)
			minutes := rapid.Map(rapid.IntRange(0, 15), func(n int) time.Duration { return time.Duration(n) * time.Minute })
			t.Repeat(map[string]func(*rapid.T){
				"answer": func(t *rapid.T) {
					key := NamedAddr{User: user.Draw(t, "user"), Name: rapid.StringMatching("[a-d]").Draw(t, "name"), Addr: addr.Draw(t, "addr")}
					named := key
					named.Expires = time.Now().Add(minutes.Draw(t, "life"))
					path.names.add(named)
					if named.Expires.After(model[key]) {
						model[key] = named.Expires
					}
				},
				"wait": func(t *rapid.T) { time.Sleep(minutes.Draw(t, "pause")) },
				"restart": func(*rapid.T) {
					kept := path.Names()
					path = new(Path)
					path.RestoreNames(kept)
				},
				"ask": func(t *rapid.T) {
					user, addr := user.Draw(t, "user"), addr.Draw(t, "addr")
					var want []string
					for key, expires := range model {
						if key.User == user && key.Addr == addr && expires.After(time.Now()) {
							want = append(want, key.Name)
						}
					}
					slices.Sort(want)
					if got := slices.Sorted(slices.Values(path.NamesOf(user, addr))); !slices.Equal(got, want) {
						t.Fatalf("%v, want %v", got, want)
					}
				},
			})
		})
	})
}

func TestNamesAreBoundedAndKeptApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, expires := new(Path), time.Now().Add(time.Hour)
		path.names.add(NamedAddr{"bob", "kept.test", numbered(0), expires})
		for i := range 100 {
			path.names.add(NamedAddr{"ada", fmt.Sprint(i, ".test"), numbered(0), expires.Add(time.Duration(i))})
		}
		if names := path.NamesOf("ada", numbered(0)); len(names) != maxNamesPerAddr || !slices.Contains(names, "99.test") {
			t.Errorf("one address has %v", names)
		}
		for i := range 2 * maxNamesPerUser {
			path.names.add(NamedAddr{"ada", "many.test", numbered(i + 1), expires})
		}
		if n := len(path.Names()); n != maxNamesPerUser+1 || len(path.NamesOf("bob", numbered(0))) != 1 {
			t.Errorf("%d names, and bob has %v", n, path.NamesOf("bob", numbered(0)))
		}
		time.Sleep(time.Hour)
		if n := len(path.Names()); n != 0 || len(path.names.users) != 0 || path.names.total != 0 {
			t.Errorf("after they expire: %d names, %d users", n, len(path.names.users))
		}
	})
}
