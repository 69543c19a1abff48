# Alerts on overlay's /metrics. The scrape job must be called "overlay". See docs/monitoring.md.
groups:
  - name: overlay-daemon
    rules:
      - alert: OverlayDown
        expr: up{job="overlay"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its drones run on, and it launches none."
          action: See `systemctl status overlay` and `journalctl -u overlay`.
      - alert: OverlayNoActiveDaemon
        expr: max without (instance) (overlay_active) == 0 or absent(up{job="overlay"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon is active, or none is scraped.
          action: See whether a standby reaches PostgreSQL, and Prometheus's targets.
      - alert: OverlayNotPlanning
        expr: >
          max without (topic) (overlay_warnings{topic="cycle"}) > 0
          or time() - overlay_last_cycle_timestamp_seconds > 3 * overlay_cycle_interval_seconds + 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Planning fails, or has stopped.
          action: See the log, and that the state can be written.
      - alert: OverlayPoolUnreachable
        expr: overlay_pool_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pool cannot be seen, so nothing is launched.
          action: Run `overlay check --connect`.
      - alert: OverlayPolicyFailing
        expr: overlay_warnings{topic="policy"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The configured policy fails.
          action: The log has its error. Mend it, or configure another policy and reload.
      - alert: OverlaySlowCycles
        expr: >
          rate(overlay_cycle_duration_seconds_sum[15m]) / rate(overlay_cycle_duration_seconds_count[15m])
          > overlay_cycle_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A cycle takes {{ $value | humanizeDuration }}, which is longer than configured."
          action: Compare overlay_planning_duration_seconds. The rest is mostly the schedds' time.
      - alert: OverlayWarning
        expr: overlay_warnings{topic!~"pool|cycle|policy"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The daemon warns of trouble: {{ $labels.topic }}."
          action: "`overlay status` gives the cause and the cure."

  - name: overlay-sites
    rules:
      - alert: OverlaySiteUnreachable
        expr: overlay_site_state{state="unreachable"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} cannot be reached, and has announced no downtime."
          action: Run `overlay check --connect`.
      - alert: OverlayDronesFailing
        expr: sum without (outcome) (increase(overlay_drones_ended_total{outcome=~"failed|refused|lost"}[1h])) >= 3
          and sum without (outcome) (increase(overlay_drones_ended_total{outcome=~"failed|refused|lost"}[1h]))
          / sum without (outcome) (increase(overlay_drones_ended_total[1h])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than a quarter of the drones that end at {{ $labels.site }} have failed."
          action: Run `overlay explain` on one, or `overlay probe` on the site.
      - alert: OverlaySickNodes
        expr: overlay_sick_nodes > 0
        labels: {severity: warning}
        annotations:
          summary: "Sick nodes are kept out of service at {{ $labels.site }}."
          action: "`overlay status` names them. Tell the site."
      - alert: OverlayBudgetNearlySpent
        expr: overlay_budget_spent / overlay_budget_amount > 0.9
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has spent {{ $value | humanizePercentage }} of its budget."
          action: Raise the budget, or expect no further drones there in this period.
      - alert: OverlayOverPowerCap
        expr: overlay_power_draw_watts > overlay_power_cap_watts
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The drones at {{ $labels.site }} can draw more than its cap."
          action: They are being drained, and long jobs hold them.
      - alert: OverlayLowUtilisation
        expr: >
          sum without (use) (rate(overlay_core_seconds_total{use="busy"}[1h]))
          / sum without (use) (rate(overlay_core_seconds_total[1h])) < 0.5
          and sum without (use) (rate(overlay_core_seconds_total[1h])) >= 16
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Jobs use {{ $value | humanizePercentage }} of the cores held at {{ $labels.site }}."
          action: See the drones' timelines. Try smaller shapes, or a shorter idle_exit.

  - name: overlay-jobs
    rules:
      - alert: OverlayJobsFailing
        expr: sum without (result) (increase(overlay_job_runs_total{result="failed", site!="(other)"}[1h])) >= 10
          and sum without (result) (increase(overlay_job_runs_total{result="failed"}[1h]))
          / sum without (result) (increase(overlay_job_runs_total[1h])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than a quarter of the jobs that end at {{ $labels.site }} have failed."
          action: The drones' timelines show whether it is one owner, one node or the whole site.
      - alert: OverlayJobsWaitingLong
        expr: overlay_longest_wait_seconds > 4 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job that fits a shape has waited for more than 4 hours.
          action: The dashboard says why, as does `overlay explain`.
      - alert: OverlayPredictionsTooShort
        expr: overlay_prediction_coverage_ratio < 0.8
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of jobs end within their predicted bound, where 95% should."
          action: See `overlay model show`, and train again.
