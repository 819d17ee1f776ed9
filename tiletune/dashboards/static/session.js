// The token stays in this origin's storage and travels only in a header. The cookie allows only reading.
const TOKEN = "tiletune-token";
const RETURN_TO = "tiletune-return-to";

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

// A name such as top_k keeps its case.
const sentence = (text) => text.replace(/^[a-z](?!\S*_)/, (first) => first.toUpperCase()) + (text.endsWith(".") ? "" : ".");

export async function reach(path, options) {
  try {
    return await fetch(path, options);
  } catch {
    throw new Error("The server does not answer. Check that tiletune serve is running, and try again.");
  }
}

export async function post(path, body, token = localStorage.getItem(TOKEN)) {
  const response = await reach(path, {
    method: "POST",
    headers: { Authorization: `Bearer ${token ?? ""}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
  if (response.ok) return response;
  const { status } = response;
  if (status === 401) {
    if (token === localStorage.getItem(TOKEN)) setToken(null);
    throw Object.assign(new Error("That is not this server's token."), { status, field: "token" });
  }
  // A proxy's error is not JSON.
  const { detail, field } = await response.json().catch(() => ({ detail: `the server answers ${status}` }));
  throw Object.assign(new Error(sentence(detail)), { status, field });
}

function setToken(token) {
  if (token === null) localStorage.removeItem(TOKEN);
  else localStorage.setItem(TOKEN, token);
  document.dispatchEvent(new Event("session"));
}

// A server that was restarted may have another token. Being refused drops this one.
export function checkToken() {
  if (hasToken()) post("/sign-in").catch(() => {});
}

export function showRefusal(message) {
  Object.assign(document.querySelector("#refused"), { textContent: message, hidden: !message });
}

export async function signIn(typed) {
  // A header cannot carry other characters, and no token has them.
  const token = /^[!-~]+$/.test(typed.trim()) ? typed.trim() : "";
  await post("/sign-in", undefined, token);
  setToken(token);
}

export function signInFirst() {
  sessionStorage.setItem(RETURN_TO, location.href);
  location.href = "/sign-in";
}

// Shows an error beside the field that it names, or else below the form. With none, clears the last.
export function showMistake(form, error) {
  form.querySelector(".mistake")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  const input = [...form.elements].find((each) => each.name === error?.field && !each.closest("[hidden]"));
  form.querySelector(":scope > [role=alert]").textContent = input ? "" : (error?.message ?? "");
  if (!input) return;
  input.setAttribute("aria-invalid", "true");
  input.after(Object.assign(document.createElement("small"), { className: "mistake problem", role: "alert", textContent: error.message }));
}

// The action must end by leaving the page. The button stays off until then, so a double click acts once.
export function onSubmit(form, action) {
  const button = form.querySelector("button");
  addEventListener("pageshow", () => (button.disabled = false));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (button.disabled) return;
    button.disabled = true;
    try {
      await action(new FormData(form));
    } catch (error) {
      showMistake(form, error);
      form.querySelector("[aria-invalid]")?.focus();
      button.disabled = false;
    }
  });
}

export function setUpSession() {
  const form = document.querySelector("#sign-in");
  const [link, signOut] = document.querySelectorAll("#sign-in-link, #sign-out");
  const showSession = () => {
    link.hidden = hasToken() || form !== null;
    signOut.hidden = !hasToken() || form !== null;
  };
  document.addEventListener("session", showSession);
  showSession();
  checkToken();
  link.addEventListener("click", () => sessionStorage.setItem(RETURN_TO, location.href));
  signOut.addEventListener("click", async () => {
    setToken(null);
    try {
      await reach("/sign-in", { method: "DELETE" });
      location.reload();
    } catch (error) {
      showRefusal(error.message);
    }
  });
  if (!form) return;
  onSubmit(form, async (fields) => {
    await signIn(fields.get("token"));
    // The form also stands in for any page that needs the token.
    if (location.pathname === "/sign-in") location.href = sessionStorage.getItem(RETURN_TO) ?? "/";
    else location.reload();
  });
}
