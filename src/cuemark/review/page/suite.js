const index = JSON.parse(document.getElementById("index").textContent);
const { totals, tests, problems, skipped } = index;
const [list, count, main] = ["#tests", "#count", "main"].map((selector) => document.querySelector(selector));
const controls = [...document.querySelectorAll("#controls [id]:is(input, select)")];
const [filter, provider, only, order] = controls;
const BY_NAME = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  wasted: (a, b) => b.wasted_tokens - a.wasted_tokens,
  rate: (a, b) => (a.hit_rate ?? 2) - (b.hit_rate ?? 2),
  cost: (a, b) => (b.cost ?? -1) - (a.cost ?? -1),
  name: (a, b) => BY_NAME.compare(a.name, b.name),
};
const CASE_CONTEXT = 12; // characters
const byLink = new Map();
let shown, rowAt; // the tests in the list, and a function that gives the row at a place
let followed; // the link of the cause by which the reader left the overview
let chosen; // the test that is drawn: the one that the address names
let hasListBehind = !readAddress().test; // in the browser's history

tests.forEach((test, place) => {
  const cut = test.name.includes("::") ? test.name.indexOf("::") + 2 : test.name.lastIndexOf("/") + 1;
  Object.assign(test, { place, title: test.name.slice(cut).replace(/\.json$/, ""), home: test.name.slice(0, cut).replace(/(::|\/)$/, "") });
  if (test.is_logged) Object.assign(test, { title: test.name, home: test.file });
  test.failed = test.outcome === "failed";
  test.link = encodeURIComponent(test.name);
  const namesake = byLink.get(test.link); // a test has a row for each of its cassettes
  if (namesake) for (const one of [namesake, test]) one.home = one.file;
  while (byLink.has(test.link)) test.link += `/${encodeURIComponent(test.file)}`;
  byLink.set(test.link, test);
});

// The cases of one test often begin alike, so each row begins near where they differ.
function nameCases() {
  const families = new Map();
  for (const test of tests.filter((one) => !one.is_logged && /\[.*\]$/s.test(one.title))) {
    test.stem = test.title.split("[")[0];
    const family = `${test.home} ${test.stem}`;
    if (!families.has(family)) families.set(family, []);
    families.get(family).push(test);
  }
  for (const cases of families.values()) {
    const [first, start] = [cases[0].title, cases[0].stem.length];
    let same = start;
    while (same < first.length && cases.every((one) => one.title[same] === first[same])) same++;
    const isLong = same < first.length && same - start > 2 * CASE_CONTEXT;
    for (const one of cases) one.case = isLong ? `[…${one.title.slice(same - CASE_CONTEXT)}` : one.title.slice(start);
  }
}

function meter(percent) {
  const filled = html("i");
  filled.style.width = percent;
  return html("span.meter", filled);
}

function testRow(test) {
  const rate = hitRate(test);
  const wasted = test.wasted_tokens && `${short(test.wasted_tokens)} wasted`;
  const isByCost = order.value === "cost"; // the list has one kind of dollars at a time
  const loss = test.waste && !isByCost ? `${dollars(test.waste)} wasted` : test.faults && wasted;
  const hasMissed = test.misses && test.outcome !== "passed"; // a test may expect a miss
  const trouble = listed(hasMissed ? "miss" : test.failed && "failed", [...test.kinds, ...test.other_kinds].join(", "), loss);
  const isBad = hasMissed || test.failed || test.faults;
  const counts = callCounts({ ...test, misses: hasMissed ? 0 : test.misses });
  const calls = listed(rate, counted(test.calls, "call"), ...counts, order.value === "wasted" && loss !== wasted && wasted);
  const row = html(
    isBad ? "a.test.faulty" : "a.test",
    html("div.name", test.case ? [test.stem, html("div.case", test.case)] : test.title),
    html("div.home.soft.small", html("bdi", test.home)),
    html(
      "div.figures",
      rate !== null && meter(rate),
      html("span.soft.counts", calls),
      trouble && html(isBad ? "b.bad" : "b.soft", trouble),
      isByCost && test.cost !== null && html("span", dollars(test.cost)),
    ),
  );
  const href = addressWith({ test: test.link, call: "" });
  return fill(row, { href, title: test.name, ...(test === chosen && { "aria-current": true }) }, []);
}

