// Shows what the launch form would tune, and for how long.

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function forecast({ predicted_trials: trials, predicted_seconds: seconds }) {
  if (seconds === null) return "The time depends on the cluster.";
  if (trials === null) return `It searches for up to ${duration(seconds)}, and each size then has its final.`;
  if (trials === 0) return "The rules reject every config with these values, at the sizes that were checked.";
  return `Predicted: about ${count(trials, "trial")}, which take ${duration(seconds)} to compile unless their binaries are cached. Start-up and the finals add to that.`;
}

// A server's first model takes some seconds to read.
export function showPending() {
  document.querySelector("#pending").hidden = false;
}

export function showPreview(preview) {
  document.querySelector("#pending").hidden = true;
  const section = document.querySelector("#preview");
  section.hidden = !preview;
  if (!preview) return;
  const [summary, notes] = section.querySelectorAll("p");
  summary.textContent = `${count(preview.sizes.length, "size")}. ${forecast(preview)}`;
  notes.textContent = preview.notes.join(" ");
  const body = section.querySelector("tbody");
  body.replaceChildren();
  for (const size of preview.sizes) {
    const row = body.insertRow();
    Object.assign(row.insertCell(), { className: "wraps", textContent: size.problem });
    Object.assign(row.insertCell(), { className: "n", textContent: size.count?.toLocaleString("en") ?? "" });
    Object.assign(row.insertCell(), { className: "wraps", textContent: size.names.join(", ") });
  }
}
