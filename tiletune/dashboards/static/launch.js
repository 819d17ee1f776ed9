import { showPending, showPreview } from "./preview.js";
import { hasToken, onSubmit, post, showMistake, signIn } from "./session.js";

const PREVIEW_DELAY_MS = 300;
// The form's field for each of the API's that has another name.
const FIELDS = { workload: "shape", kernel: "tuned", family: "tuned" };

const split = (text, separator) => text.split(separator).map((each) => each.trim()).filter(Boolean);
// Typed sizes start with a digit. So does a table without a header, but that has commas or tabs.
const isWorkload = (text) => /^\s*([^\d\s]|\d[^\n]*[,\t])/.test(text);

function jobOf(form) {
  const { shape, tokens, tuned } = form.elements;
  const job = isWorkload(shape.value) ? { workload: shape.value } : { shape: split(shape.value, /[\n;]/) };
  for (const { name, type, value, checked } of form.querySelectorAll("[data-option]:enabled")) {
    if (type === "checkbox") job[name] = checked;
    else if (value) job[name] = type === "number" ? Number(value) : value;
  }
  if (job.workload && tokens.value.trim()) {
    job.tokens = /^[\s,]*([1-9]\d*([\s,]+|$))+$/.test(tokens.value) ? split(tokens.value, /[\s,]/).map(Number) : tokens.value;
  }
  const [, field, name] = tuned.value.match(/^(\w+):(.*)/) ?? [];
  if (field) job[field] = name;
  job.set = {};
  for (const input of form.querySelectorAll("[data-knob]:enabled")) {
    const values = input.multiple ? [...input.selectedOptions].map((each) => each.value) : split(input.value, ",");
    if (values.length) job.set[input.dataset.knob] = values;
  }
  return job;
}

async function send(form, path) {
  try {
    return await (await post(path, jobOf(form))).json();
  } catch (error) {
    throw Object.assign(error, { field: error.status === 413 ? "shape" : (FIELDS[error.field] ?? error.field) });
  }
}

function showWhatApplies(form) {
  const { tuned, kind, shape, token } = form.elements;
  const chosen = tuned.selectedOptions[0].dataset;
  const hasWorkload = isWorkload(shape.value);
  // A workload states the kind of each layer, and takes the first kind's options as defaults.
  if (hasWorkload) kind.selectedIndex = 0;
  else if (chosen.kind) kind.value = chosen.kind;
  kind.disabled = kind.closest("label").hidden = hasWorkload || "axes" in chosen;
  form.classList.toggle("has-workload", hasWorkload);
  for (const part of form.querySelectorAll("[data-for]")) {
    const isKinds = part.dataset.for === `kind:${kind.value}` && !chosen.axes;
    part.hidden = part.disabled = !isKinds && part.dataset.for !== tuned.value;
  }
  const axes = chosen.axes ?? kind.selectedOptions[0].dataset.axes;
  form.querySelector("#axes").textContent = axes;
  shape.placeholder = axes.replace(/[A-Z]+/g, "4096");
  const model = form.querySelector("#model");
  model.hidden = model.disabled = !hasWorkload;
  // Once shown it stays, so that the form does not move under the pointer.
  token.closest("label").hidden &&= hasToken();
  token.required = !hasToken();
}

// The form is kept in its entry of the history, because a browser's own Back loses disabled fields.
const keptFields = (form) => form.querySelectorAll("[name]:not([type=password], [type=file])");
// Several kinds may have an option of one name.
const keyOf = (input) => `${input.closest("[data-for]")?.dataset.for ?? ""} ${input.name}`;

function keep(form) {
  const valueOf = (input) => {
    if (input.multiple) return [...input.selectedOptions].map((each) => each.value);
    return input.type === "checkbox" ? input.checked : input.value;
  };
  history.replaceState(Object.fromEntries([...keptFields(form)].map((input) => [keyOf(input), valueOf(input)])), "");
}

function restore(form) {
  for (const input of keptFields(form)) {
    const value = history.state?.[keyOf(input)];
    if (value === undefined) continue;
    if (input.options) for (const option of input.options) option.selected = [value].flat().includes(option.value);
    else input[input.type === "checkbox" ? "checked" : "value"] = value;
  }
}

async function readFile(form) {
  const { file, shape } = form.elements;
  const most = Number(form.dataset.mostBytes);
  if (!file.files.length) return;
  if (file.files[0].size > most) {
    const message = `A workload may have at most ${most / 1024} KiB. Give what tiletune shapes --json makes of this file instead.`;
    showMistake(form, { field: "file", message });
    return;
  }
  shape.value = await file.files[0].text();
  shape.dispatchEvent(new Event("input"));
}

export function setUpLaunch() {
  const form = document.querySelector("#launch");
  if (!form) return;
  let timer;
  const previewSoon = () => {
    showWhatApplies(form);
    showPreview(null);
    clearTimeout(timer);
    if (!hasToken() || !form.elements.shape.value.trim()) return;
    const own = (timer = setTimeout(async () => {
      showPending();
      const [preview, error] = await send(form, "/api/jobs/preview").then((found) => [found], (refused) => [null, refused]);
      // The form may have changed while the server answered.
      if (own !== timer) return;
      showMistake(form, error);
      showPreview(preview);
    }, PREVIEW_DELAY_MS));
  };
  restore(form);
  previewSoon();
  document.addEventListener("session", previewSoon);
  const onEdit = ({ target }) => {
    const { kind, tuned } = form.elements;
    // A family serves one kind, so it gives way to the choice of another.
    if (target === kind && tuned.selectedOptions[0].dataset.kind !== kind.value) tuned.value = "";
    if (target.hasAttribute("aria-invalid")) showMistake(form, null);
    keep(form);
    previewSoon();
  };
  for (const field of keptFields(form)) field.addEventListener(field.options ? "change" : "input", onEdit);
  form.elements.file.addEventListener("change", () => readFile(form));
  form.elements.token.addEventListener("change", ({ target }) => signIn(target.value).catch((error) => showMistake(form, error)));
  onSubmit(form, async (fields) => {
    if (!hasToken()) await signIn(fields.get("token"));
    clearTimeout(timer);
    location.href = `/jobs/${(await send(form, "/api/jobs")).job}`;
  });
}
