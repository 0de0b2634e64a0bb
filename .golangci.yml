version: "2"
run:
  timeout: 20m
  allow-serial-runners: true
  build-tags: [e2e]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports run down the list in docs/explanation/architecture.md. Each rule denies what stands above its files.
      rules:
        below-cli:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/cli, desc: imports run downwards}]
        below-plugin:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/plugin, desc: imports run downwards}]
        below-driver:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!**/driver/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/driver, desc: imports run downwards}]
        below-controller:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!**/driver/**", "!**/internal/controller/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/controller, desc: imports run downwards}]
        below-node:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!**/driver/**", "!**/internal/controller/**", "!**/internal/node/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/node, desc: imports run downwards}]
        below-vmset:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!**/driver/**", "!**/internal/controller/**", "!**/internal/node/**", "!**/vmset/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/vmset, desc: imports run downwards}]
        below-diskmanager:
          files: ["$all", "!**/cmd/**", "!**/test/**", "!**/internal/testing/**", "!**/internal/cli/**", "!**/internal/plugin/**", "!**/driver/**", "!**/internal/controller/**", "!**/internal/node/**", "!**/vmset/**", "!**/diskmanager/**", "!$test"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/diskmanager, desc: imports run downwards}]
        node-holds-nothing:
          files: ["**/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/azdisk/azdisk-csi/vmset, desc: a node cannot reach Azure}
            - {pkg: github.com/azdisk/azdisk-csi/diskmanager, desc: a node cannot reach Azure}
            - {pkg: github.com/azdisk/azdisk-csi/internal/azure/credential, desc: a node holds no credentials}
        only-tests-use-test-helpers:
          files: ["$all", "!$test", "!**/test/**", "!**/internal/testing/**"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/testing, desc: only tests may import this}]
        only-the-simulator-links-it:
          files: ["$all", "!$test", "!**/test/**", "!**/internal/testing/**", "!**/internal/sim/**", "!**/cmd/azdisk-sim/**"]
          deny: [{pkg: github.com/azdisk/azdisk-csi/internal/sim, desc: the driver has no simulator path}]
        simulator-stands-alone:
          files: ["**/internal/sim/**", "!$test"]
          list-mode: lax
          allow: [github.com/azdisk/azdisk-csi/internal/sim]
          deny:
            - {pkg: github.com/Azure, desc: the simulator must not share the SDK's mistakes}
            - {pkg: github.com/azdisk/azdisk-csi, desc: the simulator shares no code with the driver}
        domain-knows-no-csi:
          files: ["**/vmset/**", "**/diskmanager/**", "**/internal/azure/**", "**/internal/controller/**", "**/internal/node/**", "!$test"]
          list-mode: lax
          allow: [k8s.io/mount-utils]
          deny:
            - {pkg: github.com/container-storage-interface, desc: the driver package translates CSI}
            - {pkg: google.golang.org/grpc, desc: the driver package translates CSI}
            - {pkg: k8s.io, desc: internal/kube is the door to Kubernetes}
  exclusions:
    presets: [comments, std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/azdisk/azdisk-csi]
