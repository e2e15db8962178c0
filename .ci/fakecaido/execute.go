package fakecaido

import (
	"fmt"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
)

// An object is a GraphQL value by field name. A field that takes arguments or
// has effects is a resolver. Members of unions carry "__typename".
type object = map[string]any

type resolver = func(args object) (any, error)

// An execution runs one validated operation, holding the fake to the schema's
// nullability as validation holds the caller to its inputs.
type execution struct {
	schema    *ast.Schema
	variables object
}

func (e execution) object(def *ast.Definition, value object, selections ast.SelectionSet, out object) error {
	if name, ok := value["__typename"].(string); ok {
		def = e.schema.Types[name]
	}
	for _, selection := range selections {
		var err error
		switch s := selection.(type) {
		case *ast.Field:
			if skip := s.Directives.ForName("skip"); skip == nil || skip.ArgumentMap(e.variables)["if"] != true {
				out[s.Alias], err = e.field(def, value, s)
			}
		case *ast.InlineFragment:
			if e.applies(def, s.TypeCondition) {
				err = e.object(def, value, s.SelectionSet, out)
			}
		case *ast.FragmentSpread:
			if e.applies(def, s.Definition.TypeCondition) {
				err = e.object(def, value, s.Definition.SelectionSet, out)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e execution) applies(def *ast.Definition, condition string) bool {
	return condition == "" || slices.Contains(e.schema.GetPossibleTypes(e.schema.Types[condition]), def)
}

func (e execution) field(def *ast.Definition, parent object, f *ast.Field) (any, error) {
	if f.Name == "__typename" {
		return def.Name, nil
	}
	value, known := parent[f.Name]
	if !known {
		panic(fmt.Sprintf("fakecaido: %s.%s is not implemented", def.Name, f.Name))
	}
	if resolve, ok := value.(resolver); ok {
		var err error
		if value, err = resolve(f.ArgumentMap(e.variables)); err != nil {
			return nil, err
		}
	}
	return e.complete(f.Definition.Type, value, f)
}

func (e execution) complete(t *ast.Type, value any, f *ast.Field) (any, error) {
	switch v := value.(type) {
	case nil:
		if t.NonNull {
			panic(fmt.Sprintf("fakecaido: %s must not be null", f.Name))
		}
	case object:
		out := object{}
		return out, e.object(e.schema.Types[t.Name()], v, f.SelectionSet, out)
	case []object:
		list := make([]any, len(v))
		for i, item := range v {
			var err error
			if list[i], err = e.complete(t.Elem, item, f); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return value, nil
}
