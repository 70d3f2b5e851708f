- id: cuemark-check
  name: cuemark check
  description: Find prompt-cache faults and leaked secrets in cassettes.
  entry: cuemark check
  language: python
  files: (^|/)cassettes/.*\.(json|ya?ml|har)(\.gz)?$
  require_serial: true
