# Prometheus alerting rules. Each has a section in docs/guides/troubleshooting.md.
groups:
  - name: azdisk
    rules:
      - alert: AzdiskAzureUnreachable
        expr: azdisk_azure_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The controller cannot reach Azure, or cannot sign in."
          runbook: docs/guides/troubleshooting.md#azdiskazureunreachable
      - alert: AzdiskPermissionDenied
        expr: sum(increase(azdisk_azure_requests_total{status="403"}[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Azure keeps refusing the controller for lack of a permission."
          runbook: docs/guides/troubleshooting.md#azdiskpermissiondenied
      - alert: AzdiskThrottled
        expr: >-
          sum(rate(azdisk_azure_budget_wait_seconds_total[5m])) > 1
          or sum(rate(azdisk_azure_requests_total{status="429"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests have been waiting for Azure's budget for 15 minutes."
          runbook: docs/guides/troubleshooting.md#azdiskthrottled
      - alert: AzdiskQueueStuck
        expr: max(azdisk_queue_oldest_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An attach or detach has been running for over five minutes."
          runbook: docs/guides/troubleshooting.md#azdiskqueuestuck
      - alert: AzdiskCallsFailing
        expr: >-
          sum by (operation) (rate(azuredisk_csi_driver_operations_total{success="false"}[10m]))
          / sum by (operation) (rate(azuredisk_csi_driver_operations_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.operation }} calls fail."
          runbook: docs/guides/troubleshooting.md#azdiskcallsfailing
      - alert: AzdiskForcedDetach
        expr: sum(increase(azdisk_forced_detaches_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A detach was forced, which can lose unflushed writes."
          runbook: docs/guides/troubleshooting.md#azdiskforceddetach
      - alert: AzdiskDeviceRefused
        expr: sum by (instance, reason) (increase(azdisk_node_refusals_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A node keeps refusing a device, to keep data safe: {{ $labels.reason }}."
          runbook: docs/guides/troubleshooting.md#azdiskdevicerefused
      - alert: AzdiskUnverifiedDisk
        expr: sum by (instance) (increase(azdisk_node_unverified_stages_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "A volume was mounted with nothing but its LUN to identify it."
          runbook: docs/guides/troubleshooting.md#azdiskunverifieddisk
      - alert: AzdiskVolumeUnhealthy
        expr: max by (claim_namespace, persistentvolumeclaim, reason) (azdisk_volume_unhealthy) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.persistentvolumeclaim }} is unhealthy: {{ $labels.reason }}."
          runbook: docs/guides/troubleshooting.md#azdiskvolumeunhealthy
      - alert: AzdiskNodeFenced
        expr: max(azdisk_failover_fenced_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A node has been fenced for 15 minutes."
          runbook: docs/guides/troubleshooting.md#azdisknodefenced
      - alert: AzdiskFailoverBlocked
        expr: sum by (reason) (increase(azdisk_failover_decisions_total{reason=~"FenceLimitReached|FenceFailed"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A dead node could not be fenced: {{ $labels.reason }}."
          runbook: docs/guides/troubleshooting.md#azdiskfailoverblocked
      - alert: AzdiskControllerAbsent
        expr: absent(azdisk_queue_depth)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No controller is being scraped."
          runbook: docs/guides/troubleshooting.md#azdiskcontrollerabsent
      - alert: AzdiskNoLeader
        expr: max(azdisk_controller_active) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No controller replica holds the Lease."
          runbook: docs/guides/troubleshooting.md#azdisknoleader
      - alert: AzdiskSidecarDown
        expr: max(avg_over_time(azdisk_controller_sidecar_down[10m])) > 0.03
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A sidecar of the active controller keeps failing."
          runbook: docs/guides/troubleshooting.md#azdisksidecardown
      - alert: AzdiskNodePluginMissing
        expr: max by (node) (azdisk_node_has_volumes) unless on (node) azdisk_node_plugin_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} has volumes, and no ready node plugin."
          runbook: docs/guides/troubleshooting.md#azdisknodepluginmissing
      - alert: AzdiskVolumeNearlyFull
        expr: max by (claim_namespace, persistentvolumeclaim) (azdisk_volume_full_ratio) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.persistentvolumeclaim }} is nearly full."
          runbook: docs/guides/troubleshooting.md#azdiskvolumenearlyfull
      - alert: AzdiskDiskAtLimit
        expr: >-
          sum by (claim_namespace, persistentvolumeclaim) (rate(azdisk_volume_operations_total[5m]))
          / max by (claim_namespace, persistentvolumeclaim) (azdisk_volume_iops_limit) > 0.95
          or sum by (claim_namespace, persistentvolumeclaim) (rate(azdisk_volume_bytes_total[5m]))
          / max by (claim_namespace, persistentvolumeclaim) (azdisk_volume_throughput_limit_bytes) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.claim_namespace }}/{{ $labels.persistentvolumeclaim }} is at its disk's limit."
          runbook: docs/guides/troubleshooting.md#azdiskdiskatlimit
      - alert: AzdiskVMAtLimit
        expr: >-
          sum by (node) (rate(azdisk_volume_operations_total[5m])) / max by (node) (azdisk_node_iops_limit) > 0.95
          or sum by (node) (rate(azdisk_volume_bytes_total[5m])) / max by (node) (azdisk_node_throughput_limit_bytes) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disks of node {{ $labels.node }} are at its VM's limit."
          runbook: docs/guides/troubleshooting.md#azdiskvmatlimit
      - alert: AzdiskSnapshotFailed
        expr: >-
          sum by (reason) (
            increase(azdisk_csi_failures_total{method=~"CreateSnapshot|CreateVolumeGroupSnapshot", reason!~"StillRunning|VolumeBusy|DiskChanging|CopyRunning"}[10m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A snapshot keeps failing: {{ $labels.reason }}."
          runbook: docs/guides/troubleshooting.md#azdisksnapshotfailed
      - alert: AzdiskFreezeExpired
        expr: sum by (instance) (increase(azdisk_node_freeze_duration_seconds_count{outcome="expired"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A snapshot paused writes for the whole limit, and was not taken."
          runbook: docs/guides/troubleshooting.md#azdiskfreezeexpired
