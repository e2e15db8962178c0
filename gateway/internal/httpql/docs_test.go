package httpql

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outlatch/outlatch/.ci/testenv"
)

func TestTheManualAgreesWithTheParser(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(t), "docs", "traffic.md"))
	if err != nil {
		t.Fatal(err)
	}
	manual := string(page)
	for _, f := range fields {
		if !strings.Contains(manual, "`"+f.Name+"`") {
			t.Errorf("the manual lacks %s", f.Name)
		}
	}
	_, table, _ := strings.Cut(manual, "| Query | Finds |")
	table, _, _ = strings.Cut(table, "\n\n")
	examples := regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1)
	if len(examples) == 0 {
		t.Error("found no examples")
	}
	for _, example := range examples {
		if _, err := Parse(example[1]); err != nil {
			t.Error(err)
		}
	}
	if _, err := Parse("status >= 500 && host = api.test"); err == nil || !strings.Contains(manual, err.Error()) {
		t.Errorf("the manual's error should be:\n%v", err)
	}
}
