- id: exportable-check
  name: exportable check
  description: Report PyTorch code that exports to a wrong or bloated ONNX graph.
  entry: exportable check --force-exclude
  language: python
  types: [python]
  # One process sees all the changed files, and uses every core itself.
  require_serial: true

- id: exportable-fix
  name: exportable fix
  description: Rewrite PyTorch code that exports to a wrong or bloated ONNX graph.
  entry: exportable fix --force-exclude
  language: python
  types: [python]
  require_serial: true
