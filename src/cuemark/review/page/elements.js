// Every string reaches the page as a text node, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

// `tag` may carry classes, as in "p.soft.small". Children that are false or empty are left out.
function html(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), classes.length ? { class: classes.join(" ") } : {}, children);
}

function svg(name, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

// Draws a long list as it is scrolled to. Returns a function that gives one item's element.
function paged(parent, items, draw, size) {
  const drawn = [];
  const end = parent.appendChild(html("div.more"));
  const watcher = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawTo(drawn.length + size));
  function drawTo(wanted) {
    while (drawn.length < Math.min(wanted, items.length)) {
      drawn.push(parent.insertBefore(draw(items[drawn.length], drawn.length), end));
    }
    watcher.disconnect();
    if (drawn.length < items.length) watcher.observe(end);
  }
  drawTo(size);
  return (index) => (drawTo(index + size), drawn[index]);
}

const number = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const duration = (ms) => (ms < 1000 ? `${number(ms)} ms` : `${(ms / 1000).toFixed(2)} s`);
const listed = (...parts) => parts.filter(Boolean).join(" · ");
const hitRate = (figures) => (figures.hit_percent === null ? null : `${figures.hit_percent}%`);

// As the terminal writes them.
function dollars(amount) {
  if (amount && amount < 0.0001) return "under $0.0001";
  return amount.toLocaleString("en", { style: "currency", currency: "USD", minimumFractionDigits: amount && amount < 1 ? 4 : 2 });
}

function callCounts(counts) {
  const { misses, failed_calls: failed, accepted_calls: accepted, similar_calls: similar, scripted_calls: scripted } = counts;
  const given = Object.entries({ failed, accepted, similar, scripted }).filter(([, count]) => count);
  return [...given.map(([how, count]) => counted(count, `${how} call`)), misses && `${number(misses)} ${misses > 1 ? "misses" : "miss"}`];
}

function focusOn(node) {
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
