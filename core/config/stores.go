package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// builtinStores reads the fields of each type of store that needs no option.
var builtinStores = map[string]func(*decoder, value) store.Store{
	"memory": (*decoder).memoryStore,
	"redis":  (*decoder).redisStore,
	"file":   (*decoder).fileStore,
}

// postgres is the one type of the library's that needs an option, so that only its users link pgx.
const postgres = "postgres"

func (d *decoder) store(v value) store.Store {
	if !v.mapping() {
		d.fail(v, "expected the store's fields here; write them as {type: memory}")
		return nil
	}
	kind := d.storeType(v)
	if build := d.stores[kind]; build != nil {
		return d.customStore(v, kind, build)
	}
	if strings.EqualFold(kind, postgres) {
		return d.postgresStore(v)
	}
	if read := builtinStores[strings.ToLower(kind)]; read != nil {
		return read(d, v)
	}
	types := slices.AppendSeq(slices.Collect(maps.Keys(builtinStores)), maps.Keys(d.stores))
	types = append(types, postgres)
	if !d.failed(v, "type") {
		d.fail(v, "unknown type of store %.80q; %s", kind, spell.Fix(kind, types))
	}
	return nil
}

// storeType looks ahead, since the type decides which other fields there are.
func (d *decoder) storeType(v value) (kind string) {
	before := len(d.mistakes)
	var field value
	d.entries(v, strings.ToLower, func(key string, v value) {
		if key == "type" {
			field = v
		}
	})
	d.mistakes = d.mistakes[:before] // the second reading reports them
	if field.node == nil {
		return ""
	}
	return d.text(field)
}

// failed reports whether a field of v was unreadable, or left out for an unset variable.
func (d *decoder) failed(v value, field string) bool {
	return d.places[pathKey(append(slices.Clip(v.path), field))].failed
}

func (d *decoder) postgresStore(v value) store.Store {
	build := d.stores[postgres]
	if build == nil {
		d.fail(v, `the PostgreSQL store is not linked in; import core/pgstore, and load the file with the option config.WithStore("postgres", pgstore.FromSettings)`)
		return nil
	}
	return d.customStore(v, postgres, build)
}

func (d *decoder) customStore(v value, kind string, build StoreFunc) store.Store {
	settings := map[string]string{}
	complete := true
	d.named(v, func(key string, field value) {
		if !strings.EqualFold(key, "type") {
			settings[key] = d.text(field)
			if kind == postgres && strings.EqualFold(key, "url") && d.failed(v, key) {
				settings[key] = "postgres://localhost" // a stand-in, so that the rest is still checked
			}
			complete = complete && settings[key] != ""
		}
	})
	if !complete {
		return nil
	}
	s, err := build(settings)
	if err != nil {
		d.fail(v, "%v", err)
		return nil
	}
	return s
}

func (d *decoder) memoryStore(v value) store.Store {
	var s memstore.Store
	d.fields(v, fieldSet{
		"type":        func(value) {},
		"maxKeys":     func(v value) { s.MaxKeys = int(d.number(v)) },
		"maxLogBytes": func(v value) { s.MaxLogBytes = d.number(v) },
	})
	return s
}

func (d *decoder) redisStore(v value) store.Store {
	var s redisstore.Store
	before := len(d.mistakes)
	d.fields(v, fieldSet{
		"type":    func(value) {},
		"url":     func(v value) { s.URL = d.text(v) },
		"mode":    func(v value) { s.Mode = redisstore.Mode(d.text(v)) },
		"prefix":  func(v value) { s.Prefix = d.text(v) },
		"timeout": func(v value) { s.Timeout = d.duration(v) },
	})
	if d.failed(v, "url") { // a stand-in, so that the rest is still checked
		s.URL = "redis://localhost"
		if strings.EqualFold(string(s.Mode), string(redisstore.Sentinel)) {
			s.URL += "?master_name=primary"
		}
	}
	if err := s.Validate(); err != nil && len(d.mistakes) == before {
		d.fail(v, "%v", err)
	}
	return s
}

func (d *decoder) fileStore(v value) store.Store {
	var s kvstore.Store
	before := len(d.mistakes)
	d.fields(v, fieldSet{
		"type":    func(value) {},
		"dir":     func(v value) { s.Dir = d.text(v) },
		"maxKeys": func(v value) { s.MaxKeys = int(d.number(v)) },
	})
	if err := s.Validate(); err != nil && len(d.mistakes) == before && !d.failed(v, "dir") {
		d.fail(v, "%v", err)
	}
	return s
}
