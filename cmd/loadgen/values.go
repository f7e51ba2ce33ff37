package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// value is a flag that takes its type's usual spellings.
type value[T comparable] struct {
	target *T
	parse  func(string) (T, error)
}

func (v value[T]) Set(text string) (err error) {
	*v.target, err = v.parse(text)
	return err
}

// String is empty for a zero, which the help then leaves out.
func (v value[T]) String() string {
	var zero T
	if v.target == nil || *v.target == zero {
		return ""
	}
	return fmt.Sprint(*v.target)
}

func count(target *int) value[int]         { return value[int]{target, parseCount} }
func share(target *float64) value[float64] { return value[float64]{target, parseShare} }
func duration(target *time.Duration) value[time.Duration] {
	return value[time.Duration]{target, parseDuration}
}

func word[T ~string](target *T) value[T] {
	return value[T]{target, func(text string) (T, error) { return T(plain(text)), nil }}
}

func unquote(text string) string { return strings.Trim(text, " \t\r\n\"'") }

func plain(text string) string { return strings.ToLower(unquote(text)) }

// Only whole groups of three: 1,5 is a fraction in much of the world.
var thousands = regexp.MustCompile(`^\d{1,3}([, ]\d{3})+$`)

func parseCount(text string) (int, error) {
	text = strings.ReplaceAll(plain(text), "_", "")
	if thousands.MatchString(text) {
		text = strings.NewReplacer(",", "", " ", "").Replace(text)
	}
	for suffix, exponent := range map[string]string{"k": "e3", "m": "e6"} {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			text = strings.TrimSpace(digits) + exponent
		}
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > math.MaxInt32 {
		return 0, errors.New("use a whole number from 0 to two billion, such as 100000 or 100k")
	}
	return int(n), nil
}

func parseShare(text string) (float64, error) {
	text, isPercent := strings.CutSuffix(plain(text), "%")
	part, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if isPercent {
		part /= 100
	}
	if inRange := part >= 0 && part <= 1; err != nil || !inRange {
		return 0, errors.New("use 0 to 1, or 0% to 100%")
	}
	return part, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(plain(text), " ", ""))
	if err != nil || d < 0 {
		return 0, errors.New("use a time with its unit, such as 500ms, 30s, 5m or 1h")
	}
	return d, nil
}
