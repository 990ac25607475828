// What a served page adds to its links and forms. All of them work without it.
(() => {
  const all = (selector) => document.querySelectorAll(selector);

  // A drag across a chart.
  addEventListener("window", ({ detail }) => {
    const address = new URL(location);
    const [since, until] = detail.map((seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 19)}Z`);
    address.searchParams.set("since", since);
    address.searchParams.set("until", until);
    location = address;
  });

  const close = (menu) => (menu.open = false);
  addEventListener("click", ({ target }) => all(".menu[open]").forEach((menu) => menu.contains(target) || close(menu)));
  addEventListener("keydown", ({ key }) => {
    for (const menu of key === "Escape" ? all(".menu[open]") : []) {
      close(menu);
      menu.firstElementChild.focus();
    }
  });

  // Only the browser knows the address by which it came.
  all("[data-address]").forEach((text) => (text.textContent = new URL(text.dataset.address, location)));

  all("[data-remember]").forEach((field) => {
    const key = `robust-agent ${field.name}`;
    try {
      field.value ||= localStorage.getItem(key) ?? "";
      field.addEventListener("change", () => localStorage.setItem(key, field.value));
    } catch {
      // The browser keeps no site data.
    }
  });

  // A slow part comes after its page. Its link leads to a page that has it.
  all("a[data-part]").forEach(async (link) => {
    const words = link.textContent;
    link.textContent = link.dataset.waiting;
    link.ariaBusy = "true";
    const answer = await fetch(link.href).then((response) => response.text(), () => "");
    const part = new DOMParser().parseFromString(answer.replace(/<style>.*?<\/style>/s, ""), "text/html").getElementById(link.dataset.part);
    if (part) document.getElementById(link.dataset.part).replaceWith(part);
    link.textContent = words;
    link.ariaBusy = "false";
  });

  // A key presses the control that names it. In a field, only a few do, and only if it is empty or all selected.
  const blank = (field) => field.selectionEnd - field.selectionStart === field.value.length;
  all("[data-replace][autofocus]").forEach((field) => field.setSelectionRange(0, field.value.length));
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const typing = target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
    if (typing && key === "Escape") target.blur();
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (typing && (!blank(target) || !["?", "ArrowLeft", "ArrowRight"].includes(key))) return;
    if (key === "Enter" && target.matches("a, button, summary")) return;
    const control = [...all("[data-key]")].find((one) => one.dataset.key.toLowerCase() === key.toLowerCase());
    if (!control) return;
    event.preventDefault();
    if (event.repeat) return; // A key that is held down must not answer rows unseen.
    control.matches("[type=text]") ? control.focus() : control.click();
  });

  // A second press, meant for the next row, would overwrite the answer that is on its way.
  all("form[data-once]").forEach((form) => {
    form.addEventListener("submit", (event) => {
      if (form.ariaBusy === "true") event.preventDefault();
      form.ariaBusy = "true";
    });
    addEventListener("pageshow", () => (form.ariaBusy = "false"));
  });

  // It waits while someone is at work on the page, and while the sidecar is away.
  const seconds = document.querySelector("meta[name=reload]")?.content;
  const idle = () => !document.hidden && document.activeElement === document.body && getSelection().isCollapsed;
  const answers = () => fetch(location, { method: "HEAD" }).then((response) => response.ok, () => false);
  if (seconds) setInterval(async () => idle() && (await answers()) && location.reload(), seconds * 1000);
})();
