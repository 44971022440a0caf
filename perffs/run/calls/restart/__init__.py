"""Going on with a call that perffs has interrupted, where Linux would have let it finish."""
