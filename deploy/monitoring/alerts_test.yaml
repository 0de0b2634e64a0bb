# Run by `make monitoring`. Each alert fires on one history, and stays quiet on a near miss.
rule_files: [alerts.yaml]
tests:
  - name: AzdiskAzureUnreachable fires
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_reachable', values: 1x9 0x30}
    alert_rule_test:
      - alertname: AzdiskAzureUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The controller cannot reach Azure, or cannot sign in."
              runbook: docs/guides/troubleshooting.md#azdiskazureunreachable
  - name: AzdiskAzureUnreachable stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_reachable', values: 1x9 0x2 1x30}
    alert_rule_test:
      - alertname: AzdiskAzureUnreachable
        eval_time: 30m
  - name: AzdiskPermissionDenied fires
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_requests_total{status="403"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskPermissionDenied
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Azure keeps refusing the controller for lack of a permission."
              runbook: docs/guides/troubleshooting.md#azdiskpermissiondenied
  - name: AzdiskPermissionDenied stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_requests_total{status="403"}', values: 0x9 1x30}
      - {series: 'azdisk_azure_requests_total{status="200"}', values: 0+9x40}
    alert_rule_test:
      - alertname: AzdiskPermissionDenied
        eval_time: 30m
  - name: AzdiskThrottled fires
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_budget_wait_seconds_total{call="get_vm"}', values: 0+120x40}
    alert_rule_test:
      - alertname: AzdiskThrottled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Requests have been waiting for Azure's budget for 15 minutes."
              runbook: docs/guides/troubleshooting.md#azdiskthrottled
  - name: AzdiskThrottled stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_azure_budget_wait_seconds_total{call="get_vm"}', values: 0+6x40}
      - {series: 'azdisk_azure_requests_total{status="429"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskThrottled
        eval_time: 30m
  - name: AzdiskQueueStuck fires
    interval: 1m
    input_series:
      - {series: 'azdisk_queue_oldest_seconds', values: 0+60x40}
    alert_rule_test:
      - alertname: AzdiskQueueStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "An attach or detach has been running for over five minutes."
              runbook: docs/guides/troubleshooting.md#azdiskqueuestuck
  - name: AzdiskQueueStuck stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_queue_oldest_seconds', values: 40x40}
    alert_rule_test:
      - alertname: AzdiskQueueStuck
        eval_time: 30m
  - name: AzdiskCallsFailing fires
    interval: 1m
    input_series:
      - {series: 'azuredisk_csi_driver_operations_total{operation="node_stage_volume",success="false"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskCallsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, operation: node_stage_volume}
            exp_annotations:
              summary: "Most node_stage_volume calls fail."
              runbook: docs/guides/troubleshooting.md#azdiskcallsfailing
  - name: AzdiskCallsFailing stays quiet
    interval: 1m
    input_series:
      - {series: 'azuredisk_csi_driver_operations_total{operation="node_stage_volume",success="false"}', values: 0+1x40}
      - {series: 'azuredisk_csi_driver_operations_total{operation="node_stage_volume",success="true"}', values: 0+9x40}
    alert_rule_test:
      - alertname: AzdiskCallsFailing
        eval_time: 30m
  - name: AzdiskForcedDetach fires
    interval: 1m
    input_series:
      - {series: 'azdisk_forced_detaches_total', values: 0x19 1x20}
    alert_rule_test:
      - alertname: AzdiskForcedDetach
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A detach was forced, which can lose unflushed writes."
              runbook: docs/guides/troubleshooting.md#azdiskforceddetach
  - name: AzdiskForcedDetach stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_forced_detaches_total', values: 3x40}
    alert_rule_test:
      - alertname: AzdiskForcedDetach
        eval_time: 30m
  - name: AzdiskDeviceRefused fires
    interval: 1m
    input_series:
      - {series: 'azdisk_node_refusals_total{instance="n1",reason="NotBlank"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskDeviceRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, reason: NotBlank}
            exp_annotations:
              summary: "A node keeps refusing a device, to keep data safe: NotBlank."
              runbook: docs/guides/troubleshooting.md#azdiskdevicerefused
  - name: AzdiskDeviceRefused stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_node_refusals_total{instance="n1",reason="DeviceMissing"}', values: 0x26 1x13}
    alert_rule_test:
      - alertname: AzdiskDeviceRefused
        eval_time: 30m
  - name: AzdiskUnverifiedDisk fires
    interval: 1m
    input_series:
      - {series: 'azdisk_node_unverified_stages_total{instance="n1"}', values: 0x19 1x20}
    alert_rule_test:
      - alertname: AzdiskUnverifiedDisk
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1}
            exp_annotations:
              summary: "A volume was mounted with nothing but its LUN to identify it."
              runbook: docs/guides/troubleshooting.md#azdiskunverifieddisk
  - name: AzdiskUnverifiedDisk stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_node_unverified_stages_total{instance="n1"}', values: 0x40}
    alert_rule_test:
      - alertname: AzdiskUnverifiedDisk
        eval_time: 30m
  - name: AzdiskVolumeUnhealthy fires
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_unhealthy{claim_namespace="shop",persistentvolumeclaim="data",reason="BrokenMount"}', values: _x20 1x20}
    alert_rule_test:
      - alertname: AzdiskVolumeUnhealthy
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, claim_namespace: shop, persistentvolumeclaim: data, reason: BrokenMount}
            exp_annotations:
              summary: "Claim shop/data is unhealthy: BrokenMount."
              runbook: docs/guides/troubleshooting.md#azdiskvolumeunhealthy
  - name: AzdiskVolumeUnhealthy stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_unhealthy{claim_namespace="shop",persistentvolumeclaim="data",reason="BrokenMount"}', values: _x28 1 stale}
    alert_rule_test:
      - alertname: AzdiskVolumeUnhealthy
        eval_time: 30m
  - name: AzdiskNodeFenced fires
    interval: 1m
    input_series:
      - {series: 'azdisk_failover_fenced_nodes', values: 0x9 1x30}
    alert_rule_test:
      - alertname: AzdiskNodeFenced
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A node has been fenced for 15 minutes."
              runbook: docs/guides/troubleshooting.md#azdisknodefenced
  - name: AzdiskNodeFenced stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_failover_fenced_nodes', values: 0x9 1x4 0x25}
    alert_rule_test:
      - alertname: AzdiskNodeFenced
        eval_time: 30m
  - name: AzdiskFailoverBlocked fires
    interval: 1m
    input_series:
      - {series: 'azdisk_failover_decisions_total{reason="FenceFailed"}', values: 0x24 1x15}
    alert_rule_test:
      - alertname: AzdiskFailoverBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, reason: FenceFailed}
            exp_annotations:
              summary: "A dead node could not be fenced: FenceFailed."
              runbook: docs/guides/troubleshooting.md#azdiskfailoverblocked
  - name: AzdiskFailoverBlocked stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_failover_decisions_total{reason="NodeFenced"}', values: 0x24 1x15}
    alert_rule_test:
      - alertname: AzdiskFailoverBlocked
        eval_time: 30m
  - name: AzdiskControllerAbsent fires
    interval: 1m
    input_series:
      - {series: 'azdisk_queue_depth', values: 0x9 stale}
    alert_rule_test:
      - alertname: AzdiskControllerAbsent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No controller is being scraped."
              runbook: docs/guides/troubleshooting.md#azdiskcontrollerabsent
  - name: AzdiskControllerAbsent stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_queue_depth', values: 0x40}
    alert_rule_test:
      - alertname: AzdiskControllerAbsent
        eval_time: 30m
  - name: AzdiskNoLeader fires
    interval: 1m
    input_series:
      - {series: 'azdisk_controller_active{pod="0"}', values: 1x9 0x30}
      - {series: 'azdisk_controller_active{pod="1"}', values: 0x40}
    alert_rule_test:
      - alertname: AzdiskNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No controller replica holds the Lease."
              runbook: docs/guides/troubleshooting.md#azdisknoleader
  - name: AzdiskNoLeader stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_controller_active{pod="0"}', values: 1x9 0x30}
      - {series: 'azdisk_controller_active{pod="1"}', values: 0x10 1x29}
    alert_rule_test:
      - alertname: AzdiskNoLeader
        eval_time: 30m
  - name: AzdiskSidecarDown fires
    interval: 1m
    input_series:
      - {series: 'azdisk_controller_sidecar_down', values: 0x9 1x30}
    alert_rule_test:
      - alertname: AzdiskSidecarDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A sidecar of the active controller keeps failing."
              runbook: docs/guides/troubleshooting.md#azdisksidecardown
  - name: AzdiskSidecarDown stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_controller_sidecar_down', values: 0x9 1 0x30}
    alert_rule_test:
      - alertname: AzdiskSidecarDown
        eval_time: 30m
  - name: AzdiskNodePluginMissing fires
    interval: 1m
    input_series:
      - {series: 'azdisk_node_has_volumes{node="a"}', values: 1x40}
      - {series: 'azdisk_node_plugin_ready{node="a"}', values: 1x9 stale}
    alert_rule_test:
      - alertname: AzdiskNodePluginMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "Node a has volumes, and no ready node plugin."
              runbook: docs/guides/troubleshooting.md#azdisknodepluginmissing
  - name: AzdiskNodePluginMissing stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_node_has_volumes{node="a"}', values: 1x40}
      - {series: 'azdisk_node_plugin_ready{node="a"}', values: 1x27 0x2 1x10}
    alert_rule_test:
      - alertname: AzdiskNodePluginMissing
        eval_time: 30m
  - name: AzdiskVolumeNearlyFull fires
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_full_ratio{claim_namespace="shop", persistentvolumeclaim="db"}', values: 0.9x40}
    alert_rule_test:
      - alertname: AzdiskVolumeNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: shop, persistentvolumeclaim: db}
            exp_annotations:
              summary: "Claim shop/db is nearly full."
              runbook: docs/guides/troubleshooting.md#azdiskvolumenearlyfull
  - name: AzdiskVolumeNearlyFull stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_full_ratio{claim_namespace="shop", persistentvolumeclaim="db"}', values: 0.89x40}
    alert_rule_test:
      - alertname: AzdiskVolumeNearlyFull
        eval_time: 30m
  - name: AzdiskDiskAtLimit fires
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_operations_total{claim_namespace="shop", persistentvolumeclaim="db"}', values: 0+30000x40}
      - {series: 'azdisk_volume_iops_limit{claim_namespace="shop", persistentvolumeclaim="db"}', values: 500x40}
    alert_rule_test:
      - alertname: AzdiskDiskAtLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: shop, persistentvolumeclaim: db}
            exp_annotations:
              summary: "Claim shop/db is at its disk's limit."
              runbook: docs/guides/troubleshooting.md#azdiskdiskatlimit
  - name: AzdiskDiskAtLimit stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_operations_total{claim_namespace="shop", persistentvolumeclaim="db"}', values: 0+27000x40}
      - {series: 'azdisk_volume_iops_limit{claim_namespace="shop", persistentvolumeclaim="db"}', values: 500x40}
    alert_rule_test:
      - alertname: AzdiskDiskAtLimit
        eval_time: 30m
  - name: AzdiskVMAtLimit fires
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_bytes_total{node="a"}', values: 0+6000x40}
      - {series: 'azdisk_node_throughput_limit_bytes{node="a"}', values: 100x40}
    alert_rule_test:
      - alertname: AzdiskVMAtLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "The disks of node a are at its VM's limit."
              runbook: docs/guides/troubleshooting.md#azdiskvmatlimit
  - name: AzdiskVMAtLimit stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_volume_bytes_total{node="a"}', values: 0+5000x40}
      - {series: 'azdisk_node_throughput_limit_bytes{node="a"}', values: 100x40}
    alert_rule_test:
      - alertname: AzdiskVMAtLimit
        eval_time: 30m
  - name: AzdiskSnapshotFailed fires
    interval: 1m
    input_series:
      - {series: 'azdisk_csi_failures_total{method="CreateSnapshot", reason="QuotaExceeded"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskSnapshotFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reason: QuotaExceeded}
            exp_annotations:
              summary: "A snapshot keeps failing: QuotaExceeded."
              runbook: docs/guides/troubleshooting.md#azdisksnapshotfailed
  - name: AzdiskSnapshotFailed stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_csi_failures_total{method="CreateSnapshot", reason="StillRunning"}', values: 0+1x40}
      - {series: 'azdisk_csi_failures_total{method="CreateSnapshot", reason="TryAgain"}', values: 0x24 1x15}
    alert_rule_test:
      - alertname: AzdiskSnapshotFailed
        eval_time: 30m
  - name: AzdiskSnapshotFailed fires for a group
    interval: 1m
    input_series:
      - {series: 'azdisk_csi_failures_total{method="CreateVolumeGroupSnapshot", reason="RawVolumeInUse"}', values: 0+1x40}
    alert_rule_test:
      - alertname: AzdiskSnapshotFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reason: RawVolumeInUse}
            exp_annotations:
              summary: "A snapshot keeps failing: RawVolumeInUse."
              runbook: docs/guides/troubleshooting.md#azdisksnapshotfailed
  - name: AzdiskFreezeExpired fires
    interval: 1m
    input_series:
      - {series: 'azdisk_node_freeze_duration_seconds_count{instance="a", outcome="expired"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: AzdiskFreezeExpired
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "A snapshot paused writes for the whole limit, and was not taken."
              runbook: docs/guides/troubleshooting.md#azdiskfreezeexpired
  - name: AzdiskFreezeExpired stays quiet
    interval: 1m
    input_series:
      - {series: 'azdisk_node_freeze_duration_seconds_count{instance="a", outcome="held"}', values: 0+1x40}
      - {series: 'azdisk_node_freeze_duration_seconds_count{instance="a", outcome="expired"}', values: 1x40}
    alert_rule_test:
      - alertname: AzdiskFreezeExpired
        eval_time: 30m
