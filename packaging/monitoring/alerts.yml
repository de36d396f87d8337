# Prometheus alert rules for shmtop serve. docs/administrators.md lists them.
groups:
  - name: shmtop
    rules:
      # The attributed memory is certainly the job's own, so no neighbour raises it. The request matters where shmtop guard
      # enforces it in place of the kernel.
      - alert: ShmtopJobNearLimit
        expr: |
          (
            shmtop_job_attributed_bytes / shmtop_job_cgroup_limit_bytes > 0.9
            or shmtop_job_attributed_bytes / shmtop_job_requested_bytes > 0.9
          ) * on (instance, job_id) group_left (user) shmtop_job_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_id }} of {{ $labels.user }} holds {{ $value | humanizePercentage }} of its limit on {{ $labels.instance }}"

      # The node's counter also counts a job that ends before the next scrape.
      - alert: ShmtopJobOutOfMemory
        expr: increase(shmtop_slurm_oom_kills_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel killed a process of a Slurm job on {{ $labels.instance }} for lack of memory"

      - alert: ShmtopJobMostlyUnused
        expr: |
          (
            shmtop_job_peak_bytes / shmtop_job_requested_bytes < 0.25
            and shmtop_job_requested_bytes - shmtop_job_peak_bytes > 4 * 2^30
          ) * on (instance, job_id) group_left (user, account) shmtop_job_slurm_info
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_id }} of {{ $labels.user }} has needed {{ $value | humanizePercentage }} of its request on {{ $labels.instance }}"

      # One process that cannot be read turns the label orphan to false, which would restart the hour, so both values count.
      - alert: ShmtopOrphanedMemory
        expr: sum without (kind, orphan) (shmtop_leftover_bytes) / shmtop_node_memory_bytes > 0.05
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Shared memory that no visible process holds takes {{ $value | humanizePercentage }} of {{ $labels.instance }}"

      - alert: ShmtopSamplesStale
        expr: shmtop_sample_age_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The figures of {{ $labels.instance }} are {{ $value | humanizeDuration }} old"

      # A failed scrape has no age. The second term finds shmtop's targets, whatever the site calls their job.
      - alert: ShmtopExporterDown
        expr: up == 0 and on (job, instance) last_over_time(shmtop_sample_age_seconds[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape shmtop on {{ $labels.instance }}"

      - alert: ShmtopRecordsNotSaved
        expr: shmtop_record_save_delay_seconds > 600 or increase(shmtop_records_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its records of jobs"
