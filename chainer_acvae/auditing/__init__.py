"""The post-hoc audit: new adversaries against a frozen encoder. See docs/audit.md."""
