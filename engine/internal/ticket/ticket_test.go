package ticket

import (
	"errors"
	"testing"
	"time"
)

func FuzzParseAcceptsOneSpelling(f *testing.F) {
	t := New(time.Unix(1800000000, 0), time.Hour)
	f.Add(t.Format(nil), uint8(0))
	f.Add(t.Format(make([]byte, 18)), uint8(18))
	f.Add(t.Format(nil)[:40]+"\r\n\r\n", uint8(0))
	f.Fuzz(func(t *testing.T, text string, proofSize uint8) {
		parsed, proof, err := Parse(text, int(proofSize))
		if err != nil && !errors.Is(err, ErrInvalid) || err == nil && parsed.Format(proof) != text {
			t.Fatalf("%q came back as %q, %v", text, parsed.Format(proof), err)
		}
	})
}
