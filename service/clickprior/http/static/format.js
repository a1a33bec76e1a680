// Figures as text. One that is not known is a dash, never a zero.
const written = (value, options) => value == null ? "–" : value.toLocaleString("en", options);

export const number = (value, digits = 0) => written(value, { maximumFractionDigits: digits });
export const fixed = (value, digits) => written(value, { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const percent = (value) => written(value, { style: "percent", maximumSignificantDigits: 3 });
export const share = (value) => written(value, { style: "percent", maximumSignificantDigits: 10 });
export const signed = (value, digits) => `${value.toFixed(digits) < 0 ? "−" : "+"}${fixed(Math.abs(value), digits)}`;

// From Unix seconds, in UTC as the logs and the commands have it.
export const moment = (seconds) => `${new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const duration = (seconds) => seconds < 100 ? `${number(seconds)} s` : `${number(seconds / 60)} min`;
