package config

import (
	"reflect"
	"testing"

	"github.com/outlatch/outlatch/.ci/promise"
)

func TestPromisedKeys(t *testing.T) {
	var keys []string
	var visit func(place, reflect.Type)
	visit = func(at place, table reflect.Type) {
		for name, field := range fieldsOf(table) {
			if field.Kind() == reflect.Slice {
				name += "[]"
			}
			keys = append(keys, string(at.key(name)))
			visit(at.key(name), field)
		}
	}
	visit("", reflect.TypeFor[Document]())
	promise.Check(t, "config", keys)
}
