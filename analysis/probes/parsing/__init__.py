"""Parsing probes (Signorelli 2021, 5.4; Zhang 2019, 3.2.2): how much syntax the heads hold together."""
