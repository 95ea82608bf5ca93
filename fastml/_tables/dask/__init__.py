"""Tables and arrays on Dask, which does the scheduling, the transfers, the spilling and the retries."""

from fastml._extras import require_module

require_module("dask", "running on Dask", "'dask[distributed]'")