function drawList() {
  const words = filter.value.toLowerCase().split(/\s+/);
  shown = tests.filter((test) => {
    test.words ??= [test.name, test.outcome, ...test.providers, ...test.models, ...test.kinds, ...test.other_kinds].join(" ").toLowerCase();
    const isOfProvider = !provider.value || test.providers.includes(provider.value);
    return isOfProvider && (!only.value || test[only.value]) && words.every((word) => test.words.includes(word));
  });
  if (order.value) shown.sort(ORDERS[order.value]);
  count.textContent = shown.length < tests.length ? `${number(shown.length)} of ${number(tests.length)}` : "";
  list.replaceChildren(shown.length ? "" : html("p.soft", tests.length ? "Nothing matches." : "No test made a call."));
  if (index.left_out) list.prepend(html("p.left-out.soft.small", index.left_out));
  list.scrollTop = 0;
  rowAt = paged(list, shown, testRow, 60);
  drawOverview(index); // whose links keep the filters
}

const rowOf = (test) => (shown.includes(test) ? rowAt(shown.indexOf(test)) : undefined);

function close() {
  location.hash = addressWith({ test: "", call: "" });
}

function topBar(test) {
  const button = html("button.close", "← Back to the causes and the list");
  button.addEventListener("click", close);
  return html("div.top", button, test && html("b", test.title));
}

// A link may open the page on a test. Once the reader uses it, Back leads to the list.
function putListBehind() {
  if (hasListBehind) return;
  hasListBehind = true;
  const here = location.hash;
  amendAddress({ test: "", call: "" });
  history.pushState(null, "", here);
}

function goneView(link) {
  const name = new URLSearchParams(`name=${link.split("/")[0]}`).get("name"); // which never throws on a bad escape
  return [html("h2", "This report has no such test"), html("p", `${name} may have been renamed or removed, or not have run.`)];
}

async function drawTest(address) {
  const test = byLink.get(address.test);
  const [left, wasOpen] = [chosen, document.body.classList.contains("open")];
  chosen = test;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  rowOf(test)?.setAttribute("aria-current", true);
  if (address.test) rowOf(test)?.scrollIntoView({ block: "nearest" });
  const details = test && (await detailsOf(test));
  if (test !== chosen) return;
  const view = test ? detailView(test, details) : { parts: address.test ? goneView(address.test) : [] };
  main.replaceChildren(address.test && topBar(test), ...view.parts);
  document.body.classList.toggle("open", Boolean(address.test));
  main.scrollTop = 0;
  if (address.test) {
    scrollTo(0, 0);
    focusOn(main.querySelector("h2"));
    if (test && address.call) view.openCall(address.call);
  } else if (wasOpen) {
    (followed?.isConnected ? followed : (rowOf(left) ?? filter)).focus();
  }
}

function followAddress() {
  const address = readAddress();
  const isSameList = shown && controls.every((control) => control.value === (address[control.id] ?? ""));
  for (const control of controls) {
    control.value = address[control.id] ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  if (!isSameList) drawList();
  drawTest(address);
}

async function followControls({ target }) {
  amendAddress(Object.fromEntries(controls.map((control) => [control.id, control.value])));
  drawList();
  if (!chosen || shown.includes(chosen)) return;
  amendAddress({ test: "", call: "" });
  await drawTest(readAddress());
  target.focus();
}

drawTotals(totals, index.waste);
drawProblems(problems, problems.length > 1 && `${counted(problems.length, "problem")}: some files, rows or tests are left out`);
drawProblems(skipped, `Skipped ${counted(skipped.length, "file")} with no cassette in ${skipped.length > 1 ? "them" : "it"}`);
provider.append(...[...new Set(tests.flatMap((test) => test.providers))].sort().map((name) => new Option(name, name)));
nameCases();
followAddress();
main.addEventListener("click", (event) => event.target.closest(".call, a, .bar") && putListBehind(), true);
for (const control of controls) control.addEventListener("input", followControls);
addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => event.key === "Escape" && event.target !== filter && readAddress().test && close());
addEventListener("click", (event) => {
  if (!event.target.closest("main")) followed = event.target.closest("#overview a");
});
// The address does not change for the test that is already open.
list.addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && followAddress());
