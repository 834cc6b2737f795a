"""The crash sweep: stops real operations at many points, and checks that no harm was done.

`catalogue/` holds the operations, `runner` gives them to child processes, and `modes` is what a
child does with each. `python -m sweep --help` lists the options.
"""
