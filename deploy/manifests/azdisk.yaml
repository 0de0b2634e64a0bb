# Rendered from deploy/chart by `make manifests`. Do not edit.
---
# Source: azdisk/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: azdisk-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: azdisk
      app.kubernetes.io/instance: azdisk
      app.kubernetes.io/component: controller

---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-azuredisk-controller-sa
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: azdisk-node
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: node
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: azdisk-controller
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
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
  name: azdisk-node
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # For the attach limit and the pre-stop hook.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  # For naming a volume's claim in metrics, and telling the claim of trouble.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # For the startup taint.
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: azdisk-controller
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: azdisk-controller}
subjects:
  - {kind: ServiceAccount, name: csi-azuredisk-controller-sa, namespace: kube-system}
---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: azdisk-node
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: azdisk-node}
subjects:
  - {kind: ServiceAccount, name: azdisk-node, namespace: kube-system}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: azdisk-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: controller
rules:
  # A controller of an earlier release renews by patch, and still runs during an upgrade.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: azdisk-cloud-config
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: ["azure-cloud-provider"], verbs: [get]}
---
# Source: azdisk/templates/node-rbac.yaml
# Events about a Node belong in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: azdisk-node-events
  namespace: default
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: azdisk-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: azdisk-controller}
subjects:
  - {kind: ServiceAccount, name: csi-azuredisk-controller-sa, namespace: kube-system}
---
# Source: azdisk/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: azdisk-cloud-config
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: azdisk-cloud-config}
subjects:
  - {kind: ServiceAccount, name: csi-azuredisk-controller-sa, namespace: kube-system}

---
# Source: azdisk/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: azdisk-node-events
  namespace: default
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: azdisk-node-events}
subjects:
  - {kind: ServiceAccount, name: azdisk-node, namespace: kube-system}

---
# Source: azdisk/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: azdisk-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 29604, targetPort: metrics}
---
# Source: azdisk/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: azdisk-node
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  selector:
    matchLabels:
      app.kubernetes.io/name: azdisk
      app.kubernetes.io/instance: azdisk
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: azdisk
        app.kubernetes.io/instance: azdisk
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
    spec:
      serviceAccountName: azdisk-node
      # Instance metadata may be closed to pod networks.
      hostNetwork: true
      hostPID: false
      terminationGracePeriodSeconds: 120
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      securityContext:
        runAsUser: 0
      # As a native sidecar it outlasts the plugin. Once it stops, the kubelet can unmount nothing.
      initContainers:
        - name: registrar
          restartPolicy: Always
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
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
          image: localhost/azdisk-csi:dev
          imagePullPolicy: IfNotPresent
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername=disk.csi.azure.com
            - --v=2
            - --metrics-address=:29605
            - --nodeid=$(KUBE_NODE_NAME)
            - --cloud-config-secret-name=
            - --volume-attach-limit=-1
            - --reserved-data-disk-slot-num=0
            - --remove-not-ready-taint=true
            - --enable-perf-optimization
            - --health-check-interval=30s
          env:
            - {name: KUBE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 29605}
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
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            privileged: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
        - name: liveness-probe
          image: registry.k8s.io/sig-storage/livenessprobe:v2.19.0
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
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
  name: azdisk-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  serviceName: azdisk-controller
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: azdisk
      app.kubernetes.io/instance: azdisk
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: azdisk
        app.kubernetes.io/instance: azdisk
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: azdisk
    spec:
      serviceAccountName: csi-azuredisk-controller-sa
      hostNetwork: true
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # The controller does not need the node plugin.
        - {key: disk.csi.azure.com/agent-not-ready, operator: Exists}
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: azdisk
              app.kubernetes.io/instance: azdisk
              app.kubernetes.io/component: controller
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: azdisk
              app.kubernetes.io/instance: azdisk
              app.kubernetes.io/component: controller
      securityContext:
        runAsUser: 0
      containers:
        - name: azdisk
          image: localhost/azdisk-csi:dev
          imagePullPolicy: IfNotPresent
          args:
            - --endpoint=unix:///csi/csi.sock
            - --drivername=disk.csi.azure.com
            - --v=2
            - --metrics-address=:29604
            - --leader-election
            - --leader-election-namespace=kube-system
            - --leader-election-pod=$(POD_NAME)
            - --cloud-config-secret-name=azure-cloud-provider
            - --cloud-config-secret-namespace=kube-system
            - --allow-empty-cloud-config=false
            - --health-check-interval=30s
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: AZURE_CREDENTIAL_FILE, value: "/etc/kubernetes/azure.json"}
          ports:
            - {name: metrics, containerPort: 29604}
          # Neither depends on Azure, and a standby passes both.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: cloud-config, mountPath: "/etc/kubernetes", readOnly: true}
        # The sidecars elect no leaders of their own: a standby's plugin keeps them waiting.
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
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
          image: registry.k8s.io/sig-storage/csi-attacher:v4.12.0
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=600s
            - --worker-threads=1000
            - --kube-api-qps=200
            - --kube-api-burst=400
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          args:
            - --csi-address=/csi/csi.sock
            - --v=2
            - --timeout=240s
            - --handle-volume-inuse-error=false
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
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
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: cloud-config, hostPath: {path: "/etc/kubernetes", type: DirectoryOrCreate}}
---
# Source: azdisk/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: disk.csi.azure.com
  labels:
    app.kubernetes.io/name: azdisk
    app.kubernetes.io/instance: azdisk
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  nodeAllocatableUpdatePeriodSeconds: 600
