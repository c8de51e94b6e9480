# Alerting rules for the series of package prommetrics. docs/operations.md has the steps to take
# for each, under the alert's name. For a PrometheusRule, put this file under its spec.
#
# The rules drop the labels instance and pod, so that a program's replicas raise one alert between
# them, and a restart does not begin the wait again.
groups:
  - name: tenure
    rules:
      - alert: TenureNotReady
        expr: min without (instance, pod) (tenure_ready) == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A replica has not learnt or tried its tenants.
          runbook: docs/operations.md#tenurenotready

      - alert: TenureNoLeader
        expr: min without (instance, pod) (tenure_standby) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Every replica is a standby, so nothing is reconciled.
          runbook: docs/operations.md#tenurenoleader

      - alert: TenureSourceUnhealthy
        expr: |
          max without (instance, pod) (tenure_unhealthy_sources) > 0
          or min without (instance, pod) (tenure_shared_work_healthy) == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A source or the shared work is in trouble, so changes to the tenants may go unseen.
          runbook: docs/operations.md#tenuresourceunhealthy

      - alert: TenureClusterUnhealthy
        expr: max without (instance, pod) (tenure_unhealthy_clusters) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Clusters that cannot be read: {{ $value }}."
          runbook: docs/operations.md#tenureclusterunhealthy

      # A list's holdup is cleared at each retry of its tenant, until the next list fails.
      - alert: TenureListsIncomplete
        expr: max without (instance, pod) (max_over_time(tenure_list_holdups[2m])) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Tenants that make lists over all namespaces fail: {{ $value }}."
          runbook: docs/operations.md#tenurelistsincomplete

      - alert: TenureDeparturesHeld
        expr: sum without (instance, pod) (tenure_held_departures unless tenure_standby == 1) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Tenants that seem to have left by accident, and are not served: {{ $value }}."
          runbook: docs/operations.md#tenuredeparturesheld

      # One tenant can break itself, and so must not be able to wake anyone by that alone. A standby
      # does not count, because it may have cached nothing, and then takes every tenant for Active.
      - alert: TenureTenantsFailing
        expr: |
          (
            sum without (instance, pod, phase) (tenure_keys{phase=~"Failed|Degraded"} unless ignoring (phase) tenure_standby == 1) >= 3
          )
          / sum without (instance, pod, phase) (tenure_keys unless ignoring (phase) tenure_standby == 1)
          > 0.25
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Of all tenants, {{ $value | humanizePercentage }} are Failed or Degraded."
          runbook: docs/operations.md#tenuretenantsfailing

      - alert: TenureTenantFailing
        expr: sum without (instance, pod, phase) (tenure_keys{phase=~"Failed|Degraded"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A tenant is Failed or Degraded.
          runbook: docs/operations.md#tenuretenantsfailing

      - alert: TenureBadInput
        expr: max without (instance, pod) (tenure_sources_with_bad_input) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A source cannot use some object or key.
          runbook: docs/operations.md#tenuresourceunhealthy

      # A drain gives up after DrainTimeout, which is an hour by default, and may leave finalizers.
      - alert: TenureDepartureStuck
        expr: |
          max without (instance, pod) (tenure_failing_departures) > 0
          or max without (instance, pod) (tenure_longest_drain_seconds) > 900
          or max without (instance, pod, subscriber) (tenure_stuck_stops) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A tenant's drain, stop or departure is not getting done.
          runbook: docs/operations.md#tenuredeparturestuck
