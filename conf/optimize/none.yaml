# Only the repairs that serving needs.
rewrite: false
