# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one hungry rank on either replica starves a job; a fed or finished job is quiet
    interval: 1m
    input_series:
      - series: feedline_reader_waiting_seconds_total{instance="a", pipeline="hungry", id="1", rank="0"}
        values: 0+0x20
      - series: feedline_reader_reported_seconds_total{instance="a", pipeline="hungry", id="1", rank="0"}
        values: 0+60x20
      - series: feedline_reader_waiting_seconds_total{instance="b", pipeline="hungry", id="1", rank="1"}
        values: 0+18x10 180+0x9
      - series: feedline_reader_reported_seconds_total{instance="b", pipeline="hungry", id="1", rank="1"}
        values: 0+60x20
      - series: feedline_reader_waiting_seconds_total{instance="a", pipeline="fed", id="2", rank="0"}
        values: 0+3x20
      - series: feedline_reader_reported_seconds_total{instance="a", pipeline="fed", id="2", rank="0"}
        values: 0+60x20
      - series: feedline_reader_waiting_seconds_total{instance="a", pipeline="finished", id="3", rank="0"}
        values: 500+0x20
      - series: feedline_reader_reported_seconds_total{instance="a", pipeline="finished", id="3", rank="0"}
        values: 600+0x20
    alert_rule_test:
      - {eval_time: 4m, alertname: FeedlineTrainerStarved}
      - eval_time: 9m
        alertname: FeedlineTrainerStarved
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: hungry, id: "1"}
            exp_annotations:
              summary: A trainer of hungry waits for input 30% of the time.
              description: The verdict in /pipelines/1/stats names the cause.
      - {eval_time: 15m, alertname: FeedlineTrainerStarved}

  - name: drops are noticed, also those before the first scrape, and later forgotten
    interval: 1m
    input_series:
      - series: feedline_stage_dropped_total{pipeline="early", id="1", stage="2", step="step 3 (ignore_errors)"}
        values: 4+0x40
      - series: feedline_stage_dropped_total{pipeline="late", id="2", stage="1", step="step 2 (ignore_errors)"}
        values: 0+0x20 1+0x19
    alert_rule_test:
      - eval_time: 2m
        alertname: FeedlineErrorsDropped
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: early, id: "1", step: step 3 (ignore_errors)}
            exp_annotations:
              summary: early drops failed elements at step 3 (ignore_errors).
              description: The latest causes are in /pipelines/1/stats.
      - eval_time: 23m
        alertname: FeedlineErrorsDropped
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: late, id: "2", step: step 2 (ignore_errors)}
            exp_annotations:
              summary: late drops failed elements at step 2 (ignore_errors).
              description: The latest causes are in /pipelines/2/stats.
      - {eval_time: 38m, alertname: FeedlineErrorsDropped}

  - name: held and queued memory counts against the budget, and caches do not
    interval: 1m
    input_series:
      - {series: 'feedline_memory_budget_bytes{instance="full"}', values: 1000+0x10}
      - {series: 'feedline_memory_used_bytes{instance="full", use="held"}', values: 600+0x10}
      - {series: 'feedline_memory_used_bytes{instance="full", use="queued"}', values: 350+0x10}
      - {series: 'feedline_memory_budget_bytes{instance="caching"}', values: 1000+0x10}
      - {series: 'feedline_memory_used_bytes{instance="caching", use="held"}', values: 100+0x10}
      - {series: 'feedline_memory_used_bytes{instance="caching", use="cached"}', values: 900+0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: FeedlineMemoryAtBudget}
      - eval_time: 6m
        alertname: FeedlineMemoryAtBudget
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations:
              summary: full uses 95% of its memory budget.
              description: Queues stop filling, and a step that must hold more fails. Raise --memory-budget.

  - name: failing streams and a silent server
    interval: 1m
    input_series:
      - {series: 'feedline_stream_failures_total{pipeline="broken", id="1"}', values: 0 0 0 1+0x20}
      - {series: 'up{job="feedline", instance="a"}', values: 1 1 0 0 0 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: FeedlineStreamsFailing}
      - eval_time: 5m
        alertname: FeedlineStreamsFailing
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: broken, id: "1"}
            exp_annotations:
              summary: Streams of broken end in errors.
              description: The errors are in /pipelines/1/stats.
      - {eval_time: 2m, alertname: FeedlineDown}
      - eval_time: 4m
        alertname: FeedlineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: feedline, instance: a}
            exp_annotations:
              summary: a does not answer, or refuses Prometheus's token.
