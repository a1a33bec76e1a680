// The versions in use, how they compare, and their reports.
import { callForText } from "./api.js";
import { $, element, say, show, table } from "./dom.js";
import { fixed, moment, number, percent, share, signed } from "./format.js";

function reportLink(version) {
  const href = `models/${encodeURIComponent(version)}/report`;
  return Object.assign(element("a", "report", version), { href, target: "_blank", title: "Its training report" });
}

// A link cannot carry the key, so the report is fetched. The copy keeps this page's policy, which runs no inline script.
export async function openReport(event) {
  const link = event.target.closest("a.report");
  if (!link) return;
  event.preventDefault();
  const tab = window.open(); // before any wait, or it is blocked as a pop-up
  try {
    const report = new Blob([await callForText(link.href)], { type: "text/html;charset=utf-8" });
    Object.assign(tab ?? window, { opener: null, location: URL.createObjectURL(report) });
    say($("report-problem"), "");
  } catch (error) {
    tab?.close();
    say($("report-problem"), `The report of ${link.textContent} cannot be shown: ${error.message}`);
  }
}

function comparison({ role, since, live, tried, differences, verdict }) {
  const row = (name, each) => [name, each.version, number(each.impressions), number(each.clicks),
    percent(each.click_rate), fixed(each.log_loss, 4), fixed(each.calibration, 2)];
  const difference = (found, scale, digits, unit = "") => {
    if (!found) return "–";
    const [estimate, low, high] = [found.estimate, found.low, found.high].map((value) => signed(scale * value, digits));
    return element("div", "", estimate + unit, element("small", "", `${low} to ${high}`));
  };
  const basis = role === "shadow" ? "on the same impressions" : "over the same period";
  return element("section", "",
    element("h2", "", `The ${role} against the live version, ${basis}${since == null ? "" : `, since ${moment(since)}`}`),
    element("p", "", element("strong", "", verdict)),
    table(["Role", "Version", "Impressions", "Clicks", "Click rate", "Log loss", "Predicted / observed"], [
      row("live", live),
      row(role, tried),
      [element("div", "", "difference", element("small", "", "95% interval over users")), "", "", "",
        difference(differences.click_rate, 100, 2, " points"), difference(differences.log_loss, 1, 4), difference(differences.calibration, 1, 2)],
    ]));
}

// Only the live version's lifetime is shown: beside it, a trial's few hours would invite a false comparison.
export function showVersions(model) {
  const rows = ["live", "canary", "shadow"].filter((role) => model[role]).map((role) => {
    const { version, backbone } = model[role];
    return [role, reportLink(version), backbone, `${share(model[role].share)} of ${role === "shadow" ? "requests" : "users"}`];
  });
  if (model.rollback_target) rows.push(["rollback target", reportLink(model.rollback_target), "", ""]);
  const outcomes = model.live?.outcomes;
  const lifetime = outcomes && `In its life, the live version has had ${number(outcomes.impressions)} impressions, ` +
    `a log loss of ${fixed(outcomes.log_loss, 4)}, and predicted / observed of ${fixed(outcomes.calibration, 2)}.`;
  show($("versions"), table(["Role", "Version and report", "Backbone", "Share"], rows), element("p", "quiet", lifetime ?? ""));
  show($("comparisons"), ...model.comparisons.map(comparison));
}
