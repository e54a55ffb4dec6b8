package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// trouble is what a round's fault excuses at its site. Each level includes those before it.
type trouble int

const (
	none        trouble = iota
	lossy               // datagrams may be lost
	unreachable         // streams may fail to open, but those that are open must survive
	dying               // streams may be cut
)

// A fault is what happens in a round, beside its traffic.
type fault struct {
	name    string
	trouble trouble
	sites   func(*network) []*site
	strike  func(*soak, *site, *rand.Rand) error
	slow    bool // only for long runs
}

func (f fault) String() string { return f.name }

func agents(n *network) []*site     { return []*site{n.home, n.away} }
func onlyAway(n *network) []*site   { return []*site{n.away} }
func onlyHome(n *network) []*site   { return []*site{n.home} }
func onlyLaptop(n *network) []*site { return []*site{n.laptop} }

var allFaults = []fault{
	{name: "loss", trouble: lossy, sites: (*network).sites, strike: (*soak).losePackets},
	{name: "partition", trouble: unreachable, sites: (*network).sites, strike: (*soak).partition},
	{name: "kill-stock", trouble: unreachable, sites: onlyLaptop, strike: (*soak).killStock},
	{name: "kill-agent", trouble: dying, sites: onlyAway, strike: (*soak).killAgent},
	{name: "stop-agent", trouble: dying, sites: onlyAway, strike: (*soak).stopAgent, slow: true},
	{name: "vanish", trouble: dying, sites: onlyAway, strike: (*soak).vanish, slow: true},
	{name: "reload", sites: agents, strike: (*soak).reload},
	{name: "change", sites: agents, strike: (*soak).change},
	{name: "cut", sites: onlyHome, strike: (*soak).cutStreams},
	{name: "flood", sites: onlyHome, strike: (*soak).flood},
}

func faultsFor(o options) []fault {
	return slices.DeleteFunc(slices.Clone(allFaults), func(f fault) bool {
		if o.only != "" {
			return f.name != o.only
		}
		return f.slow && !o.isLong()
	})
}

func (s *soak) losePackets(at *site, random *rand.Rand) error {
	err := s.dropPackets(at, 1+random.IntN(5))
	s.linger(random, 500*time.Millisecond, 20*time.Second)
	return errors.Join(err, s.dropPackets(at, 0))
}

func (s *soak) partition(at *site, random *rand.Rand) error {
	err := s.dropPackets(at, 100)
	s.linger(random, 500*time.Millisecond, 30*time.Second)
	return errors.Join(err, s.dropPackets(at, 0), s.awaitRecovery(at, random))
}

// awaitRecovery waits until a stream has opened at each of a site's doors.
func (s *soak) awaitRecovery(at *site, random *rand.Rand) (err error) {
	start := time.Now()
	for _, d := range at.tcpDoors {
		err = errors.Join(err, s.eventually(func() error {
			st, err := s.open(d, random)
			switch {
			case err != nil:
				s.note(st.finish(err))
			case d.speaks == plainHTTP:
				s.note(st.finish(st.post()))
			default:
				s.note(st.finish(st.closeInTurn(up)))
			}
			return err
		}))
	}
	s.logf("  every door worked again after %v", time.Since(start).Round(10*time.Millisecond))
	return err
}

// killStock leaves the laptop's sockets open, so its streams must carry on.
func (s *soak) killStock(at *site, random *rand.Rand) (err error) {
	at.stock.Kill()
	s.linger(random, 100*time.Millisecond, 10*time.Second)
	if at.stock, err = at.StartWgQuick(at.stockFile); err != nil {
		return err
	}
	return s.awaitRecovery(at, random)
}

// kill ends an agent while it carries at least two streams, one idle and one with
// bytes on their way to it. It returns all the streams that it leaves behind.
func (s *soak) kill(at *site, random *rand.Rand) (orphans []*stream) {
	idle, idleErr := s.open(at.tcpDoors[0], fork(random))
	busy, busyErr := s.open(at.tcpDoors[0], fork(random))
	s.note(errors.Join(idleErr, busyErr))
	at.agent.Kill()
	at.agent.books.restarted(true)
	orphans = at.openStreams()
	go func() { s.note(idle.finish(errors.New("the agent was killed"))) }()
	go func() {
		if busyErr == nil {
			busyErr = busy.send(down, 1<<20, 0)
		}
		s.note(busy.finish(busyErr))
	}()
	return orphans
}

func (s *soak) killAgent(at *site, random *rand.Rand) error {
	orphans := s.kill(at, random)
	s.linger(random, 100*time.Millisecond, 15*time.Second)
	err := s.restart(at, random)
	s.awaitEnd(orphans)
	return err
}

func (s *soak) stopAgent(at *site, random *rand.Rand) error {
	err := errors.Join(at.agent.Signal(syscall.SIGTERM), at.agent.Wait(s.patience))
	at.agent.books.restarted(false)
	return errors.Join(err, s.restart(at, random))
}

// vanish keeps an agent dead until vpsd has given up its streams unaided.
func (s *soak) vanish(at *site, random *rand.Rand) error {
	s.awaitEnd(s.kill(at, random))
	return s.restart(at, random)
}

func (s *soak) restart(at *site, random *rand.Rand) error {
	if err := at.agent.Again("agent", configFile); err != nil {
		return err
	}
	return s.awaitRecovery(at, random)
}

