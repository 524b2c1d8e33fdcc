// The view, the machine and the filter are kept in the page's address, so that a reload or a link shows the same.

const place = { view: "", machine: "", filter: "" };

function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const key of Object.keys(place)) place[key] = parameters.get(key) ?? "";
  byId("filter").value = place.filter;
}

// Returns the address of another view, with the same filter.
function addressOf({ view = "", machine = "" }) {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries({ view, machine, filter: place.filter })) {
    if (value) parameters.set(key, value);
  }
  return `#${parameters}`;
}

function setFilter(text) {
  place.filter = text;
  history.replaceState(null, "", addressOf(place));
}

function machineLink(name, text = name) {
  const link = make("a", "", text);
  link.href = addressOf({ machine: name });
  return link;
}

function wantedText() {
  return place.filter.trim().toLowerCase();
}

function matchesFilter(...texts) {
  const wanted = wantedText();
  return !wanted || texts.join(" ").toLowerCase().includes(wanted);
}
