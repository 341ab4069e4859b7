"""Gauge groups: what can be said of a link without its neighbours."""
