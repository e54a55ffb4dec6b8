package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A metric is one figure that a row yields.
type metric struct {
	unit           string
	higherIsBetter bool
	targets        []target
	// exceeds is a pattern of rows. The metric is a limit of the lab, and
	// must be well above every figure in them.
	exceeds string
}

// A target bounds wgft's median, divided by the best median in the base role.
type target struct {
	low, high float64
	base      role
}

// absolute is the base of a target that bounds the figure itself.
const absolute role = ""

func atLeast(low float64, base role) target { return target{low, math.Inf(1), base} }
func atMost(high float64, base role) target { return target{math.Inf(-1), high, base} }
func within(mid, margin float64) target     { return target{mid - margin, mid + margin, absolute} }

func (t target) met(value float64) bool { return t.low <= value && value <= t.high }

func (t target) String() string {
	switch {
	case math.IsInf(t.high, 1):
		return fmt.Sprintf("≥ %.4g", t.low)
	case math.IsInf(t.low, -1):
		return fmt.Sprintf("≤ %.4g", t.high)
	}
	return fmt.Sprintf("%.4g to %.4g", t.low, t.high)
}

// quantile interpolates between the nearest values, of which there must be at least one.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(index)], sorted[min(int(index)+1, len(sorted)-1)]
	return below + fraction*(above-below)
}

// figure formats a value with three or four significant digits.
func figure(value float64) string {
	decimals := 0
	for limit := 200.0; decimals < 3 && math.Abs(value) < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
