// Everything from the service is put on the page as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const percent = (share, digits = 2) => `${(100 * share).toFixed(digits)}%`;
const number = (value, digits = 0) => value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits });
const samples = [];
let key = "";

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Lines are [class, values], drawn from zero to the highest value among them.
function chart(...lines) {
  const make = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) made.setAttribute(...pair);
    return made;
  };
  const top = Math.max(1e-12, ...lines.flatMap(([, values]) => values));
  const svg = make("svg", { viewBox: "0 -4 100 108", preserveAspectRatio: "none" });
  for (const [name, values] of lines) {
    const points = values.map((value, at) => `${100 * at / Math.max(1, values.length - 1)},${100 - 100 * value / top}`);
    svg.append(make("polyline", { class: name, points: points.join(" ") }));
  }
  return svg;
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body });
  $("unlock").hidden = response.status !== 401;
  if (response.ok) return response;
  const { detail } = await response.json();
  throw new Error(Array.isArray(detail) ? detail.map(({ loc, msg }) => `${loc.join(".")}: ${msg}`).join("\n") : detail);
}

function showVersions(model) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = ["live", "canary", "shadow"].filter((role) => model[role]).map((role) => {
    const { version, share, backbone, outcomes } = model[role];
    const figures = [number(outcomes?.impressions), number(outcomes?.log_loss, 4), number(outcomes?.calibration, 2)];
    return row("td", [role, version, backbone, percent(share, 0), ...figures]);
  });
  const headers = ["Role", "Version", "Backbone", "Share", "Impressions", "Log loss", "Predicted / observed"];
  $("versions").replaceChildren(row("th", headers), ...rows);
  $("problem").textContent = Object.values(model.refused).join("\n") || (model.live ? "" : "No model is live yet.");
}

function showTraffic(metrics, outcomes) {
  const lines = metrics.split("\n");
  const sum = (start) => lines.filter((line) => line.startsWith(`clickprior_${start}`) && !line.includes("duplicate"))
    .reduce((total, line) => total + Number(line.split(" ").pop()), 0);
  const buckets = lines.filter((line) => line.includes("latency_seconds_bucket") && line.includes('"/score"'))
    .map((line) => [Number(line.match(/le="(.*?)"/)[1]), Number(line.split(" ").pop())]);
  samples.push({
    at: performance.now() / 1000, buckets, events: sum("events_total"), clicks: outcomes?.clicks ?? 0,
    requests: sum('latency_seconds_count{stage="/score"'), seconds: sum('latency_seconds_sum{stage="/score"'),
    predicted: outcomes?.predicted_clicks ?? 0,
  });
  samples.splice(0, samples.length - 120);
  const per = (field, unit) => samples.slice(1).map((now, at) =>
    Math.max(0, now[field] - samples[at][field]) / (now[unit] - samples[at][unit] || 1));
  const recent = buckets.map(([edge, count], at) => [edge, count - (samples[0].buckets[at]?.[1] ?? 0)]);
  const p99 = recent.find(([, count]) => count && count >= 0.99 * recent.at(-1)[1])?.[0];
  $("traffic").textContent = `${number(per("requests", "at").at(-1))} requests a second`;
  $("events").textContent = `${number(per("events", "at").at(-1))} events a second`;
  $("latency").textContent = p99 ? `${number(1000 * per("seconds", "requests").at(-1), 2)} ms, p99 ≤ ${1000 * p99} ms` : "–";
  $("troubles").textContent = `${number(sum("degraded_requests_total"))} degraded, ${number(sum("shed_requests_total"))} shed`;
  $("clicks").textContent = outcomes ? `${number(outcomes.predicted_clicks, 1)} against ${number(outcomes.clicks)}` : "No scored impressions yet";
  const since = (field) => samples.map((sample) => Math.max(0, sample[field] - samples[0][field]));
  $("traffic-chart").replaceChildren(chart(["", per("requests", "at")]));
  $("latency-chart").replaceChildren(chart(["", per("seconds", "requests")]));
  $("clicks-chart").replaceChildren(chart(["", since("predicted")], ["second", since("clicks")]));
}

// A Beta density on a grid, scaled to a peak of one.
function density([alpha, beta], widest) {
  const logs = Array.from({ length: 120 }, (_, at) => widest * (at + 0.5) / 120)
    .map((rate) => (alpha - 1) * Math.log(rate) + (beta - 1) * Math.log(1 - rate));
  return logs.map((value) => Math.exp(value - Math.max(...logs)));
}

function party(title, { id, prior_share, counts }, score) {
  const mean = ([alpha, beta]) => alpha / (alpha + beta);
  const reach = (shapes) => mean(shapes) + 3.5 * Math.sqrt(mean(shapes) * (1 - mean(shapes)) / (shapes[0] + shapes[1] + 1));
  const head = element("div", "",
    element("div", "big", score == null ? `${title} ${id}` : `${id}: ${percent(score)}`),
    Object.assign(element("meter", ""), { value: prior_share }),
    element("small", "", `${percent(prior_share, 0)} of its embedding is prior`));
  return element("div", "party", head, ...counts.map(({ key, impressions, clicks, prior, posterior }) => {
    const widest = Math.min(1, Math.max(reach(prior), reach(posterior)));
    const seen = impressions == null ? "unknown" : `${number(clicks)} of ${number(impressions)}`;
    return element("div", "", key, chart(["prior", density(prior, widest)], ["", density(posterior, widest)]),
      element("small", "", `${seen}: ${percent(mean(prior), 1)} → ${percent(mean(posterior), 1)}`));
  }));
}

async function explain() {
  try {
    const { user, ads, scores, ignored, degraded } = await (await call("explain", $("request").value)).json();
    $("why").replaceChildren(party("User", user), ...ads.map((ad, at) => party("Ad", ad, scores[at])));
    $("refusal").textContent = (ignored ? `Ignored: ${ignored.join(", ")}. ` : "") + (degraded ? "The store did not answer." : "");
  } catch (error) {
    $("why").replaceChildren();
    $("refusal").textContent = error.message;
  }
}

async function refresh() {
  try {
    const model = await (await call("model")).json();
    showVersions(model);
    showTraffic(await (await call("metrics")).text(), model.live?.outcomes);
    if ($("repeat").checked) await explain();
  } catch (error) {
    $("problem").textContent = error.message;
  }
  setTimeout(refresh, 1000);
}

$("explain").onsubmit = (event) => { event.preventDefault(); explain(); };
$("unlock").onsubmit = (event) => { event.preventDefault(); key = $("key").value; };
refresh();
