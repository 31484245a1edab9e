"""Adapters to devices and kernel libraries. The runner finds them through conf/backend/."""
