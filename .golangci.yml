version: "2"

run:
  build-tags: [system]
  tests: true

linters:
  default: standard
  enable: [errorlint, gocritic, misspell, nolintlint, revive, unconvert]
  settings:
    errcheck:
      # Printing for the user has nowhere to report its own failure.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
  exclusions:
    rules:
      # A deferred Close runs after the outcome is settled; code that writes checks Close itself.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\('

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
