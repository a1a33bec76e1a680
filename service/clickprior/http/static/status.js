// The status page: asks the service every second, and says so when it gets no answer.
import { call, callForText, Down, Locked, useKey } from "./api.js";
import { $, element, say, show } from "./dom.js";
import { moment } from "./format.js";
import { readMetrics } from "./metrics.js";
import { showTraffic } from "./traffic.js";
import { openReport, showVersions } from "./versions.js";
import { explain } from "./why.js";

let answeredAt = null;
let downSince = null;

function showWarnings({ live, refused, hold }, { storeUp, storeBehind }) {
  const warnings = [
    !live && "No model is live yet.",
    ...Object.values(refused),
    !storeUp && "The store does not answer. Scores are degraded, events are refused, and outcomes are unknown.",
    storeUp && storeBehind && "The store is emptied or behind the history, so scores are degraded. Run `clickprior backfill`.",
    hold && `Automatic promotion is on hold: ${hold.version} was rolled back at ${moment(hold.since)}. ` +
      "Run `clickprior models resume`, or promote a version by hand.",
  ];
  show($("warnings"), ...warnings.filter(Boolean).map((text) => element("p", "notice", text)));
}

function askForKey(prompt) {
  const wasHidden = $("unlock").hidden;
  $("unlock").hidden = !prompt;
  say($("key-prompt"), prompt);
  if (prompt && wasHidden) $("key").focus();
}

function problemOf(error) {
  if (!error || error instanceof Locked) return "";
  const what = error instanceof Down ? `The service has been down since ${moment(downSince)}: ${error.message}.` : error.message;
  return answeredAt ? `${what} What is greyed below is from ${moment(answeredAt)}.` : what;
}

function showState(error, askedAt) {
  downSince = error instanceof Down ? downSince ?? askedAt : null;
  document.title = downSince ? "Down: clickprior" : "clickprior";
  $("figures").classList.toggle("stale", Boolean(error));
  say($("problem"), problemOf(error));
  askForKey(error instanceof Locked ? error.message : "");
}

async function refresh() {
  const askedAt = Date.now() / 1000;
  try {
    const model = await call("model");
    const metrics = readMetrics(await callForText("metrics"));
    showWarnings(model, metrics);
    showVersions(model);
    showTraffic(metrics, model.live);
    answeredAt = askedAt;
    showState(null, askedAt);
    if ($("repeat").checked) await explain();
  } catch (error) {
    showTraffic();
    showState(error, askedAt);
  }
  setTimeout(refresh, 1000);
}

$("versions").onclick = openReport;
$("explain").onsubmit = (event) => { event.preventDefault(); explain(); };
$("all-inputs").onchange = explain;
$("unlock").onsubmit = (event) => { event.preventDefault(); useKey($("key").value); };
refresh();
