package recording_test

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/onceward/onceward/engine/httpguard/internal/recording"
)

func Example() {
	recorder := recording.New(httptest.NewRecorder(), http.MethodPost, recording.Settings{Limit: 1024})
	http.Error(recorder.Writer(), "declined", http.StatusPaymentRequired)
	response, complete := recorder.Finish()

	stored, err := recording.Decode(response.Encode())
	retry := httptest.NewRecorder()
	stored.Replay(retry, "Replayed")
	fmt.Println(complete, err, retry.Code, retry.Body)
	// Output: true <nil> 402 declined
}

var sample = recording.Response{
	Kind:    recording.Whole,
	Interim: []recording.Head{{Status: 103, Changes: []recording.Change{{Verb: recording.Add, Name: "Link", Values: []string{"</a.css>"}}}}},
	Head: recording.Head{Status: 201, Changes: []recording.Change{
		{Verb: recording.Set, Name: "Date"},
		{Verb: recording.Delete, Name: "Link"},
		{Verb: recording.Add, Name: "Trailer", Values: []string{"Sum", ""}},
	}},
	Body:       []byte("abcdef\x00\xff"),
	FirstWrite: 2,
	Flushed:    true,
	FlushedAt:  4,
	Trailers:   []recording.Change{{Verb: recording.Set, Name: "Sum", Values: []string{"1"}}},
	Pattern:    "POST /payments",
}

var update = flag.Bool("update", false, "rewrite the samples in testdata")

func TestVersion1SampleOpens(t *testing.T) {
	const path = "testdata/response-v1.bin"
	if *update {
		if err := os.WriteFile(path, sample.Encode(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := recording.Decode(stored); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
	if !bytes.Equal(sample.Encode(), stored) {
		t.Error("the encoding has changed without a new version")
	}
}

func TestDamageIsRefused(t *testing.T) {
	stored := sample.Encode()
	for length := range stored {
		if _, err := recording.Decode(stored[:length]); err == nil {
			t.Errorf("the first %d bytes were taken for a response", length)
		}
	}
	if _, err := recording.Decode(append(stored, 0)); err == nil {
		t.Error("a stray byte was accepted")
	}
	stored[3] = 2
	if _, err := recording.Decode(stored); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gave %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample.Encode())
	f.Add((&recording.Response{Kind: recording.TooLarge}).Encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		response, err := recording.Decode(stored)
		if err != nil {
			return
		}
		if again, err := recording.Decode(response.Encode()); err != nil || !reflect.DeepEqual(again, response) {
			t.Fatalf("%+v came back as %+v, %v", response, again, err)
		}
		response.Replay(httptest.NewRecorder(), "Replayed")
	})
}
