//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/outlatch/outlatch/gateway/api"
)

// cpuTime returns the subject's user and system time so far.
func (r *rig) cpuTime() time.Duration {
	stat := r.procFile("stat")
	// The name in brackets may hold spaces. After it, utime and stime are the 12th and 13th fields, in 1/100 s.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 13 {
		return 0
	}
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * 10 * time.Millisecond
}

// memory returns a line of the subject's status, such as VmRSS, in MiB.
func (r *rig) memory(name string) float64 { return numberAfter(r.procFile("status"), name+":") / 1024 }

func (r *rig) procFile(name string) string {
	if r.process == nil {
		return ""
	}
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", r.process.Pid, name))
	return string(content)
}

// numberAfter returns the number on the line that starts with label, or 0.
func numberAfter(text, label string) float64 {
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(label) + `\s+(\S+)`).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(match[1], 64)
	return n
}

// ask gets a page from outlatch's metrics port.
func (r *rig) ask(path string) (string, error) {
	transport := &http.Transport{DialContext: r.lab.Host.DialContext, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport, Timeout: r.duration + time.Minute}).Get("http://127.0.0.1:9481" + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("outlatch's %s: %s", path, resp.Status)
	}
	return string(body), err
}

// saveProfile writes one of outlatch's profiles, if -profile asks for them.
func (r *rig) saveProfile(name, query string) {
	if r.profiles == "" || !isOutlatch(r.subject) {
		return
	}
	profile, err := r.ask("/debug/pprof/" + query)
	if err == nil {
		err = os.WriteFile(filepath.Join(r.profiles, r.row+"-"+r.subject+"."+name), []byte(profile), 0o644)
	}
	if err != nil {
		fmt.Fprintln(r.log, "bench: no profile:", err)
	}
}

// profileCPU profiles for about the given time, and returns a function that waits for that.
func (r *rig) profileCPU(length time.Duration) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.saveProfile("cpu.pprof", fmt.Sprint("profile?seconds=", max(1, int(length.Seconds()))))
	}()
	return func() { <-done }
}

// finish adds the subject's own figures to s. It then stops outlatch and has
// check judge its records, of which none may be lost.
func (r *rig) finish(s *sample, check func(api.Report) error) error {
	s[peak] = r.memory("VmHWM")
	if !isOutlatch(r.subject) {
		return nil
	}
	metrics, err := r.ask("/metrics")
	if err != nil {
		return err
	}
	s[goroutines] = numberAfter(metrics, "go_goroutines")
	r.saveProfile("heap.pprof", "heap?gc=1")
	r.saveProfile("goroutines.txt", "goroutine?debug=1")
	report, err := r.stopOutlatch()
	if err != nil {
		return err
	}
	if report.Lost > 0 {
		return fmt.Errorf("%d records were lost: %+v", report.Lost, report.Gaps)
	}
	return check(report)
}

func (r *rig) stopOutlatch() (report api.Report, err error) {
	if result := r.process.Stop(); result.Code != 0 {
		return report, fmt.Errorf("outlatch ended with %v", result)
	}
	return report, json.Unmarshal([]byte(r.data.Must("report", "--json")), &report)
}

// recorded returns a check that exactly n requests are on record.
func recorded(n int) func(api.Report) error {
	return func(report api.Report) error { return expectCount("requests", report.Totals.Decrypted, n) }
}

func expectCount(what string, recorded int64, made int) error {
	if recorded != int64(made) {
		return fmt.Errorf("%d %s were made, but %d are on record", made, what, recorded)
	}
	return nil
}

func (r *rig) descriptors() int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.process.Pid))
	return len(entries)
}
