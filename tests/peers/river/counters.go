package main

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"sync"
	"time"
)

const prime = 2_147_483_647

// counters has the JSON form of `Counters` in tests/src/bin/bench/worker/counters.rs.
type counters struct {
	mutex            sync.Mutex
	RowCount         int64      `json:"row_count"`
	Checksum         int64      `json:"checksum"`
	UntimedCallCount int64      `json:"untimed_call_count"`
	FirstMicros      int64      `json:"first_micros"`
	LastMicros       int64      `json:"last_micros"`
	DueDelays        [][2]int64 `json:"due_delays"`
}

func newCounters() *counters {
	return &counters{FirstMicros: math.MaxInt64}
}

// recordKey is the no-op handler.
func (c *counters) recordKey(key int64) {
	now, remainder := time.Now().UnixMicro(), key%prime
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.RowCount++
	c.Checksum += remainder * remainder % prime
	c.FirstMicros, c.LastMicros = min(c.FirstMicros, now), max(c.LastMicros, now)
}

func (c *counters) printJSON() error {
	c.mutex.Lock()
	line, err := json.Marshal(c)
	c.mutex.Unlock()
	if err == nil {
		_, err = fmt.Printf("%s\n", line)
	}
	return err
}
