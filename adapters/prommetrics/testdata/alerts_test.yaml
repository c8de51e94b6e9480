# make test-alerts runs these with promtool. A check without exp_alerts expects none.
rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a replica that crashes in a loop raises one alert, and a rollout none
    interval: 1m
    input_series:
      - series: tenure_ready{job="operator", pod="a"}
        values: 0x10 stale
      - series: tenure_ready{job="operator", pod="b"}
        values: _x10 0x10 1x10
    alert_rule_test:
      - eval_time: 14m
        alertname: TenureNotReady
      - eval_time: 16m
        alertname: TenureNotReady
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "A replica has not learnt or tried its tenants."
              runbook: docs/operations.md#tenurenotready
      - eval_time: 25m
        alertname: TenureNotReady

  - name: a source that stays in trouble
    interval: 1m
    input_series:
      - series: tenure_unhealthy_sources{job="operator", pod="a"}
        values: 1x10 0 1x20
      - series: tenure_shared_work_healthy{job="operator", pod="a"}
        values: 1x40
    alert_rule_test:
      - eval_time: 20m
        alertname: TenureSourceUnhealthy
      - eval_time: 30m
        alertname: TenureSourceUnhealthy
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "A source or the shared work is in trouble, so changes to the tenants may go unseen."
              runbook: docs/operations.md#tenuresourceunhealthy

  - name: shared work that stays in trouble
    interval: 1m
    input_series:
      - series: tenure_unhealthy_sources{job="operator", pod="a"}
        values: 0x20
      - series: tenure_shared_work_healthy{job="operator", pod="a"}
        values: 0x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureSourceUnhealthy
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "A source or the shared work is in trouble, so changes to the tenants may go unseen."
              runbook: docs/operations.md#tenuresourceunhealthy

  - name: two replicas see the same dead cluster
    interval: 1m
    input_series:
      - series: tenure_unhealthy_clusters{job="operator", pod="a"}
        values: 0x4 1x30
      - series: tenure_unhealthy_clusters{job="operator", pod="b"}
        values: 0x4 1x30
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureClusterUnhealthy
      - eval_time: 21m
        alertname: TenureClusterUnhealthy
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Clusters that cannot be read: 1."
              runbook: docs/operations.md#tenureclusterunhealthy

  - name: a holdup that is cleared at each retry
    interval: 1m
    input_series:
      - series: tenure_list_holdups{job="operator", pod="a"}
        values: 1x3 0 1x3 0 1x3 0 1x3 0x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureListsIncomplete
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Tenants that make lists over all namespaces fail: 1."
              runbook: docs/operations.md#tenurelistsincomplete
      - eval_time: 30m
        alertname: TenureListsIncomplete

  - name: held departures, until they are confirmed
    interval: 1m
    input_series:
      - series: tenure_held_departures{job="operator", pod="a"}
        values: 20x10 0x10
    alert_rule_test:
      - eval_time: 4m
        alertname: TenureDeparturesHeld
      - eval_time: 6m
        alertname: TenureDeparturesHeld
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Tenants that seem to have left by accident, and are not served: 20."
              runbook: docs/operations.md#tenuredeparturesheld
      - eval_time: 12m
        alertname: TenureDeparturesHeld

  - name: one failing tenant of two wakes nobody, on any number of replicas
    interval: 1m
    input_series:
      - series: tenure_keys{job="operator", pod="a", phase="Failed"}
        values: 1x40
      - series: tenure_keys{job="operator", pod="a", phase="Active"}
        values: 1x40
      - series: tenure_keys{job="operator", pod="b", phase="Failed"}
        values: 1x40
      - series: tenure_keys{job="operator", pod="b", phase="Active"}
        values: 1x40
      - series: tenure_keys{job="operator", pod="c", phase="Failed"}
        values: 1x40
      - series: tenure_keys{job="operator", pod="c", phase="Active"}
        values: 1x40
      - series: tenure_standby{job="operator", pod="a"}
        values: 0x40
      - series: tenure_standby{job="operator", pod="b"}
        values: 1x40
      - series: tenure_standby{job="operator", pod="c"}
        values: 1x40
    alert_rule_test:
      - eval_time: 29m
        alertname: TenureTenantFailing
      - eval_time: 31m
        alertname: TenureTenantFailing
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: "A tenant is Failed or Degraded."
              runbook: docs/operations.md#tenuretenantsfailing
      - eval_time: 31m
        alertname: TenureTenantsFailing

  - name: a few failing tenants of many wake nobody, but half of them do
    interval: 1m
    input_series:
      - series: tenure_keys{job="operator", pod="a", phase="Failed"}
        values: 5x19 20x20
      - series: tenure_keys{job="operator", pod="a", phase="Degraded"}
        values: 0x19 30x20
      - series: tenure_keys{job="operator", pod="a", phase="Active"}
        values: 95x19 50x20
    alert_rule_test:
      - eval_time: 19m
        alertname: TenureTenantsFailing
      - eval_time: 36m
        alertname: TenureTenantsFailing
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Of all tenants, 50% are Failed or Degraded."
              runbook: docs/operations.md#tenuretenantsfailing

  - name: drains that follow each other raise nothing, but one that lasts does
    interval: 1m
    input_series:
      - series: tenure_longest_drain_seconds{job="operator", pod="a"}
        values: 30x59 0+60x40
    alert_rule_test:
      - eval_time: 80m
        alertname: TenureDepartureStuck
      - eval_time: 92m
        alertname: TenureDepartureStuck
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: "A tenant's drain, stop or departure is not getting done."
              runbook: docs/operations.md#tenuredeparturestuck

  - name: a departure that keeps failing
    interval: 1m
    input_series:
      - series: tenure_failing_departures{job="operator", pod="a"}
        values: 1x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureDepartureStuck
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: "A tenant's drain, stop or departure is not getting done."
              runbook: docs/operations.md#tenuredeparturestuck

  - name: a stop that is stuck
    interval: 1m
    input_series:
      - series: tenure_stuck_stops{job="operator", pod="a", subscriber="app"}
        values: 1x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureDepartureStuck
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: "A tenant's drain, stop or departure is not getting done."
              runbook: docs/operations.md#tenuredeparturestuck

  - name: a standby that takes all tenants for Active hides no failure
    interval: 1m
    input_series:
      - series: tenure_keys{job="operator", pod="a", phase="Failed"}
        values: 4x20
      - series: tenure_keys{job="operator", pod="a", phase="Active"}
        values: 6x20
      - series: tenure_keys{job="operator", pod="b", phase="Active"}
        values: 10x20
      - series: tenure_standby{job="operator", pod="b"}
        values: 1x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureTenantsFailing
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Of all tenants, 40% are Failed or Degraded."
              runbook: docs/operations.md#tenuretenantsfailing

  - name: the tenants of all shards count together
    interval: 1m
    input_series:
      - series: tenure_keys{job="operator", pod="a", phase="Failed"}
        values: 2x20
      - series: tenure_held_departures{job="operator", pod="a"}
        values: 5x20
      - series: tenure_keys{job="operator", pod="b", phase="Failed"}
        values: 2x20
      - series: tenure_held_departures{job="operator", pod="b"}
        values: 5x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TenureTenantsFailing
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Of all tenants, 100% are Failed or Degraded."
              runbook: docs/operations.md#tenuretenantsfailing
      - eval_time: 16m
        alertname: TenureDeparturesHeld
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Tenants that seem to have left by accident, and are not served: 10."
              runbook: docs/operations.md#tenuredeparturesheld

  - name: a leader that goes and has no successor
    interval: 1m
    input_series:
      - series: tenure_standby{job="operator", pod="a"}
        values: 0x9 1x10
      - series: tenure_standby{job="operator", pod="b"}
        values: 1x20
    alert_rule_test:
      - eval_time: 9m
        alertname: TenureNoLeader
      - eval_time: 16m
        alertname: TenureNoLeader
        exp_alerts:
          - exp_labels: {job: operator, severity: critical}
            exp_annotations:
              summary: "Every replica is a standby, so nothing is reconciled."
              runbook: docs/operations.md#tenurenoleader

  - name: a bad object
    interval: 1m
    input_series:
      - series: tenure_sources_with_bad_input{job="operator", pod="a"}
        values: 1x40
    alert_rule_test:
      - eval_time: 31m
        alertname: TenureBadInput
        exp_alerts:
          - exp_labels: {job: operator, severity: warning}
            exp_annotations:
              summary: "A source cannot use some object or key."
              runbook: docs/operations.md#tenuresourceunhealthy