func (at *site) openStreams() (open []*stream) {
	for st := range at.streams.Range {
		open = append(open, st.(*stream))
	}
	return open
}

// awaitEnd waits for streams that a dead agent has left behind. A short run cannot
// wait for keepalives, so there their other ends give up.
func (s *soak) awaitEnd(orphans []*stream) {
	start := time.Now()
	for _, st := range orphans {
		if !s.isLong() {
			st.reset()
		}
		<-st.over
	}
	s.logf("  its %d streams had ended after %v more", len(orphans), time.Since(start).Round(10*time.Millisecond))
}

// reload gives an agent and vpsd a changed file, the same again, a broken one and their own.
func (s *soak) reload(at *site, random *rand.Rand) (err error) {
	for _, d := range []*daemon{at.agent, s.vpsd} {
		changed := d.config + fmt.Sprintf("[[route]]\nto = [\"*:%d\"]\nvia = \"block\"\n[bandwidth]\nrate = \"%dMB/s\"\n", 100+random.IntN(100), 20+random.IntN(100))
		changed += fmt.Sprintf("[rule.spare]\ntype = \"proxy\"\nlisten = \"127.0.0.1:%d\"\nvia = \"hub\"\n", sparePort)
		for _, config := range []string{changed, changed, changed + "[rule.broken]\n", d.config} {
			err = errors.Join(err, d.host.WriteFile(configFile, config))
			if reloadErr := d.command("reload"); (reloadErr != nil) != strings.Contains(config, "broken") {
				err = errors.Join(err, fmt.Errorf("%s took a broken file or refused a good one", d.name), reloadErr)
			}
			s.linger(random, 0, 2*time.Second)
		}
	}
	return err
}

// change adds, uses and removes a published port, a route, a peer and a rate.
func (s *soak) change(at *site, random *rand.Rand) error {
	err := errors.Join(
		s.vpsd.command("rule add spare --type publish --listen :%d --agent %s --to 127.0.0.1:%d", sparePort, at.Name, originPort),
		s.vpsd.command("route add spare --to *:%d --via block", 100+random.IntN(100)),
		s.vpsd.command("peer add spare"),
		s.vpsd.command("user set %s --rate %dMB/s", at.Name, 20+random.IntN(100)),
		s.runStream(s.publishedDoor(at, sparePort), random))
	s.linger(random, 0, 5*time.Second)
	return errors.Join(err,
		s.vpsd.command("user set %s --rate=", at.Name),
		s.vpsd.command("user rm spare"), s.vpsd.command("route rm spare"), s.vpsd.command("rule rm spare"))
}

// cutStreams ends a stream in mid-transfer in each way that an operator can.
func (s *soak) cutStreams(at *site, random *rand.Rand) (err error) {
	agent := at.agent
	for _, way := range []struct {
		reason string
		cut    func(user string) error
	}{
		{"retired", func(user string) error { return agent.command("user set %s --password another", user) }},
		{"quota", func(user string) error { return agent.command("user set %s --quota 1kB/day", user) }},
		{"blocked", func(user string) error {
			return errors.Join(agent.command("route add %s --users %[1]s --via block", user), agent.command("route rm %s", user))
		}},
		{"", agent.killFlowOf},
	} {
		user := fmt.Sprint("guest-", s.origin.lastID.Add(1))
		if err := agent.command("user add %s --password %s --rate 2MB/s", user, password); err != nil {
			return err
		}
		st, openErr := s.open(s.proxyDoor(at, pick(random, socks, httpConnect), user, hostPort(worldAddr, originPort)), random)
		if openErr != nil {
			return st.finish(openErr)
		}
		st.doomed = true
		ended := make(chan error)
		go func() { ended <- st.finish(errors.Join(st.send(pick(random, up, down), 1<<30, 0), errors.New("cut"))) }()
		if way.reason != "" {
			agent.books.expect(refusalsFor(way.reason), 1, 1)
		}
		s.cut.Add(1)
		err = errors.Join(err, way.cut(user), <-ended, agent.command("user rm %s", user))
	}
	return err
}

func (d *daemon) killFlowOf(user string) error {
	var flows []flow
	err := d.ask("flows", &flows)
	for _, f := range flows {
		if f.User == user {
			err = errors.Join(err, d.command("flows kill %d", f.ID))
		}
	}
	return err
}

// flood fills one rule. It must hold its cap and no more, while the others serve on.
func (s *soak) flood(at *site, random *rand.Rand) error {
	d := s.forwardDoor(at, floodPort, "default")
	var opened, closed sync.WaitGroup
	release := make(chan struct{})
	for range agentFlows / 2 {
		random := fork(random)
		opened.Add(1)
		closed.Go(func() {
			st, err := s.open(d, random)
			opened.Done()
			if <-release; err == nil {
				err = errors.Join(st.closeWrite(up), st.closeWrite(down))
			}
			s.note(st.finish(err))
		})
	}
	opened.Wait()
	var err error
	for i := 0; i < 50 && err == nil; i++ {
		err = s.provoke(denial{d, map[*daemon]string{at.agent: "rule_cap"}})
	}
	s.linger(random, 100*time.Millisecond, 10*time.Second)
	close(release)
	closed.Wait()
	return err
}
