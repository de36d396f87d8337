//go:build system

// Package prometheus tests shmtop's metrics against Prometheus itself.
package prometheus

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const held = 64 * size.MiB

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"hold": hold}) }

// hold keeps a segment that it never maps, until its input ends.
func hold([]string) error {
	fd, err := unix.MemfdCreate("held", 0)
	if err != nil {
		return err
	}
	if err := unix.Fallocate(fd, 0, 0, held); err != nil {
		return err
	}
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func TestPrometheusScrapesTheExporter(t *testing.T) {
	id := fmt.Sprint("scraped", os.Getpid())
	for _, id := range []string{id, "=\"}\n\x1b[2J\xff" + id} {
		harness.Start(t, harness.Program("hold"), jobenv.Job+"="+id).AwaitOutput("ready", 1)
	}
	shmtop := harness.Binary(t, "cmd/shmtop")

	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(harness.Succeed(t, []string{shmtop, "--format", "prometheus"}).Stdout)
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}

	exporter, dir := "127.0.0.1:"+harness.FreePort(t), t.TempDir()
	harness.Start(t, []string{shmtop, "serve", "--listen", exporter})
	config := filepath.Join(dir, "prometheus.yml")
	text := fmt.Sprintf("scrape_configs: [{job_name: shmtop, scrape_interval: 2s, static_configs: [{targets: [%q]}]}]", exporter)
	if err := os.WriteFile(config, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	address := "127.0.0.1:" + harness.FreePort(t)
	harness.Start(t, []string{"prometheus", "--config.file", config, "--storage.tsdb.path", dir + "/data", "--web.listen-address", address})
	query := fmt.Sprintf(`count(shmtop_job_need_bytes{job_id=~".*%s.*"} >= %d < %d)`, id, held, 2*held)
	harness.Eventually(t, "Prometheus has both jobs' need", func() bool {
		return strings.Contains(harness.Run(t, []string{"promtool", "query", "instant", "http://" + address, query}).Stdout, "=> 2 @")
	})
}
