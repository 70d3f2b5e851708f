// A run with record="compare", beside its recordings.

const TESTS_OPEN = 3;

function linkTo(name) {
  const test = tests.find((one) => one.name === name);
  return test ? fill(html("a", name), { href: addressWith({ test: test.link, call: "" }) }, []) : name;
}

const tableOf = (rows) =>
  html("table.sides", html("thead", html("tr", html("td"), html("th", "Recorded"), html("th", "This run"))), html("tbody", rows));

function changeRow({ heading, title, path, before, after }) {
  if (!path) return html("tr", fill(html("td.soft", title), { colspan: 3 }, []));
  return html("tr", html("th", heading, html("code.soft", path)), html("td.was", html("pre", before)), html("td.is", html("pre", after)));
}

function changedTest({ name, changes }, isOpen, hasFailed) {
  const label = html("summary", html("b", name), html(hasFailed ? "span.bad" : "span.soft", ` ${listed(hasFailed && "failed", counted(changes.length, "change"))}`));
  const card = html("details.card", label);
  const draw = () => card.children.length > 1 || card.append(tableOf(changes.map(changeRow)));
  card.addEventListener("toggle", draw);
  if (isOpen) draw();
  card.open = isOpen;
  return card;
}

function trialView({ headline, failed, tests: changed, caption, figures, notes }) {
  const failing = new Set(failed.map(({ name }) => name));
  const cards = changed.map((test, place) => changedTest(test, place < TESTS_OPEN, failing.has(test.name)));
  const rows = figures.map(([label, before, after]) => html("tr", html("th", label), html("td", before), html("td", after)));
  return html(
    "section.trial",
    html(failed.length ? "p.headline.bad" : "p.headline", headline),
    failed.length && html("ul", failed.map(({ name, note }) => html("li", linkTo(name), note && html("span.soft", ` (${note})`)))),
    cards.length && html("div.changed", cards),
    (rows.length || notes.length) &&
      html("section.card", caption && html("h3", caption), rows.length && tableOf(rows), notes.map((note) => html("p.soft", note))),
  );
}
