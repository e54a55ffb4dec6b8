package netstack

import (
	"testing"
	"testing/synctest"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

func TestOnlyAcknowledgementsThatCanWaitAreHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, owner := newLink(new(udpPorts)), new(sender)
		queued := func() int {
			l.queue.mu.Lock()
			defer l.queue.mu.Unlock()
			return l.queue.queued
		}
		send := func(why string, flags header.TCPFlags, ack uint32, payload string, wantQueued int) {
			t.Helper()
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{ReserveHeaderBytes: 20, Payload: buffer.MakeWithData([]byte(payload))})
			header.TCP(packet.TransportHeader().Push(20)).Encode(&header.TCPFields{Flags: flags, AckNum: ack, DataOffset: 20})
			packet.Owner = owner
			var list stack.PacketBufferList
			list.PushBack(packet)
			if _, err := (linkEndpoint{l}).WritePackets(list); err != nil || queued() != wantQueued {
				t.Fatalf("%s: %d queued, want %d (%v)", why, queued(), wantQueued, err)
			}
		}
		send("SYN", header.TCPFlagSyn, 0, "", 1)
		send("the handshake's end goes at once", header.TCPFlagAck, 5, "", 2)
		send("one for a small message waits", header.TCPFlagAck, 100, "", 2)
		send("data takes its place", header.TCPFlagAck, 100, "GET", 3)
		send("a duplicate goes at once", header.TCPFlagAck, 100, "", 4)
		send("so does one for a full packet", header.TCPFlagAck, 1440, "", 5)
		send("the last one waits", header.TCPFlagAck, 1500, "", 5)
		time.Sleep(ackDelay)
		synctest.Wait()
		if queued() != 6 {
			t.Errorf("%d queued after the delay", queued())
		}
	})
}
