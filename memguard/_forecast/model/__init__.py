"""The growth model: a pure function, `growth.forecast_growth`, from evidence to a forecast.

A build's overall peak hides a step that is small on samples and large on the whole input. So each
step is extrapolated separately, and the highest one is the forecast.
"""
