"""The built-in model presets, as YAML."""
