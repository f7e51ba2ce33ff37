package nonce

import (
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestGeneratorsKeepTheirShapeAndNeverRepeat(t *testing.T) {
	tracer, err := NewTracer("app")
	if err != nil {
		t.Fatal(err)
	}
	// Each shape captures the part that must be unique by randomness alone.
	for shape, generate := range map[string]func() string{
		`^([A-Z2-7]{26,})$`: Random,
		`^([0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12})$`: UUID,
		`^[0-9a-f]{16}([0-9a-f]{32})$`:                                            Ordered,
		`^t1\.app\.\d+\.\d+\.([0-9a-f]{32})\.[0-9a-f]{8}$`:                        tracer.Next,
	} {
		pattern := regexp.MustCompile(shape)
		var seen sync.Map
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 500 {
					value := generate()
					if match := pattern.FindStringSubmatch(value); match == nil {
						t.Errorf("%s does not match %s", value, shape)
					} else if _, repeated := seen.LoadOrStore(match[1], true); repeated {
						t.Errorf("%s came twice", match[1])
					}
				}
			})
		}
		callers.Wait()
	}
}

func TestOrderSurvivesBurstsAndClockSteps(t *testing.T) {
	previous := Ordered()
	for range 1000 {
		next := Ordered()
		if next <= previous {
			t.Fatalf("%s came after %s", next, previous)
		}
		previous = next
	}
	var last atomic.Uint64
	for _, step := range [][2]int64{{5, 5 << 16}, {5, 5<<16 + 1}, {-3, 5<<16 + 2}, {6, 6 << 16}} {
		if got := nextOrder(&last, time.UnixMilli(step[0])); got != uint64(step[1]) {
			t.Fatalf("at %d ms: got %#x; want %#x", step[0], got, step[1])
		}
	}
}

func TestTraceReadsBackAndDetectsDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, client := range []string{"app", ".a.1.", "a b+c%\r\n\"", "köln", strings.Repeat("\xff", maxTraceClient)} {
			tracer, err := NewTracer(client)
			if err != nil {
				t.Fatal(err)
			}
			tracer.Next()
			value := tracer.Next()
			trace, err := ParseTrace(value)
			if err != nil || trace.Client != client || trace.Sequence != 2 || !trace.Time.Equal(time.Now()) || strings.ContainsAny(value, " \r\n\"") {
				t.Fatalf("%q: got %+v, %v", value, trace, err)
			}
			for n := range len(value) {
				for _, damaged := range []string{value[:n], value[:n] + string(value[n]^1) + value[n+1:]} {
					if _, err := ParseTrace(damaged); !errors.Is(err, ErrMalformed) {
						t.Fatalf("%q: got %v", damaged, err)
					}
				}
			}
		}
	})
	for _, client := range []string{"", strings.Repeat("a", maxTraceClient+1)} {
		if _, err := NewTracer(client); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes: got %v", len(client), err)
		}
	}
}

func FuzzParseTrace(f *testing.F) {
	f.Add("a.b c", int64(1800000000123), uint64(42))
	f.Add(Trace{Client: "app", Time: time.Unix(1, 0)}.format(), int64(-1), uint64(0))
	f.Fuzz(func(t *testing.T, text string, millis int64, sequence uint64) {
		if trace, err := ParseTrace(text); err == nil && trace.format() != text {
			t.Fatalf("%q came back as %q", text, trace.format())
		}
		want := Trace{Client: text, Time: time.UnixMilli(millis).UTC(), Sequence: sequence}
		if got, err := ParseTrace(want.format()); got != want && text != "" && len(text) <= maxTraceClient {
			t.Fatalf("%+v came back as %+v, %v", want, got, err)
		}
	})
}

func FuzzParseLink(f *testing.F) {
	f.Add(link{0xab}.format())
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := parseLink(text); err == nil && l.format() != text {
			t.Fatalf("%q came back as %q", text, l.format())
		}
	})
}
