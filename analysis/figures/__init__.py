"""The figures of `attnwh plot`, the report and the explorer. Each is a query and a chart."""
