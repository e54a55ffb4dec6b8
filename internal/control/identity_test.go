package control

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readFixture(t testing.TB) []byte {
	text, err := os.ReadFile("testdata/identity1.json")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestTheFirstFormatIsReadAndWrittenBack(t *testing.T) {
	ring, err := readKeyring("testdata/identity1.json")
	if err != nil {
		t.Fatal(err)
	}
	wg := ring.joined.WireGuard()
	got := fmt.Sprint(ring.joined.Membership.Name, " ", wg.Addresses, wg.DNS, " ", wg.Peers[0].Endpoint, " ", wg.PrivateKey[0], ring.joining.key[0])
	if want := "home [10.77.0.2/32 fd00:1:2::2/128] [10.77.0.1] vps.example:51820 8 16"; got != want || ring.invitation != sampleInvitation(1) {
		t.Errorf("got %s, want %s", got, want)
	}
	path := filepath.Join(t.TempDir(), "identity.json")
	if err := ring.write(path); err != nil {
		t.Fatal(err)
	}
	if written, _ := os.ReadFile(path); !bytes.Equal(written, readFixture(t)) {
		t.Errorf("written as:\n%s", written)
	}
}

func TestABadFileIsNamedAndLeftAlone(t *testing.T) {
	good := string(readFixture(t))
	for text, want := range map[string]string{
		"":                 "damaged",
		good[:len(good)/2]: "damaged",
		strings.Replace(good, `"format": 1`, `"format": 2`, 1): "newer wgft",
		strings.Replace(good, "CAgI", "", 1):                   "damaged",
		strings.Replace(good, `"10.77.0.2"`, `""`, 1):          "damaged",
		strings.Replace(good, `"wgft1_`, `"wgft1_x`, 1):        "damaged",
	} {
		agent := Agent{File: filepath.Join(t.TempDir(), "identity.json"), Invitation: new(sampleInvitation(1))}
		if err := os.WriteFile(agent.File, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		agent.Invitation.Endpoint.Host = "127.0.0.1"
		_, err := agent.Join(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), agent.File) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, _ := os.ReadFile(agent.File); string(after) != text {
			t.Error("the file was changed")
		}
	}
}

func FuzzParseKeyring(f *testing.F) {
	f.Add(readFixture(f))
	f.Fuzz(func(t *testing.T, text []byte) {
		ring, err := parseKeyring(text)
		if err != nil && strings.Contains(err.Error(), "SAMPLETOKEN") {
			t.Errorf("the error holds a secret: %v", err)
		}
		if err == nil && ring.joined != nil && (len(ring.joined.WireGuard().Addresses) == 0 || ring.joined.token == "") {
			t.Error("an identity that cannot work")
		}
	})
}
