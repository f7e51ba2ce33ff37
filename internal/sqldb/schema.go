package sqldb

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

// MinOpenTimeout leaves time to wait for another process that is creating a schema.
const MinOpenTimeout = 30 * time.Second

// Schema is a set of tables whose version is a row of the namespace's schema table.
type Schema struct {
	Part    string // names that row
	Version int
	Tables  []string // without the namespace

	// Files has a script for each dialect in its schema directory. A script can be
	// run again harmlessly, and writes the version last.
	Files fs.FS
}

// Script returns the statements that create the schema.
func (s Schema) Script(dialect Dialect, namespace string) (string, error) {
	if err := dialect.Check(); err != nil {
		return "", err
	}
	return rename(readEmbedded(s.Files, "schema", dialect.String()), namespace), nil
}

// Ensure creates the schema unless it exists, and returns when it was created.
// For one that exists it sends only queries, so it needs no right to create tables.
func (db *DB) Ensure(ctx context.Context, schema Schema) (created time.Time, err error) {
	var version int
	var createdAt int64
	readVersion := func(s Session) error {
		return s.Query(ctx, db.own["schema_version"], Into(&version, &createdAt), schema.Part)
	}
	if readErr := db.Read(ctx, readVersion); readErr != nil || version == 0 {
		err := db.create(ctx, schema)
		if err == nil {
			err = db.Read(ctx, readVersion)
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return created, Unreachable(ctx, err)
		case err != nil && readErr != nil:
			return created, fmt.Errorf("cannot read the schema (%w) or create it (%w); have an administrator run the script from Schema and grant access", readErr, err)
		case err != nil:
			return created, fmt.Errorf("cannot create the schema (%w); have an administrator run the script from Schema and grant access", err)
		}
	}
	if version != schema.Version {
		return created, fmt.Errorf("the tables have schema version %d and this release knows only version %d; upgrade Onceward, or use another namespace", version, schema.Version)
	}
	for _, table := range schema.Tables {
		if err := db.checkTable(ctx, table); err != nil {
			return created, err
		}
	}
	return time.UnixMilli(createdAt), nil
}

func (db *DB) create(ctx context.Context, schema Schema) error {
	script, err := schema.Script(db.Dialect, db.namespace)
	if err != nil {
		return err
	}
	return db.Write(ctx, func(s Session) error {
		if err := db.run(ctx, s.on, "lock_schema"); err != nil {
			return err
		}
		for statement := range strings.SplitSeq(strings.TrimSuffix(withoutComments(script), ";"), ";") {
			if _, err := s.on.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

func (db *DB) checkTable(ctx context.Context, suffix string) error {
	table := db.namespace + "_" + suffix
	var fault string
	err := db.Read(ctx, func(s Session) error {
		if err := s.Query(ctx, db.On(suffix, db.own["probe_table"]), Into()); err != nil {
			return err
		}
		if statement, ok := db.own["table_fault"]; ok {
			return s.Query(ctx, statement, Into(&fault), table)
		}
		return nil
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return Unreachable(ctx, err)
	case err != nil:
		return fmt.Errorf("cannot read table %s; restore it, or grant access to it: %w", table, err)
	case fault != "":
		return fmt.Errorf("table %s %s", table, fault)
	}
	return nil
}
