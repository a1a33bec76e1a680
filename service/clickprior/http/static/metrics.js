// What the page needs of /metrics.
function parse(text) {
  return [...text.matchAll(/^clickprior_(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name,
    labels: Object.fromEntries([...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1))),
    value: Number(value),
  }));
}

export function readMetrics(text) {
  const series = parse(text);
  const named = (name, wanted = () => true) => series.filter((each) => each.name === name && wanted(each.labels));
  const sum = (...which) => named(...which).reduce((total, { value }) => total + value, 0);
  const by = (label, found) => found.reduce(
    (totals, { labels, value }) => ({ ...totals, [labels[label]]: (totals[labels[label]] ?? 0) + value }), {});
  const scoring = ({ stage }) => stage === "/score";
  const refused = ({ route, status }) => status >= 400 && route !== "/model"; // which this page asks for, even without a key
  return {
    started: sum("start_time_seconds"),
    storeUp: sum("store_up") > 0,
    storeBehind: sum("store_behind") > 0,
    counters: {
      requests: sum("latency_seconds_count", scoring),
      seconds: sum("latency_seconds_sum", scoring),
      events: sum("events_total", ({ outcome }) => outcome === "accepted"),
      degraded: sum("degraded_requests_total"),
    },
    buckets: by("le", named("latency_seconds_bucket", scoring)),
    refused: by("status", named("requests_total", refused)),
  };
}
