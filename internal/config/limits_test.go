package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2/unstable"
)

// cmd/wgft tests each limit on a file. These are the other ways in.

func TestTheFileAndTheStoreCountTogether(t *testing.T) {
	for kind, fill := range map[Kind]func(d *Document, name string){
		KindUser:  func(d *Document, name string) { d.Users[name] = User{} },
		KindGroup: func(d *Document, name string) { d.Groups[name] = Group{} },
		KindRule:  func(d *Document, name string) { d.Rules[name] = Rule{} },
		KindRoute: func(d *Document, _ string) { d.Routes = append(d.Routes, Route{}) },
	} {
		file, store := newDocument("a.toml", ""), newDocument("store", "")
		most := mostByKey[string(kind)]
		for i := range most {
			fill(file, fmt.Sprint(i))
		}
		fill(store, "last")
		want := fmt.Sprintf("store: %s: there are %d, which is more than the limit of %d", kind, most+1, most)
		if _, err := Merge(file, store); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheShortCutForAUserKeepsToTheLimit(t *testing.T) {
	s, err := Merge(newDocument("a.toml", ""))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; len(s.Users) < maxUsers-1; i++ {
		s.Users[fmt.Sprint(i)] = User{}
	}
	if s = s.WithUser("store", "last", &Decoded{"last", User{}}); s == nil {
		t.Fatal("the last user was not taken")
	}
	if s.WithUser("store", "more", &Decoded{"more", User{}}) != nil {
		t.Error("a user past the limit was taken")
	}
}

func TestSettingsOfTheAPIHaveTheLimitsOfAFile(t *testing.T) {
	for want, e := range map[string]Entity{
		"limit of 1024":       {KindPeer, "a", Settings{"addresses": make([]any, maxShortList+1)}},
		"limit of 500000":     {KindRoute, "a", Settings{"to": make([]any, maxList+1)}},
		"limit of 4096 bytes": {KindUser, "a", Settings{"password": strings.Repeat("a", maxText+1)}},
		"at most 255 bytes":   {KindUser, "a", Settings{"password": strings.Repeat("a", maxPassword+1)}},
	} {
		if _, err := FromEntities("store", []Entity{e}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestALongVariableOrCommandLineIsRefused(t *testing.T) {
	t.Setenv("LONG", strings.Repeat("a", 30_000))
	inScratch(t, map[string]string{
		"a.toml": "user.a.password_env = 'LONG'",
		"a.conf": "[Resolve]\n[Interface]\n" + strings.Repeat("DNS = $LONG\n", 1000),
	})
	for want, a := range map[string]Arguments{
		"that variable is longer than the limit of 4096 bytes": {File: "a.toml"},
		"with its variables read, the file is larger than":     {File: "a.conf"},
		"limit of 64 files": {File: "wg0.conf", Fallbacks: make([]string, maxMembers)},
	} {
		if _, err := a.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// FuzzTOMLSize holds the scan to go-toml: after any text that go-toml reads
// whole, the scan must be outside every string and comment, and see what follows.
func FuzzTOMLSize(f *testing.F) {
	for _, seed := range []string{
		sample(f, "full.toml"), `a = "\"#'"`, `a = 'b\' # "`, `a = ["", '', """""", '''''']`,
		"a = \"\"\"\"b\"\"\n\\\"\"\"\"\"\"", "a = ''''b\n'''''", `"a'".'b"' = {c = 1.5}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var parser unstable.Parser
		parser.Reset([]byte(text))
		for more := true; more; {
			more = parser.NextExpression()
		}
		if parser.Error() != nil || checkTOMLSize("f", []byte(text)) != nil {
			return
		}
		deep := strings.Repeat("[", 2000)
		if checkTOMLSize("f", []byte(text+"\nz = "+deep)) == nil {
			t.Error("what follows was missed")
		}
		if err := checkTOMLSize("f", []byte(text+"\nz = '"+deep+"' # "+deep)); err != nil {
			t.Errorf("a string or a comment was counted: %v", err)
		}
	})
}

func TestTheManualHasEveryKey(t *testing.T) {
	var manual []byte
	for _, page := range []string{"config", "panel"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	var visit func(at path, of reflect.Type)
	visit = func(at path, of reflect.Type) {
		if isScalar(of) {
			return
		} else if of.Kind() != reflect.Struct {
			visit(at, of.Elem())
			return
		}
		for _, f := range keyedFields(of) {
			if !f.storeOnly && !regexp.MustCompile("`(\\[+(\\w+\\.)?)?"+f.key+"[` .\\]]").Match(manual) {
				t.Errorf("the manual lacks %s", at.with(f.key))
			}
			visit(at.with(f.key), f.Type)
		}
	}
	visit(nil, reflect.TypeFor[Document]())
}
