//go:build system

package services

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const prometheusAddress = "127.0.0.1:9090"

// startPrometheus runs the page's configuration. Both of its targets are the guest's one recorder, so every job is on two nodes.
// Their address is not the one on which the recorder listens by default.
func startPrometheus(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	harness.Succeed(t, []string{"sh", "-c", "echo 127.0.0.2 n1 n2 >>/etc/hosts"})
	config := "global: {scrape_interval: 3s, evaluation_interval: 3s}\n" + recipe(t, "scrape_configs")
	harness.Check(t, os.WriteFile(dir+"/prometheus.yml", []byte(config), 0o600))
	harness.Start(t, []string{
		"prometheus", "--config.file", dir + "/prometheus.yml", "--storage.tsdb.path", dir + "/data", "--web.listen-address", prometheusAddress,
	})
}

// get returns a page, or the text of the error.
func get(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return string(page)
}

// awaitData waits until a query has a result. It fails at once if Prometheus refuses the query.
func awaitData(t *testing.T, query string) {
	t.Helper()
	eventually(t, query+" returns data", func() bool {
		answer := get("http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(query))
		if strings.Contains(answer, `"status":"error"`) {
			t.Fatalf("%s: %s", query, answer)
		}
		return strings.Contains(answer, `"value":`)
	})
}

var labelValues = regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`)

func testDashboard(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	text, err := os.ReadFile("/usr/share/shmtop/dashboard.json")
	harness.Check(t, err)
	harness.Check(t, json.Unmarshal(text, &dashboard))
	values := []string{"$__range", "1h"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		names := labelValues.FindStringSubmatch(variable.Query)
		awaitData(t, fmt.Sprintf(`%s{%s!=""}`, names[1], names[2]))
		values = append(values, "$"+variable.Name, variable.AllValue)
	}
	// The one job asked for 400 MiB, and holds a little over 108 MiB on each node.
	wanted := map[string]string{
		"Slurm jobs":                    "== 1",
		"Requested":                     "== 800 * 2^20",
		"Never used":                    "> 520 * 2^20 < 584 * 2^20",
		"Need of the largest jobs":      "> 216 * 2^20 < 280 * 2^20",
		"Jobs nearest to their request": "> 0.27 < 0.35",
		"Leftover shared memory":        "== 8 * 2^20",
	}
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			awaitData(t, strings.NewReplacer(values...).Replace(target.Expr)+wanted[panel.Title])
			queries++
		}
		delete(wanted, panel.Title)
	}
	if want := strings.Count(string(text), `"expr"`); queries != want || len(wanted) > 0 {
		t.Errorf("ran %d of %d queries, and found no panel for %v", queries, want, wanted)
	}
}

var threshold = regexp.MustCompile(`(<|>|==) [\d.]+`)

// testAlerts checks that every rule finds and joins a real node's series, by running it with thresholds that any value passes.
// It also makes one alert fire. Package prometheus tests the thresholds.
func testAlerts(t *testing.T, s site) {
	var answer struct {
		Data struct {
			Groups []struct{ Rules []struct{ Query string } }
		}
	}
	awaitData(t, "shmtop_slurm_oom_kills_total == 0")
	s.submit(t, "--mem=32M --wrap 'dd if=/dev/zero of=/dev/null bs=64M count=1; sleep infinity'")
	harness.Check(t, json.Unmarshal([]byte(get("http://"+prometheusAddress+"/api/v1/rules")), &answer))
	for _, rule := range answer.Data.Groups[0].Rules {
		awaitData(t, threshold.ReplaceAllString(rule.Query, ">= 0"))
	}
	awaitData(t, `ALERTS{alertname="ShmtopJobOutOfMemory", alertstate="firing"}`)
}
