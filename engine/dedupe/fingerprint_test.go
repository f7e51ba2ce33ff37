package dedupe_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/onceward/onceward/engine/dedupe"
)

// The spellings in a row are the same content, and no two rows are.
var contents = [][]string{
	{`{"a":1,"b":2}`, `{ "b":2, "a":1 }`, "\t{\r\n\"\\u0062\" : 2.0 , \"a\" : 1}\n"},
	{`{"a":2,"b":1}`}, {`{"A":1,"b":2}`}, {`{"a":"1","b":2}`}, {`{"a":{"b":2}}`}, {`["a",1,"b",2]`},
	{`{"x":[{"p":1,"q":{}}],"y":null}`, `{"y":null,"x":[{"q":{ },"p":1}]}`},
	{`30000000000000000001`}, {`30000000000000000002`}, {`0.1`}, {`0.10000000000000000000001`},
	{`10.5`, `10.50`, `1.05e1`, `105E-1`, `0.00105e+0004`}, {`-10.5`}, {`105`}, {`1.05`},
	{`100`, `1e2`, `100.0`}, {`1`, `1e0`}, {`0`, `0.00`, `0e9`}, {`-0`, `-0.0`},
	{`1e400`, `10e399`}, {`1e401`}, {`1e-400`}, {`1e99999999999999999999`}, {`1e99999999999999999998`},
	{`10e9223372036854775807`}, {`1e-9223372036854775808`},
	{`{"a":1,"a":2,"b":0}`, `{"b":0,"a":1,"\u0061":2}`}, {`{"a":2,"a":1,"b":0}`}, {`{"a":2,"b":0}`}, {`{"a":2,"a":2,"b":0}`},
	{`"é/😀"`, `"\u00e9\/\ud83d\ude00"`, `"\u00E9/\uD83D\uDE00"`}, {`"e\u0301/😀"`},
	{`"\ud800"`, `"\uD800"`}, {`"\ud801"`}, {`"\udc00"`}, {`"\ufffd"`, `"�"`}, {`"\udc00\ud800"`}, {`"\ud800\udc00"`},
	{`"\ud800\u0041"`, `"\ud800A"`}, {`"\ud800\ud800\udc00"`, `"\ud800𐀀"`}, {`"\\ud800"`},
	{`"\"\\\b\f\n\r\t"`, `"\u0022\u005c\u0008\u000c\u000a\u000d\u0009"`}, {`"\u00ff"`}, {`"\u0000"`},
	{`["a","b"]`}, {`["b","a"]`}, {`["ab"]`}, {`["a\",\"b"]`}, {`[1,2]`}, {`[12]`}, {`[[1],2]`}, {`[[1,2]]`},
	{`{}`}, {`[]`}, {`""`}, {`[{}]`}, {`[[]]`}, {`{"":{}}`}, {`null`}, {`true`}, {`false`}, {`"null"`},
}

func TestJSONFingerprintsTellContentApart(t *testing.T) {
	seen := map[string]string{}
	for _, spellings := range contents {
		first, err := dedupe.FingerprintJSON([]byte(spellings[0]))
		wantError(t, err, nil)
		if other, merged := seen[first]; merged {
			t.Errorf("%s and %s are merged", other, spellings[0])
		}
		seen[first] = spellings[0]
		for _, spelling := range spellings[1:] {
			if got, err := dedupe.FingerprintJSON([]byte(spelling)); got != first {
				t.Errorf("%s and %s differ (%v)", spellings[0], spelling, err)
			}
		}
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestJSONLimits(t *testing.T) {
	long := `"` + strings.Repeat("a", 8<<20-2) + `"`
	for _, content := range []string{nested(256), long, "1" + strings.Repeat("0", 1<<20)} {
		_, err := dedupe.FingerprintJSON([]byte(content))
		wantError(t, err, nil)
	}
	for content, cause := range map[string]string{
		"": "byte 0", `{"secret":1}x`: "byte 13", `{} {}`: "one JSON value", `[01]`: "byte 3", `{"a":1,}`: "byte 8",
		"\"\xff\"": "UTF-8", "\"\xed\xa0\x80\"": "UTF-8", long + " ": "limit",
		nested(257): "256 levels", nested(1 << 20): "256 levels",
		strings.Repeat(`{"a":`, 257) + "1" + strings.Repeat("}", 257): "256 levels",
	} {
		got, err := dedupe.FingerprintJSON([]byte(content))
		if got != "" || !errors.Is(err, dedupe.ErrMalformed) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q: got %q, %v; want %q", content, got, err, cause)
		}
	}
}

// Fingerprints are stored, so they must not change between releases.
func TestFingerprintsAreStable(t *testing.T) {
	sample, err := os.ReadFile("testdata/json-v1.txt")
	wantError(t, err, nil)
	want, content, _ := bytes.Cut(sample, []byte("\n"))
	if got, err := dedupe.FingerprintJSON(content); got != string(want) {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if got := dedupe.Fingerprint([]byte("abc")); got != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Errorf("got %s; want the SHA-256", got)
	}
}

// beyondModel matches unpaired surrogates, which encoding/json mends, and exponents
// too large to multiply out.
var beyondModel = regexp.MustCompile(`\\u[dD][89a-fA-F]|[0-9][eE][-+]?[0-9]{4}`)

func FuzzFingerprintJSON(f *testing.F) {
	for n, spellings := range contents {
		f.Add([]byte(spellings[0]), []byte(spellings[len(spellings)-1]))
		f.Add([]byte(spellings[0]), []byte(contents[(n+1)%len(contents)][0]))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var prints, models []string
		for _, content := range [][]byte{a, b} {
			got, err := dedupe.FingerprintJSON(content)
			valid := json.Valid(content) && utf8.Valid(content)
			if (err == nil) != valid && len(content) < 512 {
				t.Fatalf("%q: valid is %t, but the error is %v", content, valid, err)
			}
			if err != nil || beyondModel.Match(content) {
				return
			}
			decoder := json.NewDecoder(bytes.NewReader(content))
			decoder.UseNumber()
			prints, models = append(prints, got), append(models, model(t, decoder))
		}
		if (prints[0] == prints[1]) != (models[0] == models[1]) {
			t.Fatalf("%s and %s have fingerprints %v but are %v", a, b, prints, models)
		}
	})
}

// model spells the next value one way, with encoding/json and math/big.
func model(t *testing.T, decoder *json.Decoder) string {
	token, err := decoder.Token()
	wantError(t, err, nil)
	switch token := token.(type) {
	case json.Number:
		magnitude, negative := strings.CutPrefix(string(token), "-")
		exact, _ := new(big.Rat).SetString(magnitude)
		return fmt.Sprint(negative, exact)
	case string:
		return strconv.Quote(token)
	case json.Delim:
		var items [][2]string
		for decoder.More() {
			var key string
			if token == '{' {
				key = model(t, decoder)
			}
			items = append(items, [2]string{key, model(t, decoder)})
		}
		_, err := decoder.Token()
		wantError(t, err, nil)
		slices.SortStableFunc(items, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
		return fmt.Sprint(token, items)
	default:
		return fmt.Sprint(token)
	}
}
