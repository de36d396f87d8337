//go:build system

package install

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// emptyRoot makes a system in which the packages' scripts find a shell, and a systemctl that logs its arguments in /log.
const emptyRoot = `mkdir -p root/{bin,run/systemd/system,var/lib/dpkg}; cp /bin/busybox root/bin/sh
	printf '#!/bin/sh\necho "$@" >>/log\n' >root/bin/systemctl; chmod +x root/bin/systemctl
`

// testUpgrade installs the single package of 621a561 in an empty root, upgrades it to the two packages in dist, and removes those.
func testUpgrade(t *testing.T, dist string) {
	old := t.TempDir()
	shell(t, old, harness.Root(t)+"/tests/system/install/testdata/old-packages")
	for _, manager := range []struct{ name, command, install, remove, old, shmtop, onecopy string }{
		{"dpkg", `dpkg --root "$PWD/root" --log log`, "-i", "-r", old + "/old.deb", dist + "/shmtop_*_amd64.deb", dist + "/onecopy_*_amd64.deb"},
		{"rpm", `rpm --root "$PWD/root" --dbpath /db`, "-U", "-e", old + "/*.rpm", dist + "/shmtop-*.x86_64.rpm", dist + "/onecopy-*.x86_64.rpm"},
	} {
		t.Run(manager.name, func(t *testing.T) {
			dir := t.TempDir()
			install, remove := manager.command+" "+manager.install+" ", manager.command+" "+manager.remove+" "
			shell(t, dir, emptyRoot+install+manager.old)
			harness.WantText(t, shell(t, dir, "! "+install+manager.shmtop+" 2>&1"), "onecopy")
			harness.WantText(t, shell(t, dir, "cat root/usr/bin/shmtop"), "old")

			shell(t, dir, install+manager.onecopy+" "+manager.shmtop)
			runMainJob(t, dir+"/root/usr/bin", dir+"/root/usr/lib/onecopy")
			if left := shell(t, dir, "grep -rlx old root/usr || true"); left != "" {
				t.Errorf("the upgrade left old files:\n%s", left)
			}
			harness.WantText(t, shell(t, dir, "! "+remove+"shmtop 2>&1"), "onecopy")

			shell(t, dir, remove+"onecopy")
			if commands := shell(t, dir, "ls root/usr/bin"); commands != "shmtop\n" {
				t.Errorf("without the package onecopy, the commands are %q", commands)
			}
			calls := shell(t, dir, "cat root/log")
			harness.WantText(t, calls, "daemon-reload\ntry-restart ")
			if strings.Contains(calls, "disable") {
				t.Errorf("the services were disabled before shmtop was removed:\n%s", calls)
			}
			harness.WantText(t, shell(t, dir, remove+"shmtop; cat root/log"), "disable --now ")
			if left := shell(t, dir, "find root -path 'root/usr/*' -type f"); left != "" {
				t.Errorf("the removal left:\n%s", left)
			}
		})
	}
}
