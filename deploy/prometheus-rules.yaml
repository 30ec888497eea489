# For Prometheus's `rule_files`. docs/observability.md explains the alerts.
# One `job` is one deployment: replicas that share a store, or sidecars that each have their own.
groups:
  - name: toolkernel
    rules:
      # A series first appears with the calls that made it, and `increase` sees only what follows.
      # So each of the next three rules adds the first sample of a new series. The label `first`
      # only keeps `or` from dropping that sample.
      - record: tool_outcome:toolkernel_calls:increase5m
        expr: |
          sum by (job, tool, outcome) (
            increase(toolkernel_calls_total[5m])
            or label_replace(
              min_over_time(toolkernel_calls_total[5m])
              unless last_over_time(toolkernel_calls_total[15m] offset 5m),
              "first", "yes", "", ""
            )
          )
      - record: tool:toolkernel_repeats_stopped:increase5m
        expr: |
          sum by (job, tool) (
            increase(toolkernel_repeats_stopped_total[5m])
            or label_replace(
              min_over_time(toolkernel_repeats_stopped_total[5m])
              unless last_over_time(toolkernel_repeats_stopped_total[15m] offset 5m),
              "first", "yes", "", ""
            )
          )
      - record: tool_le:toolkernel_call_duration_seconds_bucket:increase5m
        expr: |
          sum by (job, tool, le) (
            increase(toolkernel_call_duration_seconds_bucket[5m])
            or label_replace(
              min_over_time(toolkernel_call_duration_seconds_bucket[5m])
              unless last_over_time(toolkernel_call_duration_seconds_bucket[15m] offset 5m),
              "first", "yes", "", ""
            )
          )
      - record: tool:toolkernel_calls:increase5m
        expr: sum by (job, tool) (tool_outcome:toolkernel_calls:increase5m)
      # A tool that has never failed has no such series, and its share is 0.
      - record: tool:toolkernel_calls_failed:ratio5m
        expr: |
          (
            sum by (job, tool) (tool_outcome:toolkernel_calls:increase5m{outcome=~"failure|timeout|unknown"})
            or 0 * tool:toolkernel_calls:increase5m
          ) / (tool:toolkernel_calls:increase5m > 0)
      # Replicas each report their whole store, so they count once. Sidecars add up.
      - record: tool_need:toolkernel_inbox_calls:sum
        expr: |
          sum by (job, tool, need) (
            toolkernel_inbox_calls{store="own"}
            or max by (job, tool, need) (toolkernel_inbox_calls{store!="own"})
          )

      - alert: ToolkernelDown
        expr: up == 0 and on (job, instance) last_over_time(toolkernel_queue_depth[1h])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its log."
      - alert: ToolkernelCallsPileUp
        expr: max by (job, instance) (toolkernel_queue_depth{state="pending"}) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls pile up on {{ $labels.instance }}. Look at its workers and its tools' limits."
      - alert: ToolkernelCallsSurge
        expr: |
          tool:toolkernel_calls:increase5m > 300
          unless tool:toolkernel_calls:increase5m
            <= 10 * avg_over_time(tool:toolkernel_calls:increase5m[1h] offset 15m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} has far more calls than usual. Look for an agent in a loop."
      - alert: ToolkernelToolFails
        expr: tool:toolkernel_calls_failed:ratio5m > 0.2 and tool:toolkernel_calls:increase5m >= 5
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the calls of {{ or $labels.tool "unknown tools" }} fail.'
      - alert: ToolkernelToolIsSlow
        expr: histogram_quantile(0.95, tool_le:toolkernel_call_duration_seconds_bucket:increase5m) > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One call in twenty of {{ $labels.tool }} takes over 30 s."
      - alert: ToolkernelRepeatsStopped
        expr: tool:toolkernel_repeats_stopped:increase5m >= 3
        labels: { severity: warning }
        annotations:
          summary: "Models keep repeating calls of {{ $labels.tool }}. Look at the calls that they repeat."
      - alert: ToolkernelApprovalIsLate
        expr: max by (job, tool) (toolkernel_inbox_age_seconds{need="awaiting_approval"}) > 600
        labels: { severity: warning }
        annotations:
          summary: "A call of {{ $labels.tool }} still awaits approval. Decide it in the console's inbox."
      - alert: ToolkernelCallsInDoubt
        expr: max by (job, tool) (toolkernel_inbox_age_seconds{need="unresolved"}) > 300
        labels: { severity: warning }
        annotations:
          summary: "A call of {{ $labels.tool }} may have acted. Resolve it in the console's inbox."
