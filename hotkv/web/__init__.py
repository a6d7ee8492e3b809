"""The HTTP port: a read-only dashboard, Prometheus metrics and a health check."""

from hotkv.web.site import serving

__all__ = ["serving"]
