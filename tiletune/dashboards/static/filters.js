const FOCUSED = "tiletune-focused";

// A menu loads the page again, and then has the keyboard's focus as before.
export function setUpFilters() {
  const focused = sessionStorage.getItem(FOCUSED);
  sessionStorage.removeItem(FOCUSED);
  for (const select of document.querySelectorAll("form[data-instant] select")) {
    if (select.name === focused && !document.querySelector("[autofocus]")) select.focus();
    select.addEventListener("change", () => {
      sessionStorage.setItem(FOCUSED, select.name);
      // Another family has other knobs.
      if ("resets" in select.dataset) location.search = new URLSearchParams({ [select.name]: select.value });
      else select.form.submit();
    });
  }
  // After Back, a browser may show the choice that led away from this page.
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) for (const form of document.querySelectorAll("form.filters")) form.reset();
  });
}

export function setUpPicks() {
  let first;
  for (const box of document.querySelectorAll("[data-pick]")) {
    box.addEventListener("change", () => {
      if (box.checked && first?.checked && first !== box) {
        const [a, b] = [first.dataset, box.dataset];
        box.checked = false;
        location.href = `/compare?${new URLSearchParams({ first: a.pick, first_at: a.at, second: b.pick, second_at: b.at })}`;
      } else if (box.checked) first = box;
    });
  }
}
