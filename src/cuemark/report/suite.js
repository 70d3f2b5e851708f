const { totals, tests, problems } = JSON.parse(document.getElementById("index").textContent);
const [list, filter, order] = ["tests", "filter", "order"].map((id) => document.getElementById(id));
const main = document.querySelector("main");
const ORDERS = {
  worst: () => 0, // as they are listed
  lost: (a, b) => b.lost_tokens - a.lost_tokens,
  rate: (a, b) => (hitRate(a) ?? 2) - (hitRate(b) ?? 2),
  cost: (a, b) => (b.cost ?? -1) - (a.cost ?? -1),
  name: (a, b) => (a.name > b.name) - (a.name < b.name),
};
const byLink = new Map();
let chosen;

tests.forEach((test, place) => {
  const cut = test.name.includes("::") ? test.name.indexOf("::") + 2 : test.name.lastIndexOf("/") + 1;
  const link = `#${encodeURIComponent(test.name)}`;
  Object.assign(test, { place, title: test.name.slice(cut).replace(/\.json$/, ""), home: test.name.slice(0, cut).replace(/(::|\/)$/, "") });
  test.link = byLink.has(link) ? `${link}/${place}` : link;
  byLink.set(test.link, test);
});

function tile(label, figure, note, isBad) {
  return html("div", html("dt", label), html("dd", html(isBad ? "b.bad" : "b", figure), html("span.soft.small", note)));
}

function drawTotals() {
  const rate = hitRate(totals);
  const unpriced = totals.unpriced_calls ? `${counted(totals.unpriced_calls, "call")} with no price` : "at list prices";
  const lost = `about ${counted(totals.lost_tokens, "token")}`;
  const waste = totals.waste === null ? [`${short(totals.lost_tokens)} tokens`, totals.faults ? "no price" : ""] : [dollars(totals.waste), lost];
  document.getElementById("size").textContent = listed(counted(totals.tests, "test"), counted(totals.calls, "call"));
  document.getElementById("totals").append(
    rate === null
      ? tile("Cache hit rate", "–", "no call gave cache counts")
      : tile("Cache hit rate", percent(rate), `${number(totals.read_tokens)} of ${number(totals.rated_tokens)} tokens`),
    tile("Cache faults", number(totals.faults), `in ${counted(totals.faulty_tests, "test")}`, totals.faults),
    tile("Wasted by faults", ...waste, totals.lost_tokens),
    tile("Recording cost", totals.cost === null ? "–" : dollars(totals.cost), totals.has_prices ? unpriced : "needs the prices extra"),
  );
  document.getElementById("problems").append(...problems.slice(0, 100).map((problem) => html("p", problem)));
}

function meter(share) {
  const filled = html("i");
  filled.style.width = percent(share);
  return html("span.meter", filled);
}

function testRow(test) {
  const rate = hitRate(test);
  const loss = test.waste ? dollars(test.waste) : test.lost_tokens && `${short(test.lost_tokens)} lost`;
  const trouble = listed(
    test.misses ? "miss" : test.outcome === "failed" && "failed",
    test.faults && (test.faults > 1 ? counted(test.faults, "fault") : test.kinds[0]),
    loss,
  );
  const row = html(
    trouble ? "a.test.faulty" : "a.test",
    html("div.name", test.title),
    html("div.soft.small", test.home),
    html(
      "div.figures",
      rate !== null && meter(rate),
      html("span.soft", listed(rate !== null && percent(rate), counted(test.calls, "call"))),
      trouble ? html("b.bad", trouble) : html("span.soft", test.cost !== null && dollars(test.cost)),
    ),
  );
  return fill(row, { href: test.link, title: test.name, ...(test === chosen && { "aria-current": true }) }, []);
}

function drawList() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const shown = tests.filter((test) => {
    test.words ??= [test.name, test.outcome, ...test.models, ...test.kinds].join(" ").toLowerCase();
    return words.every((word) => test.words.includes(word));
  });
  list.replaceChildren(shown.length ? "" : html("p.soft", tests.length ? "No test matches." : "No test made a call."));
  list.scrollTop = 0;
  paged(list, shown.sort(ORDERS[order.value]), testRow, 60);
}

async function drawChosen() {
  const test = (chosen = byLink.get(location.hash.replaceAll("%27", "'")) ?? tests[0]);
  if (!test) return;
  for (const row of list.querySelectorAll("a")) {
    if (row.getAttribute("href") === test.link) row.setAttribute("aria-current", true);
    else row.removeAttribute("aria-current");
  }
  const details = await detailsOf(test);
  if (test !== chosen) return;
  main.replaceChildren(...detailView(test, details));
  main.scrollTop = 0;
}

drawTotals();
drawList();
drawChosen();
filter.addEventListener("input", drawList);
order.addEventListener("change", drawList);
addEventListener("hashchange", drawChosen);
