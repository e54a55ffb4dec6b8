package daemon

import (
	"strings"
	"testing"
)

func TestGuestsAreCounted(t *testing.T) {
	var d Daemon
	for range maxGuests {
		if err := d.guests.enter(); err != nil {
			t.Fatal(err)
		}
	}
	if err := d.guests.enter(); err == nil || !strings.Contains(err.Error(), "its limit") {
		t.Errorf("one more: %v", err)
	}
	d.seeOut(nil)
	if err := d.guests.enter(); err != nil {
		t.Errorf("after one has left: %v", err)
	}
}
