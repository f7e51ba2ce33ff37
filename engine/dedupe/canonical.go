package dedupe

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// endOfText closes a string or a number. UTF-8 never holds this byte.
const endOfText = 0xff

// canonical rewrites valid JSON so that equal content has equal bytes. Each value
// begins with a tag and shows where it ends, so different content never does.
// encoding/json cannot do this: it drops repeated keys and mends surrogates.
type canonical struct {
	in, out []byte
}

// value reports false if the value nests more than depth levels.
func (c *canonical) value(depth int) bool {
	switch first := c.peek(); first {
	case '{':
		return depth > 0 && c.object(depth-1)
	case '[':
		return depth > 0 && c.array(depth-1)
	case '"':
		c.text()
	case 't', 'n':
		c.in, c.out = c.in[len("true"):], append(c.out, first)
	case 'f':
		c.in, c.out = c.in[len("false"):], append(c.out, first)
	default:
		c.number()
	}
	return true
}

// peek skips separators along with spaces, since the syntax is known to be right.
func (c *canonical) peek() byte {
	for {
		switch c.in[0] {
		case ' ', '\t', '\r', '\n', ',', ':':
			c.in = c.in[1:]
		default:
			return c.in[0]
		}
	}
}

func (c *canonical) array(depth int) bool {
	c.in, c.out = c.in[1:], append(c.out, '[')
	for c.peek() != ']' {
		if !c.value(depth) {
			return false
		}
	}
	c.in, c.out = c.in[1:], append(c.out, ']')
	return true
}

// object leaves only a digest of its sorted members, so that nested objects are
// not copied again at every level.
func (c *canonical) object(depth int) bool {
	type span struct{ start, keyEnd, end int }
	members := make([]span, 0, 8)
	start := len(c.out)
	for c.in = c.in[1:]; c.peek() != '}'; {
		member := span{start: len(c.out)}
		c.text()
		member.keyEnd = len(c.out)
		if !c.value(depth) {
			return false
		}
		member.end = len(c.out)
		members = append(members, member)
	}
	c.in = c.in[1:]
	if len(members) == 0 {
		c.out = append(c.out, '}')
		return true
	}

	// Repeated keys keep their order, because parsers disagree on which one wins.
	slices.SortFunc(members, func(a, b span) int {
		if order := bytes.Compare(c.out[a.start:a.keyEnd], c.out[b.start:b.keyEnd]); order != 0 {
			return order
		}
		return a.start - b.start
	})
	sum := sha256.New()
	for _, member := range members {
		sum.Write(c.out[member.start:member.end])
	}
	c.out = sum.Sum(append(c.out[:start], '{'))
	return true
}

func (c *canonical) text() {
	c.in, c.out = c.in[1:], append(c.out, '"')
	for {
		plain := bytes.IndexAny(c.in, `"\`)
		c.in, c.out = c.in[plain:], append(c.out, c.in[:plain]...)
		switch {
		case c.in[0] == '"':
			c.in, c.out = c.in[1:], append(c.out, endOfText)
			return
		case c.in[1] == 'u':
			c.unicodeEscape()
		default:
			const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
			c.in, c.out = c.in[2:], append(c.out, meanings[strings.IndexByte(escapes, c.in[1])])
		}
	}
}

const unicodeEscapeSize = len(`\u0000`)

func (c *canonical) unicodeEscape() {
	r := codeUnit(c.in)
	c.in = c.in[unicodeEscapeSize:]
	if !utf16.IsSurrogate(r) {
		c.out = utf8.AppendRune(c.out, r)
		return
	}
	if bytes.HasPrefix(c.in, []byte(`\u`)) {
		if pair := utf16.DecodeRune(r, codeUnit(c.in)); pair != utf8.RuneError {
			c.in, c.out = c.in[unicodeEscapeSize:], utf8.AppendRune(c.out, pair)
			return
		}
	}
	// An unpaired surrogate takes the three bytes that valid UTF-8 leaves unused.
	c.out = append(c.out, 0xe0|byte(r>>12), 0x80|byte(r>>6)&0x3f, 0x80|byte(r)&0x3f)
}

func codeUnit(escape []byte) rune {
	var unit [2]byte
	hex.Decode(unit[:], escape[len(`\u`):unicodeEscapeSize]) //nolint:errcheck // the syntax was checked
	return rune(binary.BigEndian.Uint16(unit[:]))
}

// number writes the sign, the significant digits and a power of ten.
func (c *canonical) number() {
	rest := bytes.TrimLeft(c.in, "-+.0123456789eE")
	literal := c.in[:len(c.in)-len(rest)]
	c.in = rest

	mantissa, power := literal, int64(0)
	if e := bytes.IndexAny(literal, "eE"); e >= 0 {
		var err error
		if power, err = strconv.ParseInt(string(literal[e+1:]), 10, 62); err != nil {
			// An exponent this large is compared as it was written.
			c.out = append(append(append(c.out, '!'), literal...), endOfText)
			return
		}
		mantissa = literal[:e]
	}
	mantissa, negative := bytes.CutPrefix(mantissa, []byte("-"))
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	digits := bytes.TrimLeft(append(append(make([]byte, 0, 32), whole...), fraction...), "0")
	significant := bytes.TrimRight(digits, "0")
	power += int64(len(digits) - len(significant) - len(fraction))

	sign := byte('+')
	if negative {
		sign = '-'
	}
	c.out = append(append(c.out, sign), significant...)
	if len(significant) > 0 && power != 0 {
		c.out = strconv.AppendInt(append(c.out, 'e'), power, 10)
	}
	c.out = append(c.out, endOfText)
}
