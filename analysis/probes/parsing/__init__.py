"""Parsing probes (Signorelli 2021, 5.4; Zhang 2019, 3.2.2): how well all the heads together predict syntax."""
