"""Output for a paper: confidence intervals, codecs at equal bits or accuracy, tables and plots."""
