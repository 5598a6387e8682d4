"""`attnwh ui`: the explorer's server. What it shows comes from analysis/figures/panels/."""
