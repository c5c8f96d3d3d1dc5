groups:
  - name: feedline
    rules:
      # By its hungriest rank, since that one holds up the others. Replicas are summed.
      - alert: FeedlineTrainerStarved
        expr: |
          max by (pipeline, id) (
            sum by (pipeline, id, rank) (rate(feedline_reader_waiting_seconds_total[2m]))
            / (sum by (pipeline, id, rank) (rate(feedline_reader_reported_seconds_total[2m])) > 0)
          ) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A trainer of {{ $labels.pipeline }} waits for input {{ $value | humanizePercentage }} of the time.
          description: The verdict in /pipelines/{{ $labels.id }}/stats names the cause.

      # A series that is new has no increase yet, so the second half counts all that it holds.
      - alert: FeedlineErrorsDropped
        expr: |
          sum by (pipeline, id, step) (
            increase(feedline_stage_dropped_total[10m]) > 0
            or (
              feedline_stage_dropped_total > 0
              unless feedline_stage_dropped_total offset 10m
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} drops failed elements at {{ $labels.step }}."
          description: The latest causes are in /pipelines/{{ $labels.id }}/stats.

      # Caches fill what is free and give it back, so they do not count.
      - alert: FeedlineMemoryAtBudget
        expr: |
          sum without (use) (feedline_memory_used_bytes{use!="cached"})
          / feedline_memory_budget_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget."
          description: Queues stop filling, and a step that must hold more fails. Raise --memory-budget.

      - alert: FeedlineStreamsFailing
        expr: sum by (pipeline, id) (increase(feedline_stream_failures_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Streams of {{ $labels.pipeline }} end in errors.
          description: The errors are in /pipelines/{{ $labels.id }}/stats.

      - alert: FeedlineDown
        expr: up{job="feedline"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's token."
