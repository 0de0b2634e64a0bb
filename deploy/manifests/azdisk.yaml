# Rendered from deploy/chart by `make manifests`. Do not edit.
---
# Source: azdisk/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "azdisk-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "azdisk"
      app.kubernetes.io/instance: "azdisk"
      app.kubernetes.io/component: controller

---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "csi-azuredisk-controller-sa"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "azdisk-node"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "azdisk-controller"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  # Its UID names the cluster in a disk's tags.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses, volumesnapshotcontents], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents, volumesnapshotcontents/status], verbs: [update, patch]}
---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "azdisk-node"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # For the attach limit and the pre-stop hook.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  # For naming a volume's claim in metrics, and telling the claim of trouble.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # For its report, and for requests to freeze, which are on its CSINode.
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch, patch]}
  # For the startup taint.
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "azdisk-controller"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "azdisk-controller"}
subjects:
  - {kind: ServiceAccount, name: "csi-azuredisk-controller-sa", namespace: "kube-system"}
---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "azdisk-node"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "azdisk-node"}
subjects:
  - {kind: ServiceAccount, name: "azdisk-node", namespace: "kube-system"}

---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "azdisk-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
rules:
  # One is held by the active replica, one has its report, and one says where the recycle bin is used.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
  # A standby that shares a node with another replica deletes its own pod, once another node can take it.
  - {apiGroups: [""], resources: [pods], resourceNames: ["azdisk-controller-0","azdisk-controller-1"], verbs: [delete]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "azdisk-cloud-config"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: cloud-config
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: ["azure-cloud-provider"]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "azdisk-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "azdisk-controller"}
subjects:
  - {kind: ServiceAccount, name: "csi-azuredisk-controller-sa", namespace: "kube-system"}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "azdisk-cloud-config"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: cloud-config
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "azdisk-cloud-config"}
subjects:
  - {kind: ServiceAccount, name: "csi-azuredisk-controller-sa", namespace: "kube-system"}

---
# Source: azdisk/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: "azdisk-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: "azdisk"
    app.kubernetes.io/instance: "azdisk"
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 29604}
---
# Source: azdisk/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "azdisk-node"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  selector:
    matchLabels:
      app.kubernetes.io/name: "azdisk"
      app.kubernetes.io/instance: "azdisk"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/instance: azdisk
        app.kubernetes.io/name: azdisk
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
    spec:
      serviceAccountName: "azdisk-node"
      automountServiceAccountToken: true
      # Instance metadata may be closed to pod networks.
      hostNetwork: true
      hostPID: false
      terminationGracePeriodSeconds: 120
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations: [{"operator":"Exists"}]
      securityContext: {"runAsUser":0}
      # As native sidecars they outlast the plugin. Once the registrar stops, the kubelet can unmount nothing.
      initContainers:
        - name: registrar
          restartPolicy: Always
          image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"128Mi"},"requests":{"cpu":"5m","memory":"32Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --kubelet-registration-path=/var/lib/kubelet/plugins/disk.csi.azure.com/csi.sock
            - --http-endpoint=127.0.0.1:29607
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: 29607}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 5
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      containers:
        - name: azdisk
          image: "localhost/azdisk-csi:dev"
          imagePullPolicy: IfNotPresent
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername=disk.csi.azure.com
            - --v=2
            - --metrics-address=:29605
            - --secure-metrics-address=:29615
            - --nodeid=$(KUBE_NODE_NAME)
            - --cloud-config-secret-name=
            - --volume-attach-limit=-1
            - --reserved-data-disk-slot-num=0
            - --remove-not-ready-taint=true
            - --enable-perf-optimization
            - --health-check-interval=30s
            - --report=true
          env:
            - name: KUBE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - {name: metrics, containerPort: 29605}
            - {name: secure-metrics, containerPort: 29615}
          lifecycle:
            preStop:
              exec:
                command: [/azdisk-csi, --pre-stop-hook, --drivername=disk.csi.azure.com]
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: 29603}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {"requests":{"cpu":"10m","memory":"48Mi"}}
          securityContext: {"privileged":true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
        - name: liveness-probe
          image: "registry.k8s.io/sig-storage/livenessprobe:v2.19.0"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"128Mi"},"requests":{"cpu":"5m","memory":"32Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --http-endpoint=127.0.0.1:29603
            - --probe-timeout=10s
          volumeMounts: [{name: socket, mountPath: /csi}]
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/disk.csi.azure.com, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: Directory}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}

