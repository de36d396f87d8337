# Each test has series for which its alert fires, and series that just miss each of its conditions.
rule_files: [../../../../packaging/monitoring/alerts.yml]
tests:
  - name: near the limit
    interval: 1m
    input_series:
      - {series: 'shmtop_job_info{instance="n1", job_id="limited", user="u"}', values: 1x10}
      - {series: 'shmtop_job_attributed_bytes{instance="n1", job_id="limited"}', values: 95x10}
      - {series: 'shmtop_job_cgroup_limit_bytes{instance="n1", job_id="limited"}', values: 100x10}
      - {series: 'shmtop_job_info{instance="n1", job_id="guarded", user="u"}', values: 1x10}
      - {series: 'shmtop_job_attributed_bytes{instance="n1", job_id="guarded"}', values: 91x10}
      - {series: 'shmtop_job_cgroup_limit_bytes{instance="n1", job_id="guarded"}', values: 1000x10}
      - {series: 'shmtop_job_requested_bytes{instance="n1", job_id="guarded"}', values: 100x10}
      - {series: 'shmtop_job_info{instance="n2", job_id="limited", user="u"}', values: 1x10}
      - {series: 'shmtop_job_attributed_bytes{instance="n2", job_id="limited"}', values: 90x10}
      - {series: 'shmtop_job_cgroup_limit_bytes{instance="n2", job_id="limited"}', values: 100x10}
      - {series: 'shmtop_job_requested_bytes{instance="n2", job_id="limited"}', values: 100x10}
    alert_rule_test:
      - {alertname: ShmtopJobNearLimit, eval_time: 4m}
      - alertname: ShmtopJobNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, job_id: limited, user: u}
            exp_annotations: {summary: limited of u holds 95% of its limit on n1}
          - exp_labels: {severity: warning, instance: n1, job_id: guarded, user: u}
            exp_annotations: {summary: guarded of u holds 91% of its limit on n1}

  - name: out of memory
    interval: 1m
    input_series:
      - {series: 'shmtop_slurm_oom_kills_total{instance="killed"}', values: 0x4 1x30}
      - {series: 'shmtop_slurm_oom_kills_total{instance="restarted"}', values: 3x4 0x30}
    alert_rule_test:
      - {alertname: ShmtopJobOutOfMemory, eval_time: 4m}
      - alertname: ShmtopJobOutOfMemory
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: killed}
            exp_annotations: {summary: The kernel killed a process of a Slurm job on killed for lack of memory}
      - {alertname: ShmtopJobOutOfMemory, eval_time: 21m}

  - name: mostly unused
    interval: 1m
    input_series:
      - {series: 'shmtop_job_slurm_info{instance="n1", job_id="unused", user="u", account="a"}', values: 1x60}
      - {series: 'shmtop_job_peak_bytes{instance="n1", job_id="unused"}', values: 2400000000x60}
      - {series: 'shmtop_job_requested_bytes{instance="n1", job_id="unused"}', values: 10000000000x60}
      - {series: 'shmtop_job_slurm_info{instance="n1", job_id="quarter", user="u", account="a"}', values: 1x60}
      - {series: 'shmtop_job_peak_bytes{instance="n1", job_id="quarter"}', values: 2500000000x60}
      - {series: 'shmtop_job_requested_bytes{instance="n1", job_id="quarter"}', values: 10000000000x60}
      - {series: 'shmtop_job_slurm_info{instance="n1", job_id="small", user="u", account="a"}', values: 1x60}
      - {series: 'shmtop_job_peak_bytes{instance="n1", job_id="small"}', values: 1000000x60}
      - {series: 'shmtop_job_requested_bytes{instance="n1", job_id="small"}', values: 4294967296x60}
    alert_rule_test:
      - {alertname: ShmtopJobMostlyUnused, eval_time: 59m}
      - alertname: ShmtopJobMostlyUnused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, job_id: unused, user: u, account: a}
            exp_annotations: {summary: unused of u has needed 24% of its request on n1}

  - name: orphaned memory
    interval: 1m
    input_series:
      - {series: 'shmtop_node_memory_bytes{instance="n1"}', values: 100x60}
      - {series: 'shmtop_leftover_bytes{instance="n1", kind="tmpfs", orphan="true"}', values: 3x29 stale 3x30}
      - {series: 'shmtop_leftover_bytes{instance="n1", kind="tmpfs", orphan="false"}', values: _x30 3 stale}
      - {series: 'shmtop_leftover_bytes{instance="n1", kind="sysv", orphan="true"}', values: 3x60}
      - {series: 'shmtop_node_memory_bytes{instance="n2"}', values: 100x60}
      - {series: 'shmtop_leftover_bytes{instance="n2", kind="tmpfs", orphan="true"}', values: 5x60}
    alert_rule_test:
      - {alertname: ShmtopOrphanedMemory, eval_time: 59m}
      - alertname: ShmtopOrphanedMemory
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: Shared memory that no visible process holds takes 6% of n1}

  - name: stale samples
    interval: 1m
    input_series:
      - {series: 'shmtop_sample_age_seconds{instance="n1"}', values: 0+60x20}
      - {series: 'shmtop_sample_age_seconds{instance="n2"}', values: 300x20}
    alert_rule_test:
      - {alertname: ShmtopSamplesStale, eval_time: 15m}
      - alertname: ShmtopSamplesStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: The figures of n1 are 16m 0s old}

  - name: exporter down
    interval: 1m
    input_series:
      - {series: 'up{job="memory", instance="n1"}', values: 1 0x20}
      - {series: 'shmtop_sample_age_seconds{job="memory", instance="n1"}', values: 0 stale}
      - {series: 'up{job="memory", instance="n2"}', values: 1x20}
      - {series: 'shmtop_sample_age_seconds{job="memory", instance="n2"}', values: 0x20}
      - {series: 'up{job="other", instance="n2"}', values: 0x20}
    alert_rule_test:
      - {alertname: ShmtopExporterDown, eval_time: 10m}
      - alertname: ShmtopExporterDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: memory, instance: n1}
            exp_annotations: {summary: Prometheus cannot scrape shmtop on n1}

  - name: records not saved
    interval: 1m
    input_series:
      - {series: 'shmtop_record_save_delay_seconds{instance="hung"}', values: 0+60x20}
      - {series: 'shmtop_records_dropped_total{instance="hung"}', values: 0x20}
      - {series: 'shmtop_record_save_delay_seconds{instance="dropped"}', values: 0x20}
      - {series: 'shmtop_records_dropped_total{instance="dropped"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: ShmtopRecordsNotSaved, eval_time: 10m}
      - alertname: ShmtopRecordsNotSaved
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: hung}
            exp_annotations: {summary: hung cannot save its records of jobs}
          - exp_labels: {severity: warning, instance: dropped}
            exp_annotations: {summary: dropped cannot save its records of jobs}
