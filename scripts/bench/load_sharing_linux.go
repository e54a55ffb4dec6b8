package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// sharedCap is the limit, in bytes a second, that the users of these rows share.
const sharedCap = 4_000_000

// userDoor is the door of the nth user, from 0.
func (b *bed) userDoor(n int) netip.AddrPort {
	return netip.AddrPortFrom(b.door.Addr(), b.door.Port()+uint16(n))
}

// sharingConfig gives a user, with a door of their own, for each string of keys.
func sharingConfig(userKeys ...string) func(*bed) string {
	return func(b *bed) string {
		var config strings.Builder
		fmt.Fprintf(&config, "[bandwidth]\nrate = \"%dkB/s\"\n", sharedCap/1000)
		for n, keys := range userKeys {
			name := fmt.Sprint("u", n)
			fmt.Fprintf(&config, "[user.%s]\n%s\n%s", name, keys, b.forwardRule(name, "tcp", b.userDoor(n), fmt.Sprintf("user = %q", name)))
		}
		return config.String()
	}
}

func idleUsersConfig(b *bed) string {
	var config strings.Builder
	config.WriteString(b.forwardRule("tcp", "tcp", b.door, ""))
	for n := range 10_000 {
		fmt.Fprintf(&config, "[user.u%d]\nrate = \"10Mbit\"\nquota = \"500GB/month\"\n", n)
	}
	return config.String()
}

// startDownloads starts flowCounts[n] downloads for the nth user, and waits until a full bucket's burst has passed.
func (b *bed) startDownloads(flowCounts ...int) ([]*torrent, error) {
	flows := make([][]flow, len(flowCounts))
	for n, count := range flowCounts {
		var err error
		if flows[n], err = b.openFlows(b.userDoor(n), count); err != nil {
			return nil, err
		}
	}
	torrents := make([]*torrent, len(flows))
	for n := range flows {
		torrents[n] = startTorrent(flows[n], down)
	}
	time.Sleep(time.Second)
	return torrents, nil
}

// oneAgainstThirty yields the lone flow's percentage of the traffic, the
// traffic's percentage of the cap, and the heavy user's 95th percentile echo in milliseconds.
func oneAgainstThirty(b *bed) ([]float64, error) {
	echo, err := b.openFlow(b.userDoor(1))
	if err != nil {
		return nil, err
	}
	users, err := b.startDownloads(1, 30)
	if err != nil {
		return nil, err
	}
	var times []float64
	rates, err := speeds(func() (err error) {
		times, err = roundTrips(echo, 2*b.length, 10*time.Millisecond)
		return err
	}, users...)
	if err != nil {
		return nil, err
	}
	total := rates[0] + rates[1]
	return []float64{100 * rates[0] / total, 100 * total / sharedCap, quantile(times, 0.95) / 1000}, nil
}

// hundredUsers yields Jain's fairness index once the shares have settled, the
// traffic's percentage of the cap, and the index in the seconds before, when
// those who came first have just had the bucket's burst.
func hundredUsers(b *bed) ([]float64, error) {
	users, err := b.startDownloads(slices.Repeat([]int{1}, 100)...)
	if err != nil {
		return nil, err
	}
	early, err := speeds(pause(4*time.Second), users...)
	if err != nil {
		return nil, err
	}
	settled, err := speeds(pause(2*b.length), users...)
	if err != nil {
		return nil, err
	}
	earlyIndex, _ := jain(early)
	index, total := jain(settled)
	return []float64{index, 100 * total / sharedCap, earlyIndex}, nil
}

func jain(rates []float64) (index, total float64) {
	var squares float64
	for _, rate := range rates {
		total += rate
		squares += rate * rate
	}
	return total * total / (float64(len(rates)) * squares), total
}

// priorities yields the speeds of a high and of a normal user, as multiples of a low one's.
func priorities(b *bed) ([]float64, error) {
	users, err := b.startDownloads(1, 1, 1)
	if err != nil {
		return nil, err
	}
	rates, err := speeds(pause(2*b.length), users...)
	if err != nil {
		return nil, err
	}
	return []float64{rates[0] / rates[2], rates[1] / rates[2]}, nil
}
