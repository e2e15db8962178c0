package control

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/outlatch/outlatch/gateway/api"
	"github.com/outlatch/outlatch/gateway/internal/config"
)

// Reload reads the file again. Rules from flags, and those added for this run, stay.
func (e *Egress) Reload(ctx context.Context) (api.Change, error) {
	r := e.running.Load()
	switch {
	case r == nil:
		return api.Change{}, &api.Error{Status: http.StatusConflict, Message: "no gateway is running, so there is nothing to reload"}
	case e.in.Source.Path == "":
		return api.Change{}, &api.Error{Status: http.StatusConflict, Message: "this gateway started with no config file, so there is nothing to reload"}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	change, err := e.reload(ctx)
	r.Reloaded(err)
	if err != nil {
		return api.Change{}, fmt.Errorf("%w\nthe old policy stays in force", err)
	}
	e.record(ctx, change)
	return change, nil
}

func (e *Egress) reload(ctx context.Context) (api.Change, error) {
	file, err := e.in.Source.Load()
	if err != nil {
		return api.Change{}, api.Invalidf("%v", err)
	}
	if err := e.checkNames(file); err != nil {
		return api.Change{}, err
	}
	old := e.current.Load()
	d := desired{file: file, rules: withFileRules(old.rules, file)}
	d.rules = slices.DeleteFunc(d.rules, func(r heldRule) bool {
		return r.Client != "" && !slices.ContainsFunc(file.Clients, func(c config.Client) bool { return c.Name == r.Client })
	})
	if d.secrets, err = e.readSecrets(file); err != nil {
		return api.Change{}, err
	}
	change, err := e.apply(ctx, "reload", d)
	if tables := needRestart(old.file.Document, file.Document); len(tables) > 0 {
		change.Warnings = append(change.Warnings, fmt.Sprintf("the changes to %s take effect at the next start", strings.Join(tables, ", ")))
	}
	return change, err
}

// needRestart names the tables that differ in what only a start reads.
func needRestart(old, next config.Document) []string {
	next.Egress, next.Hosts, next.Secrets, next.Clients = old.Egress, old.Hosts, old.Secrets, old.Clients
	next.Proxy.AllowFrom = old.Proxy.AllowFrom
	var tables []string
	for field, value := range reflect.ValueOf(next).Fields() {
		if !reflect.DeepEqual(value.Interface(), reflect.ValueOf(old).FieldByIndex(field.Index).Interface()) {
			tables = append(tables, "["+field.Tag.Get("toml")+"]")
		}
	}
	return tables
}

// A watch follows the config file from one look to the next.
type watch struct {
	last, settled []byte
	failed        bool
}

// look reloads once for each new content. It waits to see that content twice:
// a file that is being rewritten is valid while empty or cut short, and has lost its deny rules.
func (w *watch) look(ctx context.Context, e *Egress) {
	content, err := config.Read(e.in.Source.Path)
	if err != nil {
		return
	}
	steady := bytes.Equal(content, w.last)
	if w.last = content; !steady || bytes.Equal(content, w.settled) {
		return
	}
	w.settled = content
	// Our own edits are in force already. Undoing a bad edit is a reload, so that monitoring hears of it.
	if w.failed || !bytes.Equal(content, e.current.Load().file.Content) {
		w.failed = !e.ReloadAndLog(ctx)
	}
}

// ReloadAndLog is Reload for when no caller waits for the outcome.
func (e *Egress) ReloadAndLog(ctx context.Context) (ok bool) {
	change, err := e.Reload(ctx)
	if err != nil {
		e.in.Logger.Error("reload failed: " + err.Error())
		return false
	}
	e.in.Logger.Info("policy reloaded", "added", len(change.Added), "removed", len(change.Removed))
	for _, warning := range change.Warnings {
		e.in.Logger.Warn(warning)
	}
	return true
}
