package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

type report struct {
	Date    time.Time `json:"date"`
	Machine string    `json:"machine"`
	Runs    int       `json:"runs"`
	Seconds float64   `json:"seconds"`
	Results []result  `json:"results"`

	contenders []contender
}

// A result is one metric of one row.
type result struct {
	Row            string    `json:"row"`
	About          string    `json:"about"`
	Unit           string    `json:"unit"`
	HigherIsBetter bool      `json:"higher_is_better"`
	Series         []series  `json:"series"`
	Verdicts       []verdict `json:"verdicts,omitempty"`
}

// A series is one contender's samples of a metric.
type series struct {
	Contender string    `json:"contender"`
	Role      role      `json:"role"`
	Median    float64   `json:"median"`
	Samples   []float64 `json:"samples"`
}

// A verdict holds a contender to a target. With a base, Value is the ratio of their medians.
type verdict struct {
	Contender string  `json:"contender"`
	Base      string  `json:"base,omitempty"`
	Value     float64 `json:"value"`
	Target    string  `json:"target,omitempty"`
	Met       bool    `json:"met"`
}

// labHeadroom is how far above the fastest contender a limit of the lab must be.
const labHeadroom = 1.5

func newReport(o options, rows []row, contenders []contender, samples map[sampleKey][][]float64) *report {
	rep := &report{Date: time.Now().UTC(), Machine: describeMachine(), Runs: o.runs, Seconds: o.length.Seconds(), contenders: contenders}
	for _, r := range rows {
		for i, m := range r.metrics {
			res := result{Row: r.name, About: r.about, Unit: m.unit, HigherIsBetter: m.higherIsBetter}
			for _, c := range contenders {
				s := series{Contender: c.name, Role: c.role}
				for _, values := range samples[sampleKey{r.name, c.name}] {
					s.Samples = append(s.Samples, values[i])
				}
				if len(s.Samples) > 0 {
					s.Median = quantile(s.Samples, 0.5)
					res.Series = append(res.Series, s)
				}
			}
			if len(res.Series) > 0 {
				res.judge(m.targets)
				res.judgeHeadroom(m.exceeds, rep.Results)
				rep.Results = append(rep.Results, res)
			}
		}
	}
	return rep
}

// best returns the best series in a role.
func (r *result) best(role role) (best series, found bool) {
	for _, s := range r.Series {
		if s.Role == role && (!found || (s.Median > best.Median) == r.HigherIsBetter) {
			best, found = s, true
		}
	}
	return best, found
}

// judge holds each wgft to the targets whose base was measured, and compares later builds with the first.
func (r *result) judge(targets []target) {
	first := r.Series[0]
	for _, s := range r.Series {
		if s.Role != subject {
			continue
		}
		if s.Contender != first.Contender && first.Median != 0 {
			r.Verdicts = append(r.Verdicts, verdict{Contender: s.Contender, Base: first.Contender, Value: s.Median / first.Median, Met: true})
		}
		for _, t := range targets {
			if base, found := r.best(t.base); t.base == absolute {
				r.Verdicts = append(r.Verdicts, verdict{s.Contender, "", s.Median, t.String(), t.met(s.Median)})
			} else if found && base.Median != 0 {
				ratio := s.Median / base.Median
				r.Verdicts = append(r.Verdicts, verdict{s.Contender, base.Contender, ratio, t.String(), t.met(ratio)})
			}
		}
	}
}

func (r *result) judgeHeadroom(pattern string, earlier []result) {
	var fastest series
	for _, other := range earlier {
		for _, s := range other.Series {
			if matches(pattern, other.Row) && s.Median > fastest.Median {
				fastest = s
			}
		}
	}
	if fastest.Median > 0 {
		limit, t := r.Series[0], atLeast(labHeadroom, absolute)
		ratio := limit.Median / fastest.Median
		r.Verdicts = append(r.Verdicts, verdict{limit.Contender, fastest.Contender, ratio, t.String(), t.met(ratio)})
	}
}

func describeMachine() string {
	description := fmt.Sprintf("%d cores, %s", runtime.NumCPU(), runtime.GOARCH)
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			description += ", " + cpus[0].ModelName
		}
	}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		description += ", Linux " + unix.ByteSliceToString(system.Release[:])
	}
	return description + ", " + runtime.Version()
}

func (s series) String() string {
	if len(s.Samples) == 1 || s.Median == 0 {
		return figure(s.Median)
	}
	return fmt.Sprintf("%s ±%.0f%%", figure(s.Median), 50*(slices.Max(s.Samples)-slices.Min(s.Samples))/math.Abs(s.Median))
}

func (v verdict) String() string {
	text := figure(v.Value)
	if v.Base != "" {
		text = fmt.Sprintf("%.2f× %s", v.Value, v.Base)
	}
	switch {
	case v.Target == "":
		return text
	case v.Met:
		return fmt.Sprintf("%s (%s ok)", text, v.Target)
	}
	return fmt.Sprintf("%s (%s MISS)", text, v.Target)
}

func (rep *report) writeTable(w io.Writer) {
	var columns []string
	subjects := 0
	for _, c := range rep.contenders {
		if slices.ContainsFunc(rep.Results, func(r result) bool { _, found := r.of(c.name); return found }) {
			columns = append(columns, c.name)
		}
		if c.role == subject {
			subjects++
		}
	}
	fmt.Fprintf(w, "%s\nMedians of %d runs of %g s, ± half the range; a figure without ± is one sample.\n\n", rep.Machine, rep.Runs, rep.Seconds)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "row\tunit\t%s\tratio (target)\n", strings.Join(columns, "\t"))
	for _, r := range rep.Results {
		fmt.Fprintf(table, "%s\t%s\t", r.Row, r.Unit)
		for _, name := range columns {
			if s, found := r.of(name); found {
				fmt.Fprint(table, s)
			}
			fmt.Fprint(table, "\t")
		}
		verdicts := make([]string, len(r.Verdicts))
		for i, v := range r.Verdicts {
			if verdicts[i] = v.String(); subjects > 1 {
				verdicts[i] = v.Contender + " " + verdicts[i]
			}
		}
		fmt.Fprintln(table, strings.Join(verdicts, ", "))
	}
	table.Flush()
}

func (r *result) of(contender string) (series, bool) {
	for _, s := range r.Series {
		if s.Contender == contender {
			return s, true
		}
	}
	return series{}, false
}

func (rep *report) writeJSON(file string) error {
	text, err := json.MarshalIndent(rep, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
