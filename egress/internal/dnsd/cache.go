package dnsd

import (
	"sync"
	"time"
)

const (
	maxCacheBytes = 8 << 20
	entryOverhead = 768 // the key, the answer itself and its SOA
)

// A cache holds answers until they expire, within a bound on memory: under a
// wildcard rule the workload chooses how many names there are.
type cache struct {
	mu      sync.RWMutex
	answers map[question]*answer
	bytes   int
}

func (c *cache) get(q question) *answer {
	c.mu.RLock()
	a := c.answers[q]
	c.mu.RUnlock()
	if a == nil || time.Until(a.expires) <= 0 {
		return nil
	}
	return a
}

func (c *cache) put(q question, a *answer) {
	if time.Until(a.expires) <= 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answers == nil {
		c.answers = map[question]*answer{}
	}
	c.remove(q)
	c.bytes += entryOverhead + a.size
	for c.bytes > maxCacheBytes && len(c.answers) > 0 {
		c.remove(c.victim())
	}
	c.answers[q] = a
}

// victim picks, of a few entries at random, the one that expires first.
func (c *cache) victim() question {
	var victim question
	var soonest time.Time
	sampled := 0
	for q, a := range c.answers {
		if sampled == 0 || a.expires.Before(soonest) {
			victim, soonest = q, a.expires
		}
		if sampled++; sampled == 8 {
			break
		}
	}
	return victim
}

func (c *cache) remove(q question) {
	if a := c.answers[q]; a != nil {
		c.bytes -= entryOverhead + a.size
		delete(c.answers, q)
	}
}
