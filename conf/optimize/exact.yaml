# Rewrites whose results are equal up to rounding.
rewrite: true