---
# Source: azdisk/templates/controller.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: "azdisk-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  replicas: 2
  serviceName: azdisk-controller
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: "azdisk"
      app.kubernetes.io/instance: "azdisk"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: azdisk
        app.kubernetes.io/name: azdisk
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
    spec:
      serviceAccountName: "csi-azuredisk-controller-sa"
      automountServiceAccountToken: true
      hostNetwork: false
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # It does not need the node plugin.
        - {key: disk.csi.azure.com/agent-not-ready, operator: Exists}
        - key: CriticalAddonsOnly
          operator: Exists
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      volumes:
        - {name: socket, emptyDir: {}}
      topologySpreadConstraints:
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/instance":"azdisk","app.kubernetes.io/name":"azdisk"}},"maxSkew":1,"nodeTaintsPolicy":"Honor","topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"DoNotSchedule"}
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/instance":"azdisk","app.kubernetes.io/name":"azdisk"}},"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"ScheduleAnyway"}
      containers:
        - name: azdisk
          image: "localhost/azdisk-csi:dev"
          imagePullPolicy: IfNotPresent
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"20m","memory":"64Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          volumeMounts:
            - mountPath: /csi
              name: socket
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername=disk.csi.azure.com
            - --v=2
            - --cloud-config-secret-name=azure-cloud-provider
            - --cloud-config-secret-namespace=kube-system
            - --allow-empty-cloud-config=false
            - --metrics-address=:29604
            - --secure-metrics-address=:29614
            - --leader-election
            - --leader-election-namespace=kube-system
            - --leader-election-pod=$(POD_NAME)
            - --health-check-interval=30s
            - --report=true
          ports:
            - {name: metrics, containerPort: 29604}
            - {name: secure-metrics, containerPort: 29614}
          # Neither depends on Azure, and a standby passes both.
          livenessProbe:
            httpGet: {path: /healthz, port: 29604}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: 29604}
            periodSeconds: 5
            timeoutSeconds: 5
        # The sidecars elect no leaders of their own: a standby's plugin keeps them waiting.
        - name: provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.4.1"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"10m","memory":"80Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=120s
            - --worker-threads=100
            - --extra-create-metadata
            - --strict-topology
            - --kube-api-qps=50
            - --kube-api-burst=100
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.12.0"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=600s
            - --worker-threads=1000
            - --kube-api-qps=200
            - --kube-api-burst=400
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.3.1"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=240s
            - --handle-volume-inuse-error=false
            - --retry-interval-max=1m
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: snapshotter
          image: "registry.k8s.io/sig-storage/csi-snapshotter:v8.7.0"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"seccompProfile":{"type":"RuntimeDefault"}}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=300s
            - --worker-threads=100
            - --extra-create-metadata
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --feature-gates=CSIVolumeGroupSnapshot=false
          volumeMounts: [{name: socket, mountPath: /csi}]
---
# Source: azdisk/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "disk.csi.azure.com"
  labels:
    app.kubernetes.io/component: driver
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  nodeAllocatableUpdatePeriodSeconds: 600

---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "azdisk-own-nodes"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:azdisk-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - message: a node plugin may change only its own Node
      reason: Forbidden
      expression: object.metadata.name == variables.node
    - message: a node plugin may only remove its startup taint
      reason: Forbidden
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.spec.?unschedulable == oldObject.spec.?unschedulable &&
        object.spec.?providerID == oldObject.spec.?providerID &&
        object.spec.?podCIDRs == oldObject.spec.?podCIDRs &&
        object.spec.?configSource == oldObject.spec.?configSource &&
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != 'disk.csi.azure.com/agent-not-ready')
---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "azdisk-own-csinodes"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ["storage.k8s.io"], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [csinodes]}
  matchConditions:
    - name: is-node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:azdisk-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - message: a node plugin may change only its own report and answer
      reason: Forbidden
      expression: >-
        object.metadata.name == variables.node &&
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        (object.metadata.?annotations.orValue({}).map(k, k) + oldObject.metadata.?annotations.orValue({}).map(k, k)).all(k,
        k in ['disk.csi.azure.com/report', 'disk.csi.azure.com/freeze-answer'] || object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k])
---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "azdisk-own-events"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events]}
  matchConditions:
    - name: is-node-plugin
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:azdisk-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    # Without dyn, the API server checks this against the other group's Event too, and warns.
    - message: a node plugin may write only events from its own node, about that node or a volume
      reason: Forbidden
      expression: >-
        variables.node != '' && dyn(object).?source.?host.orValue('') == variables.node &&
        (oldObject == null || dyn(oldObject).?source.?host.orValue('') == variables.node) &&
        (dyn(object).involvedObject.kind in ['PersistentVolume', 'PersistentVolumeClaim'] ||
        dyn(object).involvedObject.kind == 'Node' && dyn(object).involvedObject.name == variables.node)
---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "azdisk-own-nodes"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  policyName: azdisk-own-nodes
  validationActions: [Deny]
---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "azdisk-own-csinodes"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  policyName: azdisk-own-csinodes
  validationActions: [Deny]
---
# Source: azdisk/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "azdisk-own-events"
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/name: azdisk
spec:
  policyName: azdisk-own-events
  validationActions: [Deny]
