version: "2"

run:
  timeout: 10m
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert

  settings:
    errcheck:
      exclude-functions:
        - (*github.com/wgft/wgft/relay.Path).record # it returns its argument
    nolintlint:
      require-explanation: true
      require-specific: true

    # The import rules between packages. In lax mode the longest matching
    # prefix decides, so each layer denies the module and allows what lies
    # below it. Leaf packages under internal/ are open to all, and tests may
    # import more than the code they test.
    depguard:
      rules:
        gvisor:
          list-mode: lax
          files: ["$all", "!${base-path}/netstack/**"]
          deny:
            - { pkg: gvisor.dev/gvisor, desc: gVisor types stay inside netstack }
        wireguard:
          list-mode: lax
          files:
            - "${base-path}/resource/**"
            - "${base-path}/meter/**"
            - "${base-path}/policy/**"
            - "${base-path}/relay/**"
            - "${base-path}/proxyrelay/**"
            - "!$test"
          deny:
            - { pkg: golang.zx2c4.com/wireguard, desc: only netstack and tunnel know WireGuard }
        baseline:
          list-mode: lax
          files: ["$all", "!${base-path}/scripts/**", "!${base-path}/internal/lab/**", "!$test"]
          deny:
            - { pkg: golang.zx2c4.com/wireguard/tun/netstack, desc: it is only a baseline for benchmarks }
            - { pkg: github.com/wgft/wgft/internal/lab, desc: the lab is for tests and benchmarks }
        leaf:
          list-mode: lax
          files:
            - "${base-path}/internal/dnsnames/**"
            - "${base-path}/internal/socks5/**"
            - "${base-path}/internal/suggest/**"
            - "${base-path}/internal/textfile/**"
            - "${base-path}/internal/udpbatch/**"
            - "!$test"
          allow:
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: a leaf package imports nothing of the engine or the daemon }
        explain:
          list-mode: lax
          files: ["${base-path}/internal/explain/**"]
          allow:
            - github.com/wgft/wgft/policy
          deny:
            - { pkg: github.com/wgft/wgft, desc: "relay imports it, so it imports only policy" }
        netstack:
          list-mode: lax
          files: ["${base-path}/netstack/**", "!$test"]
          allow:
            - github.com/wgft/wgft/netstack
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "netstack imports only leaf packages" }
        tunnel:
          list-mode: lax
          files: ["${base-path}/tunnel/**", "!$test"]
          allow:
            - github.com/wgft/wgft/tunnel
            - github.com/wgft/wgft/netstack
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "tunnel imports only netstack and leaf packages" }
        resource:
          list-mode: lax
          files: ["${base-path}/resource/**", "!$test"]
          allow:
            - github.com/wgft/wgft/resource
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "resource imports only leaf packages" }
        meter:
          list-mode: lax
          files: ["${base-path}/meter/**", "!$test"]
          allow:
            - github.com/wgft/wgft/meter
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "meter imports only leaf packages" }
        policy:
          list-mode: lax
          files: ["${base-path}/policy/**", "!$test"]
          allow:
            - github.com/wgft/wgft/policy
            - github.com/wgft/wgft/meter
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "policy imports only meter and leaf packages" }
        relay:
          list-mode: lax
          files: ["${base-path}/relay/**", "!$test"]
          allow:
            - github.com/wgft/wgft/relay
            - github.com/wgft/wgft/netstack
            - github.com/wgft/wgft/resource
            - github.com/wgft/wgft/meter
            - github.com/wgft/wgft/policy
            - github.com/wgft/wgft/internal/dnsnames
            - github.com/wgft/wgft/internal/explain
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "relay imports only netstack, resource, meter, policy and leaf packages" }
        proxyrelay:
          list-mode: lax
          files: ["${base-path}/proxyrelay/**", "!$test"]
          allow:
            - github.com/wgft/wgft/proxyrelay
            - github.com/wgft/wgft/relay
            - github.com/wgft/wgft/netstack
            - github.com/wgft/wgft/resource
            - github.com/wgft/wgft/meter
            - github.com/wgft/wgft/policy
            - github.com/wgft/wgft/internal/explain
            - github.com/wgft/wgft/internal/socks5
            - github.com/wgft/wgft/internal/suggest
            - github.com/wgft/wgft/internal/textfile
            - github.com/wgft/wgft/internal/udpbatch
          deny:
            - { pkg: github.com/wgft/wgft, desc: "proxyrelay imports only relay and what relay may" }

  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
