"""Histograms and the statistics derived from them: class totals, entropies, quantiles and calibration."""
