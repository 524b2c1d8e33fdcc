// Builds the page's elements. Every name and message goes in as text, never as markup.
"use strict";

const MAX_ROWS = 50;
const AGE_UNITS = [["d", 86400], ["h", 3600], ["m", 60]];
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

function byId(id) {
  return document.getElementById(id);
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child != null));
  return element;
}

// Returns the word for a node's state. For a blocked node, the data has another.
function stateName(state) {
  return state === "held" ? "blocked" : state;
}

function badge(word, className = word) {
  return make("span", `badge ${className}`, word);
}

function age(since) {
  const seconds = Math.max(0, (Date.now() - Date.parse(since)) / 1000);
  for (const [unit, size] of AGE_UNITS) {
    if (seconds >= 2 * size) return Math.floor(seconds / size) + unit;
  }
  return Math.floor(seconds) + "s";
}

function time(since) {
  if (!since) return null;
  const element = make("time", "", age(since));
  element.dateTime = since;
  element.title = since;
  return element;
}

// An element is rebuilt only when its data has changed, so that a selection or a screen reader's place survives.
function fill(element, data, makeChildren) {
  const text = JSON.stringify(data);
  if (element.shownData !== text) element.replaceChildren(...makeChildren());
  element.shownData = text;
}

function fillText(element, text) {
  fill(element, text, () => [text]);
}

// Shows the first rows of a table, and a button for the rest.
function fillTable(element, { headings, items, cells, textIfEmpty = "", limit = MAX_ROWS }) {
  const shown = element.showsAllRows ? items : items.slice(0, limit);
  fill(element, [shown, items.length, textIfEmpty, place.filter], () => {
    if (items.length === 0) return textIfEmpty ? [make("p", "none", textIfEmpty)] : [];
    const head = make("thead", "", make("tr", "", ...headings.map((heading) => make("th", "", heading))));
    const body = make("tbody");
    for (const item of shown) body.append(tableRow(cells(item)));
    const table = make("table", "", head, body);
    if (shown.length === items.length) return [table];
    const button = make("button", "", `Show all ${items.length}`);
    button.onclick = () => {
      element.showsAllRows = true;
      show();
    };
    return [table, button];
  });
}

// The last cell is the one that may hold a long text.
function tableRow(contents) {
  const row = make("tr", "", ...contents.map((content) => make("td", "", content)));
  if (row.lastChild.textContent.length > 20) row.lastChild.className = "long";
  return row;
}

// Returns a list of labels and values, without the values that are missing.
function definitionList(entries) {
  const list = make("dl");
  for (const [label, value] of entries) {
    if (value) list.append(make("dt", "", label), make("dd", "", value));
  }
  return list;
}
