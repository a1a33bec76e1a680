// "See why": what moved each score, and each count's prior and posterior.
import { call, Down } from "./api.js";
import { $, chart, element, isolated, say, show } from "./dom.js";
import { number, percent, signed } from "./format.js";

const SHOWN_FACTORS = 6;
const GRID = Array.from({ length: 120 }, (_, at) => (at + 0.5) / 120);
const mean = ([alpha, beta]) => alpha / (alpha + beta);
const reach = (shapes) => mean(shapes) + 3.5 * Math.sqrt(mean(shapes) * (1 - mean(shapes)) / (shapes[0] + shapes[1] + 1));
let newest = 0; // of the requests, since an older answer may come later

// A Beta density on the grid, scaled to a peak of one.
function density([alpha, beta], widest) {
  const logs = GRID.map((at) => (alpha - 1) * Math.log(widest * at) + (beta - 1) * Math.log(1 - widest * at));
  const peak = Math.max(...logs);
  return logs.map((value) => Math.exp(value - peak));
}

function count({ key, values, impressions, clicks, prior, posterior }) {
  const widest = Math.min(1, Math.max(reach(prior), reach(posterior)));
  const named = values.flatMap((value) => [" × ", value == null ? "missing" : isolated(value)]).slice(1);
  return element("div", "count",
    element("small", "", key),
    element("div", "", ...named),
    chart(GRID, ["prior", density(prior, widest)], ["", density(posterior, widest)]),
    element("small", "", impressions == null ? "count unknown" : `${number(clicks)} clicks of ${number(impressions)}`),
    element("small", "", `${percent(mean(prior))} → ${percent(mean(posterior))}`));
}

function factor(label, logit, largest) {
  const bar = element("div", logit < 0 ? "bar down" : "bar");
  bar.style.width = `${50 * Math.min(1, Math.abs(logit) / largest)}%`;
  return element("div", "factor", element("span", "", ...label), element("div", "", bar), element("span", "", signed(logit, 2)));
}

// The rest are summed in one row, so that the rows always add up to the score.
function factors(all, largest) {
  const shown = $("all-inputs").checked ? all.length : SHOWN_FACTORS;
  const rows = all.slice(0, shown).map(({ kind, name, value, logit }) => {
    const label = kind === "count" && name !== "history" ? `counts of ${name}` : name;
    return factor(value == null ? [label] : [element("span", "quiet", `${label} `), isolated(value)], logit, largest);
  });
  const rest = all.slice(shown);
  const sum = rest.reduce((total, { logit }) => total + logit, 0);
  return rest.length ? [...rows, factor([element("span", "quiet", `${rest.length} more`)], sum, largest)] : rows;
}

function party(title, { prior_share: priorShare, counts, interval }, moves = []) {
  const embedding = element("small", "", `${number(100 * priorShare)}% of its embedding is prior`);
  const range = interval ? [element("small", "interval", `90% interval: ${interval.map((rate) => percent(rate)).join(" to ")}`)] : [];
  return element("div", "party",
    element("div", "", element("div", "big", ...title), ...range, embedding, ...moves),
    element("div", "counts", ...counts.map(count)));
}

function showAnswer({ model_version: version, base_score: base, user, ads, scores }) {
  const largest = Math.max(1e-9, ...ads.map((ad) => Math.abs(ad.factors[0]?.logit ?? 0)));
  const name = ({ id }) => id ? isolated(id) : "without an id";
  show($("why"),
    element("p", "quiet", `Answered by version ${version}. Knowing nothing, it scores ${percent(base)}, and each bar is ` +
      "what an input added to the logit. Each count's prior is dashed and its posterior is solid."),
    party(["User ", name(user)], user),
    ...ads.map((ad, at) => party(["Ad ", name(ad), ": ", element("span", "score", percent(scores[at]))], ad, factors(ad.factors, largest))));
}

function caveats({ ignored, unknown_ads: unknown, missing, degraded }) {
  const lists = Object.entries({ Ignored: ignored, "Not in the catalogue": unknown, "Not sent": missing }).filter(([, names]) => names);
  const lines = lists.map(([title, names]) => element("small", "", `${title}: `, ...names.flatMap((name) => [", ", isolated(name)]).slice(1)));
  return degraded ? [new Text("Some counts were missing: the store was late, emptied or behind."), ...lines] : lines;
}

export async function explain() {
  const own = ++newest;
  try {
    const answer = await call("explain", $("request").value);
    if (own !== newest) return;
    showAnswer(answer);
    show($("refusal"), ...caveats(answer));
  } catch (error) {
    if (own !== newest) return;
    show($("why"));
    say($("refusal"), error instanceof Down ? `The service is down: ${error.message}.` : error.message);
  }
}
