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
