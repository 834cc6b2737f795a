"""The growth model: a pure function, `growth.forecast_growth`, from evidence to a forecast.

A build's peak is one number, in which a step that is small in samples and large in the end cannot
be seen. So each step is carried to the whole input by itself, and the highest one answers.
"""
