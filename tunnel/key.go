package tunnel

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
)

const (
	keyTextLen = 44
	hidden     = "(hidden)"
)

// PublicKey names a WireGuard peer. Its text form is base64, as wg prints it.
type PublicKey [32]byte

// PrivateKey is an interface's secret key. It prints and marshals as
// "(hidden)"; only Reveal gives its text. Package fmt calls no methods on
// unexported fields, so keep it behind a pointer in a struct that is printed.
type PrivateKey [32]byte

// PresharedKey is a secret shared with one peer, hidden as a PrivateKey is.
// The zero value means none.
type PresharedKey [32]byte

// NewPrivateKey returns a random key.
func NewPrivateKey() PrivateKey {
	var k PrivateKey
	_, _ = rand.Read(k[:]) // never fails
	k[0] &= 248
	k[31] = k[31]&127 | 64
	return k
}

// Public returns the key by which peers know the holder of k.
func (k PrivateKey) Public() PublicKey {
	private, err := ecdh.X25519().NewPrivateKey(k[:])
	if err != nil {
		panic(err) // only the length is checked
	}
	return PublicKey(private.PublicKey().Bytes())
}

// ParsePublicKey reads a base64 key.
func ParsePublicKey(s string) (PublicKey, error) { return parseKey(s) }

// ParsePrivateKey reads a base64 key. Its errors never repeat s.
func ParsePrivateKey(s string) (PrivateKey, error) { return parseKey(s) }

// ParsePresharedKey reads a base64 key. Its errors never repeat s.
func ParsePresharedKey(s string) (PresharedKey, error) { return parseKey(s) }

func parseKey(s string) ([32]byte, error) {
	const want = `a key is 44 base64 characters that end in "="`
	if len(s) != keyTextLen {
		return [32]byte{}, fmt.Errorf("%s, and this has %d", want, len([]rune(s)))
	}
	raw, err := base64.StdEncoding.Strict().DecodeString(s)
	if err != nil || len(raw) != 32 {
		return [32]byte{}, errors.New(want + ", and this is not one")
	}
	if [32]byte(raw) == [32]byte{} {
		return [32]byte{}, errZeroKey
	}
	return [32]byte(raw), nil
}

var errZeroKey = errors.New("this key is all zeros; make a real one with wg genkey")

// String returns the key in base64.
func (k PublicKey) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// MarshalText returns the key in base64.
func (k PublicKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a base64 key.
func (k *PublicKey) UnmarshalText(text []byte) (err error) {
	*k, err = ParsePublicKey(string(text))
	return err
}

// Reveal returns the secret in base64, for a file that is meant to hold it.
func (k PrivateKey) Reveal() string { return PublicKey(k).String() }

// String returns "(hidden)".
func (PrivateKey) String() string { return hidden }

// Format writes "(hidden)" for every verb.
func (PrivateKey) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText returns "(hidden)".
func (PrivateKey) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Reveal returns the secret in base64, for a file that is meant to hold it.
func (k PresharedKey) Reveal() string { return PublicKey(k).String() }

// String returns "(hidden)".
func (PresharedKey) String() string { return hidden }

// Format writes "(hidden)" for every verb.
func (PresharedKey) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText returns "(hidden)".
func (PresharedKey) MarshalText() ([]byte, error) { return []byte(hidden), nil }
