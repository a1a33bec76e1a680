// The three panels that move: traffic, latency and clicks.
import { $, chart, element, show } from "./dom.js";
import { duration, fixed, number } from "./format.js";

const PERIOD_SECONDS = 120;
const REASONS = { 401: "no key or a wrong one", 403: "not allowed", 404: "not found", 413: "too large", 422: "invalid", 503: "unavailable" };
let samples = []; // {at, metrics, live}, or {at} alone where the service did not answer

const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

// What was counted between two samples. It is null across an outage or a restart, which resets the counters.
function interval(before, after) {
  if (!before.metrics || before.metrics.started !== after.metrics?.started || after.at <= before.at) return null;
  const added = (group) => mapValues(after.metrics[group], (count, name) => count - (before.metrics[group][name] ?? 0));
  return { length: after.at - before.at, counters: added("counters"), buckets: added("buckets"), refused: added("refused") };
}

function total(intervals, group) {
  const sums = {};
  for (const each of intervals.filter(Boolean)) {
    for (const [name, count] of Object.entries(each[group])) sums[name] = (sums[name] ?? 0) + count;
  }
  return sums;
}

function p99(buckets) {
  const edges = Object.keys(buckets).filter((edge) => edge !== "+Inf").sort((a, b) => a - b);
  const edge = edges.find((each) => buckets[each] >= 0.99 * buckets["+Inf"]);
  return edge ? `p99 ≤ ${number(1000 * edge, 1)} ms` : `p99 > ${number(1000 * edges.at(-1))} ms`;
}

const period = (shown) => `the last ${duration(shown.at(-1).at - shown[0].at)}`;
const line = (text, className = "quiet") => element("div", className, text);
const panel = (id, ...children) => show($(id).lastElementChild, ...children);

function showRequests(intervals, times) {
  const rate = (each, name) => each && each.counters[name] / each.length;
  const rates = intervals.map((each) => rate(each, "requests"));
  const refused = Object.entries(total(intervals, "refused")).filter(([, count]) => count);
  const reasons = refused.map(([status, count]) => `${number(count)} ${REASONS[status] ?? "other"} (${status})`);
  panel("traffic",
    line(`${number(rates.at(-1))} requests a second`, "big"),
    line(`${number(rate(intervals.at(-1), "events"))} events a second`),
    chart(times, ["", rates]),
    element("small", "", `Scoring requests a second, over ${period(samples)}`),
    refused.length ? line(`Refused in that time: ${reasons.join(", ")}`, "bad") : line("None refused in that time"));
}

function showLatency(intervals, times) {
  const means = intervals.map((each) => each?.counters.requests ? 1000 * each.counters.seconds / each.counters.requests : null);
  const { requests, degraded = 0 } = total(intervals, "counters");
  const none = intervals.at(-1) ? "Idle" : "–";
  panel("latency",
    line(means.at(-1) == null ? none : `${number(means.at(-1), 2)} ms`, "big"),
    line(requests ? `${p99(total(intervals, "buckets"))} over ${period(samples)}` : "No requests to time"),
    chart(times, ["", means]),
    element("small", "", `Mean time, over ${period(samples)}`),
    line(`${number(degraded)} degraded in that time`, degraded ? "bad" : "quiet"));
}

// The newest samples whose totals follow on from each other: of one version, in a store that was not emptied.
function sameRun() {
  const run = [];
  for (const sample of samples.filter(({ metrics, live }) => metrics?.storeUp && live).reverse()) {
    const next = run[0]?.live;
    if (next && (sample.live.version !== next.version || sample.live.outcomes?.clicks > (next.outcomes?.clicks ?? 0))) break;
    run.unshift(sample);
  }
  return run;
}

function showClicks({ metrics, live }) {
  if (!metrics || !live) return panel("clicks", line("–", "big"));
  if (!metrics.storeUp) return panel("clicks", line("Unknown", "big"), line("The store does not answer."));
  if (!live.outcomes && metrics.storeBehind) return panel("clicks", line("Unknown", "big"), line("The store is behind."));
  if (!live.outcomes) return panel("clicks", line("No scored impressions yet", "big"));
  const { predicted_clicks: predicted, clicks } = live.outcomes;
  const run = sameRun();
  const since = (name) => run.map((sample) => (sample.live.outcomes?.[name] ?? 0) - (run[0].live.outcomes?.[name] ?? 0));
  panel("clicks",
    line(`${fixed(predicted, 1)} against ${number(clicks)}`, "big"),
    line(`In the live version's life. Chance alone: ±${number(1.96 * Math.sqrt(predicted))}`),
    chart(run.map(({ at }) => at), ["", since("predicted_clicks")], ["second", since("clicks")]),
    element("small", "", `Running totals, over ${period(run)}`),
    line("Predicted in blue, observed in amber"));
}

// Without `metrics`, the service has not answered.
export function showTraffic(metrics, live) {
  const at = Date.now() / 1000;
  samples = [...samples.filter((sample) => sample.at >= at - PERIOD_SECONDS), { at, metrics, live }];
  const intervals = samples.slice(1).map((sample, index) => interval(samples[index], sample));
  const times = samples.slice(1).map((sample) => sample.at);
  showRequests(intervals, times);
  showLatency(intervals, times);
  showClicks(samples.at(-1));
}
