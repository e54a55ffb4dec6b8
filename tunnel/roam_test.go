package tunnel

import (
	"net"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/device"
)

// Of two handshakes within 20 ms, the peer answers the first and the caller has forgotten it.
func TestRoamingCallsASilentPeerOnce(t *testing.T) {
	mute, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	near, err := Open(Config{PrivateKey: NewPrivateKey(), Peers: []Peer{{
		PublicKey: NewPrivateKey().Public(),
		Endpoint:  Endpoint{Host: "127.0.0.1", Port: mute.LocalAddr().(*net.UDPAddr).AddrPort().Port()},
	}}}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	_ = mute.SetReadDeadline(time.Now().Add(30 * time.Second))
	if _, err := mute.Read(make([]byte, device.MessageInitiationSize)); err != nil {
		t.Fatal(err)
	}

	near.mu.Lock()
	defer near.mu.Unlock()
	// It has been silent for long, a packet waits for it, and WireGuard's next handshake is due.
	p := near.peers.Load().list[0]
	p.probed = time.Time{}
	p.asked.Store(int64(sinceStart() - time.Minute))
	near.wireGuardPeer(p).SendKeepalive()
	near.wireGuardPeer(p).ExpireCurrentKeypairs()
	before := near.peerStatus()[0].Sent
	near.judgeLocked()
	near.roamLocked(false)
	if sent := near.peerStatus()[0].Sent - before; sent != device.MessageInitiationSize {
		t.Errorf("it sent %d handshakes", sent/device.MessageInitiationSize)
	}
}
