// The address holds all that the reader has chosen: #NAME?call=2&provider=openai&order=name

function readAddress() {
  const [test, query] = location.hash.slice(1).replaceAll("%27", "'").split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), test };
}

// The present address with `changes`. `test` is already encoded.
function addressWith(changes) {
  const { test, ...rest } = { ...readAddress(), ...changes };
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value !== "")));
  return `#${test}${query && `?${query}`}`;
}

// Only opening and closing a test are steps for the Back button.
function amendAddress(changes) {
  history.replaceState(null, "", addressWith(changes));
}
