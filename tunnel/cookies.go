package tunnel

import (
	"encoding/binary"
	"sync"

	"golang.zx2c4.com/wireguard/device"
)

// A peer under load answers a handshake with a cookie, which the next one must
// carry. wireguard-go can read only the cookies for its own handshakes, so those
// for probes are read here.
type cookieJar struct {
	byProbe sync.Map // a probe's index to its peer's *device.CookieGenerator
}

// sign adds the MACs to a probe for p, and awaits a cookie for it. The caller holds the tunnel's lock.
func (j *cookieJar) sign(p *peer, index uint32, packet []byte) {
	if p.cookies == nil {
		p.cookies = new(device.CookieGenerator)
		p.cookies.Init(device.NoisePublicKey(p.config.PublicKey))
	}
	p.cookies.AddMacs(packet)
	j.forget(p)
	p.probeIndex = index
	j.byProbe.Store(index, p.cookies)
}

func (j *cookieJar) forget(p *peer) { j.byProbe.CompareAndDelete(p.probeIndex, p.cookies) }

// take keeps the cookie in a message, if it is one and answers a probe.
func (j *cookieJar) take(message []byte) {
	if message[0] != device.MessageCookieReplyType {
		return
	}
	if cookies, ok := j.byProbe.Load(binary.LittleEndian.Uint32(message[4:])); ok {
		var reply device.MessageCookieReply
		_, _ = binary.Decode(message, binary.LittleEndian, &reply) // the caller has checked its size
		cookies.(*device.CookieGenerator).ConsumeReply(&reply)
	}
}
