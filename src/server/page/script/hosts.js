// The lists of Hosts: the table, the recent boots, and the view by rack.

const STAGES_BY_COLOUR = {
  failed: ["broken", "parked", "stuck", "refused", "failed", "failing"],
  fine: ["ready", "running", "configured"],
  warning: ["maintenance", "drained", "disarmed", "expired", "joined", "awaits-reboot"],
  idle: ["retired", "spare", "seen", "unseen"],
};

function stageBadge(stage) {
  const colour = Object.keys(STAGES_BY_COLOUR).find((name) => STAGES_BY_COLOUR[name].includes(stage));
  return badge(stage, colour ?? "busy");
}

// An identifier is an object with one key, such as {"mac": "52:54:00:aa:bb:07"}.
function identifierTexts(host) {
  return host.identifiers.flatMap(Object.entries).map(([kind, value]) => `${kind}=${value}`);
}

function hostMatches(host) {
  const { name, hostname, pool, rack, stage, detail, address, machine } = host;
  return matchesFilter(name ?? "(unknown)", hostname, pool, rack, stage, detail, address, machine, ...identifierTexts(host));
}

// The name under which the view of one machine finds it.
function machineKey(host) {
  return host.name ?? host.hostname ?? identifierTexts(host)[0] ?? host.address;
}

function hostLink(host) {
  return machineLink(machineKey(host), host.name ?? "(unknown)");
}

function showHosts(hosts) {
  const details = (host) => host.detail ?? host.machine ?? identifierTexts(host).join(" ");
  fillTable(byId("hosts"), {
    headings: ["Name", "Pool", "Stage", "Address", "Seen", "Details"],
    items: hosts.filter(hostMatches),
    cells: (host) => [hostLink(host), host.pool, stageBadge(host.stage), host.address, time(host.seen), details(host)],
    textIfEmpty: hosts.length ? "None matches." : "None.",
  });
}

function showBoots(boots) {
  const bootMatches = (boot) => {
    const host = hostsByName.get(boot.name);
    return matchesFilter(boot.name, boot.step, boot.address) || (host !== undefined && hostMatches(host));
  };
  fillTable(byId("boots"), {
    headings: ["When", "Fetched", "Machine"],
    items: boots.filter(bootMatches),
    cells: (boot) => [time(boot.at), boot.step, boot.name ?? boot.address],
    textIfEmpty: boots.length ? "None matches." : "None yet.",
  });
}

const rackSections = new Map();

function showRacks(hosts) {
  const hostsByRack = new Map();
  for (const host of hosts.filter((host) => host.name && hostMatches(host))) {
    const rack = host.rack ?? "";
    if (!hostsByRack.has(rack)) hostsByRack.set(rack, []);
    hostsByRack.get(rack).push(host);
  }
  const racks = [...hostsByRack.keys()].sort(compareNames);
  for (const rack of racks) {
    if (!rackSections.has(rack)) rackSections.set(rack, makeRackSection(rack));
    fillTable(rackSections.get(rack).lastChild, {
      headings: ["Host", "Pool", "Stage"],
      items: hostsByRack.get(rack).map(({ name, pool, stage }) => ({ name, pool, stage })),
      cells: (host) => [machineLink(host.name), host.pool, stageBadge(host.stage)],
    });
  }
  fill(byId("racks-view"), racks, () => {
    if (racks.length === 0) return [make("p", "none", "There is no Host to show.")];
    return racks.map((rack) => rackSections.get(rack));
  });
}

function makeRackSection(rack) {
  const title = rack ? `Rack ${rack}` : "With no label “rack”";
  return make("section", "", make("h2", "", title), make("div"));
}
