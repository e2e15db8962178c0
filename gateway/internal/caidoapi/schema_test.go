package caidoapi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/fakecaido"
	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"
)

// differences lists the ways in which an operation could be valid against ours
// and not against theirs, or get an answer of another type.
func differences(ours, theirs *ast.Schema) (found []string) {
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	required := func(t *ast.Type, fallback *ast.Value) bool { return t.NonNull && fallback == nil }
	for name, def := range ours.Types {
		official := theirs.Types[name]
		if def.BuiltIn {
			continue
		}
		if official == nil || official.Kind != def.Kind {
			report("%s is no %s in Caido", name, def.Kind)
			continue
		}
		if !slices.Equal(def.Interfaces, official.Interfaces) || !slices.Equal(def.Types, official.Types) {
			report("%s has other interfaces or members", name)
		}
		if (def.Directives.ForName("oneOf") == nil) != (official.Directives.ForName("oneOf") == nil) {
			report("%s differs in @oneOf", name)
		}
		for _, v := range def.EnumValues {
			if official.EnumValues.ForName(v.Name) == nil {
				report("%s.%s is not in Caido", name, v.Name)
			}
		}
		for _, f := range official.Fields {
			if def.Kind == ast.InputObject && required(f.Type, f.DefaultValue) && def.Fields.ForName(f.Name) == nil {
				report("%s lacks the required %s", name, f.Name)
			}
		}
		for _, f := range def.Fields {
			o := official.Fields.ForName(f.Name)
			if o == nil || o.Type.String() != f.Type.String() {
				report("%s.%s is no %s in Caido", name, f.Name, f.Type)
				continue
			}
			for _, a := range f.Arguments {
				if oa := o.Arguments.ForName(a.Name); oa == nil || oa.Type.String() != a.Type.String() {
					report("%s.%s(%s) is no %s in Caido", name, f.Name, a.Name, a.Type)
				}
			}
			for _, a := range o.Arguments {
				if required(a.Type, a.DefaultValue) && f.Arguments.ForName(a.Name) == nil {
					report("%s.%s lacks the required %s", name, f.Name, a.Name)
				}
			}
		}
	}
	return found
}

func TestSchemaIsASubsetOfCaidos(t *testing.T) {
	ours := gqlparser.MustLoadSchema(&ast.Source{Input: schemaText})
	for _, d := range differences(ours, fakecaido.Schema(t, apiVersion)) {
		t.Error(d)
	}
	// Caido changed its replay in 0.57, which the comparison must notice.
	if d := differences(ours, fakecaido.Schema(t, "0.57.1")); !strings.Contains(strings.Join(d, "\n"), "startReplayTask") {
		t.Errorf("against 0.57.1, found only %q", d)
	}
}

func TestSchemaHasStrixsRootFieldsAndNoOthers(t *testing.T) {
	ours := gqlparser.MustLoadSchema(&ast.Source{Input: schemaText})
	var got []string
	for _, f := range slices.Concat(ours.Query.Fields, ours.Mutation.Fields, ours.Subscription.Fields) {
		if !strings.HasPrefix(f.Name, "__") {
			got = append(got, f.Name)
		}
	}
	want := strings.Fields(`requests request scopes scope replayEntry sitemapRootEntries sitemapDescendantEntries sitemapEntry
		loginAsGuest createProject selectProject createScope updateScope deleteScope createReplaySession startReplayTask finishedTask`)
	if !slices.Equal(got, want) {
		t.Errorf("root fields = %q\nwant %q", got, want)
	}
}
