package panel

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"
)

const firstRetry = time.Second

// keepPolling also keeps the reports at the interval that the panel asks for.
func (l *Link) keepPolling(ctx context.Context, reports *time.Ticker) {
	for retry := firstRetry; ; {
		before := l.config().PushSeconds
		err := l.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		l.notePoll(err)
		if after := l.config().PushSeconds; after != before {
			reports.Reset(interval(after))
		}
		pause := interval(l.config().PullSeconds)
		if err == nil {
			retry = firstRetry
		} else if retry < pause {
			pause, retry = retry, 2*retry
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (l *Link) config() Config {
	if l.orders == nil {
		return Config{}
	}
	return l.orders.Config
}

// poll applies what has changed. Once there are orders, either call may fail
// without holding up the other, so that a bad route does not keep a ban from applying.
func (l *Link) poll(ctx context.Context) error {
	config, configETag, configErr := l.client.config(ctx, l.configETag)
	if l.orders == nil && configErr != nil {
		return configErr
	}
	users, userETag, userErr := l.client.users(ctx, l.userETag)
	if l.orders == nil && userErr != nil {
		return userErr
	}
	next := *cmp.Or(l.orders, new(Orders))
	if config != nil {
		next.Config = *config
	}
	if users != nil {
		next.Users = *users
	}
	if !reflect.DeepEqual(&next, l.orders) {
		if err := l.gateway.Apply(&next); err != nil {
			return fmt.Errorf("its answer cannot be applied: %w", err)
		}
		l.tally.watch(next.Users, l.gateway.Counter)
		l.orders, l.unsaved = &next, true
	}
	l.configETag, l.userETag = configETag, userETag
	return cmp.Or(l.save(), userErr, configErr)
}

// save follows the commit, since a full disk must not keep a ban from applying.
func (l *Link) save() error {
	if !l.unsaved {
		return nil
	}
	if err := l.files.writeOrders(l.orders); err != nil {
		return fmt.Errorf("its users are in force, but will not survive a restart: %w", err)
	}
	l.unsaved = false
	return nil
}

func (l *Link) notePoll(err error) {
	before := l.update(func(s *Status) {
		if s.PollErr = err; err == nil {
			s.Synced = time.Now()
		}
	})
	if isNews(err, before.PollErr) {
		l.log.Warn("out of step with the panel: " + err.Error())
	} else if err == nil && (before.PollErr != nil || before.Synced.IsZero()) {
		l.log.Info(fmt.Sprintf("in step with the panel at %s, which lists %d users", l.client.node.URL, len(l.orders.Users)))
	}
}
