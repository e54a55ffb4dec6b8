package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/wgft/wgft/internal/textfile"
	"github.com/wgft/wgft/tunnel"
)

// Arguments are the parts of a command line that declare something.
type Arguments struct {
	Role   Role     // "" is Agent
	File   string   // a .toml config, or else a wg-quick file; "" for none
	Proxy  string   // "" is DefaultProxy for a wg-quick file; "off" is none
	NoAuth bool     // the proxy asks for no login, even off loopback
	DNS    []string // replaces every tunnel's resolvers
	Local  []string // -L
	Remote []string // -R

	Endpoint     string   // vpsd's
	AllowTargets []string // what vpsd may publish through this agent
}

// DefaultProxy is where the proxy of a wg-quick file listens.
const DefaultProxy = "127.0.0.1:1080"

// IsTOML reports whether the file is a full config, not a wg-quick file.
func (a Arguments) IsTOML() bool { return strings.EqualFold(filepath.Ext(a.File), ".toml") }

// Name returns the file's name without its folder and extension, made safe
// for use as the name of a tunnel or of a folder.
func (a Arguments) Name() string {
	if a.File == "" {
		return string(cmp.Or(a.Role, Agent))
	}
	const most = 40
	base := filepath.Base(a.File)
	name := []rune(strings.Trim(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-", r) {
			return r
		}
		return '-'
	}, strings.TrimSuffix(base, filepath.Ext(base))), ".-"))
	if s := string(name); s == "" || s == Direct || s == Block {
		return "wg" + s
	}
	return string(name[:min(len(name), most)])
}

// Load reads the files, the flags and the environment as they are now.
func (a Arguments) Load() (*Document, error) {
	d := newDocument(a.File, filepath.Dir(a.File))
	d.Role = cmp.Or(a.Role, Agent)
	var err error
	if a.IsTOML() {
		err = d.readTOML(a.File)
	} else if a.File != "" {
		err = d.readSoleTunnel(a.Name(), a.File)
	}
	if err == nil {
		err = d.addFlags(a)
	}
	if err == nil {
		err = d.addEnvironment()
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func readText(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer f.Close()
	text, err := textfile.Read(f)
	return text, withoutPath(err)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func (d *Document) readTOML(name string) error {
	text, err := readText(name)
	if err == nil && len(bytes.TrimSpace(text)) == 0 { // a reload must not take a failed save for "remove everything"
		err = errors.New("the file is empty; declare a [tunnel.NAME] and a [rule.NAME]")
	}
	if err != nil {
		return &Error{Origin: name, Err: err}
	}
	if err := d.parse(text); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(d.Tunnels)) {
		t, at := d.Tunnels[name], path{"tunnel", name, "config"}
		if t.Config == "" {
			return d.errorf(at, `missing; name a wg-quick file, as in config = "wg0.conf"`)
		}
		if t.WireGuard, err = d.readWGQuick(d.resolve(t.Config)); err != nil {
			return d.errorf(at, "%w", err)
		}
		d.Tunnels[name] = t
	}
	return d.readPasswords()
}

func (d *Document) parse(text []byte) error {
	root, err := parseTOML(d.origin, text)
	if err != nil {
		return err
	}
	return d.decode(nil, root, reflect.ValueOf(d).Elem())
}

func (d *Document) resolve(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(d.dir, file)
}

func (d *Document) readSoleTunnel(name, file string) error {
	wireGuard, err := d.readWGQuick(file)
	if err != nil {
		return &Error{Err: err}
	}
	if len(wireGuard.Peers) == 0 {
		return &Error{Origin: file, Err: errors.New("no [Peer] section; add the server's, with PublicKey, AllowedIPs and Endpoint")}
	}
	d.Tunnels[name] = Tunnel{Config: file, WireGuard: wireGuard}
	return nil
}

func (d *Document) readWGQuick(name string) (tunnel.Config, error) {
	f, err := os.Open(name)
	if err != nil {
		return tunnel.Config{}, fmt.Errorf("cannot read %q: %w", name, withoutPath(err))
	}
	defer f.Close()
	file, err := tunnel.ReadWGQuick(name, f)
	if err != nil {
		return tunnel.Config{}, err
	}
	for _, notice := range file.Notices {
		d.warnings = append(d.warnings, name+": "+notice)
	}
	return file.Config, nil
}

// override sets one value from a flag or a variable, which errors then name.
func (d *Document) override(origin string, at path, into any, texts ...string) error {
	d.places[at.id()] = place{origin: origin}
	n := &node{text: texts[0]}
	if len(texts) > 1 {
		n.kind = listNode
		for _, text := range texts {
			n.items = append(n.items, &node{text: text})
		}
	}
	err := d.decode(at, n, reflect.ValueOf(into).Elem())
	if fault, ok := errors.AsType[*Error](err); ok {
		fault.Key = ""
	}
	return err
}

func (d *Document) addEnvironment() error {
	for _, v := range []struct {
		name, key string
		into      *int
	}{
		{"WGFT_MAX_TCP_FLOWS", "tcp_flows", &d.Limits.TCPFlows},
		{"WGFT_MAX_UDP_FLOWS", "udp_flows", &d.Limits.UDPFlows},
	} {
		if text := os.Getenv(v.name); text != "" {
			if err := d.override(v.name, path{"limits", v.key}, v.into, text); err != nil {
				return err
			}
		}
	}
	return nil
}
