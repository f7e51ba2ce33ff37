package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
)

const (
	// maxDepth is how many multipart bodies can nest before the rest is just bytes.
	maxDepth = 4

	// maxParts is ten times what net/http accepts in a form.
	maxParts = 10_000
)

type part struct{ name, digest string }

func multipartDigest(mediaType, boundary string, body []byte, depth int) (string, error) {
	reader := multipart.NewReader(bytes.NewReader(body), boundary)
	var parts []part
	var buffer bytes.Buffer
	for len(parts) <= maxParts {
		next, err := reader.NextRawPart()
		// A wrapped EOF means that the body was cut short.
		if err == io.EOF {
			return partsDigest(mediaType, parts), nil
		}
		if err != nil {
			return "", err
		}
		buffer.Reset()
		if _, err := buffer.ReadFrom(next); err != nil {
			return "", err
		}
		inside := content(next.Header.Get("Content-Type"), buffer.Bytes(), depth+1)
		parts = append(parts, part{next.FormName(), Parts(headerDigest(next.Header), inside)})
	}
	return "", multipart.ErrMessageTooLarge
}

func partsDigest(mediaType string, parts []part) string {
	if mediaType == "multipart/form-data" {
		// Clients build forms from maps. Only the order within one name means anything.
		slices.SortStableFunc(parts, func(a, b part) int { return strings.Compare(a.name, b.name) })
	}
	fields := []string{mediaType}
	for _, part := range parts {
		fields = append(fields, part.digest)
	}
	return Parts(fields...)
}

func headerDigest(header textproto.MIMEHeader) string {
	var fields []string
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			if name == "Content-Type" || name == "Content-Disposition" {
				value = respell(value)
			}
			fields = append(fields, name, value)
		}
	}
	return Parts(fields...)
}

// respell gives a value with parameters one spelling, and drops a nested boundary.
func respell(value string) string {
	kind, parameters, err := mime.ParseMediaType(value)
	if err != nil {
		return value
	}
	delete(parameters, "boundary")
	fields := []string{kind}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		fields = append(fields, name, parameters[name])
	}
	return Parts(fields...)
}

// Parsed reports whether middleware has already turned the body into a form.
func Parsed(r *http.Request) bool {
	return len(r.PostForm) > 0 || r.MultipartForm != nil && len(r.MultipartForm.Value)+len(r.MultipartForm.File) > 0
}

// Form returns a digest of a request's parsed form, with its files.
func Form(r *http.Request) (string, error) {
	fields := []string{"form", r.PostForm.Encode()}
	if r.MultipartForm == nil {
		return Parts(fields...), nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
		for _, upload := range r.MultipartForm.File[name] {
			sum, err := fileDigest(upload)
			if err != nil {
				return "", err
			}
			fields = append(fields, headerDigest(upload.Header), sum)
		}
	}
	return Parts(fields...), nil
}

func fileDigest(upload *multipart.FileHeader) (string, error) {
	file, err := upload.Open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return string(hash.Sum(nil)), err
}
