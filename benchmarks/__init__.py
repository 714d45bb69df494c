"""jaxchoice timed against its peers. See ``python -m benchmarks --help``.

The peers' environment imports this package too, and neither environment has the other's
libraries, so modules here import only NumPy and pandas at the top.
"""
