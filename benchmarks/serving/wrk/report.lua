-- A run's figures, and where it stopped in its files, as a line of JSON.
return function(summary, latency, request_offset, event_offset)
  local errors = summary.errors
  print(string.format(
    '{"answers": %d, "seconds": %f, "p50": %f, "p99": %f, "failed": %d, "offsets": [%.0f, %.0f]}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout, request_offset, event_offset))
end
