package sqldb

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
)

// Statement is SQL that is ready for one dialect and namespace.
type Statement struct {
	text string

	// For dialects whose placeholders are bare, the argument behind each one.
	argumentOrder []int
	positional    bool
}

// Statements holds the statements of a directory by name.
type Statements map[string]Statement

// With replaces {list}. The list must be built from numbers, hex digits and
// placeholders only, never from a user's text.
func (s Statement) With(list string) Statement {
	s.text = strings.ReplaceAll(s.text, "{list}", list)
	return s
}

func (s Statement) arrange(arguments []any) []any {
	if !s.positional {
		return arguments
	}
	arranged := make([]any, len(s.argumentOrder))
	for i, index := range s.argumentOrder {
		arranged[i] = arguments[index]
	}
	return arranged
}

var placeholder = regexp.MustCompile(`\$[1-9]`)

// Load reads common.sql from dir, then the dialect's own file, which overrides it.
// A statement follows a "-- name:" line. It is written with $1 to $9, double-quoted
// names that begin with onceward_, and {now} for the database's Unix milliseconds.
func (db *DB) Load(files fs.FS, dir string) Statements {
	statements := Statements{}
	for name, text := range readSections(files, dir, db.Dialect) {
		text = strings.NewReplacer("{now}", db.fragments["now"], "{settings}", db.fragments["settings"]).Replace(text)
		statement := Statement{text: rename(text, db.namespace)}
		if db.Dialect == MySQL {
			statement.text = strings.ReplaceAll(statement.text, `"`, "`")
		}
		if db.Dialect != Postgres {
			statement.text = placeholder.ReplaceAllStringFunc(statement.text, func(number string) string {
				statement.positional = true
				statement.argumentOrder = append(statement.argumentOrder, int(number[1]-'1'))
				return "?"
			})
		}
		statements[name] = statement
	}
	return statements
}

func rename(text, namespace string) string {
	return strings.NewReplacer(`"onceward_`, `"`+namespace+"_", "`onceward_", "`"+namespace+"_").Replace(text)
}

func readSections(files fs.FS, dir string, dialect Dialect) map[string]string {
	sections := map[string]string{}
	for _, file := range []string{"common", dialect.String()} {
		for _, section := range strings.Split(readEmbedded(files, dir, file), "-- name: ")[1:] {
			name, text, _ := strings.Cut(section, "\n")
			sections[strings.TrimSpace(name)] = withoutComments(text)
		}
	}
	return sections
}

func readEmbedded(files fs.FS, dir, name string) string {
	content, err := fs.ReadFile(files, path.Join(dir, name+".sql"))
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(content)
}

func withoutComments(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "--") {
			kept.WriteString(line)
		}
	}
	return strings.TrimSpace(kept.String())
}

// On replaces {table} with one of the namespace's tables.
func (db *DB) On(table string, s Statement) Statement {
	s.text = strings.ReplaceAll(s.text, "{table}", db.namespace+"_"+table)
	return s
}
