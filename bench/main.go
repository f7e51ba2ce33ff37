// Bench compares Onceward with its peers. Contenders take turns in one run, on
// servers that it starts, and every figure is a median over the rounds.
//
//	go run . [-rounds N] [-duration D] NAME...
//
// With no name it lists the comparisons. Run it on an otherwise idle machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

// comparison is one named benchmark. Each file registers its own.
type comparison struct {
	about string
	run   func(ctx context.Context, b *bench) error
}

var comparisons = map[string]comparison{}

func register(name, about string, run func(context.Context, *bench) error) {
	comparisons[name] = comparison{about, run}
}

func main() {
	b := &bench{out: os.Stdout}
	flag.IntVar(&b.rounds, "rounds", 5, "turns that each contender gets")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "length of one turn")
	flag.BoolVar(&b.trial, "trial", false, "use tiny data sets, to check that a comparison runs")
	flag.StringVar(&b.chart, "chart", "", "draw the callers comparison in this SVG file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Usage = usage
	flag.Parse()
	if flag.NArg() == 0 {
		usage()
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := profiled(*profile, func() error { return b.run(ctx, flag.Args()) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func profiled(path string, run func() error) error {
	if path == "" {
		return run()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return run()
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: go run . [flags] NAME...")
	flag.PrintDefaults()
	for _, name := range slices.Sorted(maps.Keys(comparisons)) {
		fmt.Fprintf(os.Stderr, "%-12s %s\n", name, comparisons[name].about)
	}
}

func (b *bench) run(ctx context.Context, names []string) error {
	if b.rounds < 1 || b.duration <= 0 {
		return errors.New("-rounds and -duration must be positive")
	}
	var chosen []comparison
	for _, name := range names {
		c, ok := comparisons[strings.ToLower(name)]
		if !ok {
			return fmt.Errorf("there is no comparison %q; run with no name for the list", name)
		}
		chosen = append(chosen, c)
	}
	for i, c := range chosen {
		if err := c.run(ctx, b); err != nil {
			return fmt.Errorf("%s: %w", names[i], err)
		}
	}
	return nil
}
