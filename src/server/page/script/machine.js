// The view of one machine. The page changes nothing, so it shows the command for each action.

const GIBIBYTE = 2 ** 30;

// The hardware, power and timeline of the Host that is shown, which are fetched for it alone.
let hostDetails = { name: null };

async function fetchHostDetails() {
  const name = place.machine;
  if (!hostsByName.has(name)) return;
  try {
    hostDetails = { ...(await fetchJson(`hosts/${encodeURIComponent(name)}`)), name };
  } catch {
    hostDetails = { name, isUnavailable: true };
  }
}

function findMachine(key, pools, hosts) {
  const host = hostsByName.get(key) ?? hosts.find((host) => machineKey(host) === key);
  for (const pool of pools) {
    const node = pool.nodes.find((node) => node.name === key);
    if (node) return { host, node, pool: { name: pool.name, target: pool.target } };
  }
  const pool = pools.find((pool) => pool.name === host?.pool);
  return { host, pool: { name: host?.pool, target: pool?.target } };
}

function showMachine(pools, hosts) {
  const key = place.machine;
  const { host, node, pool } = findMachine(key, pools, hosts);
  const details = hostDetails.name === key ? hostDetails : {};
  fill(byId("machine-view"), [key, host, node, pool, details], () => {
    const head = make("div", "head", make("h2", "", key));
    if (!host && !node) return [head, make("p", "none", "There is no machine of this name.")];
    if (host) head.append(stageBadge(host.stage));
    if (node && node.state !== host?.stage) head.append(badge(stateName(node.state), node.state));
    return [
      head,
      machineSummary(host ?? {}, node, pool, details),
      ...titled("Hardware", details.hardware && hardwareList(details.hardware)),
      ...titled("Install log", details.failure && make("p", "", make("code", "log", details.failure.log.join("\n")))),
      ...titled("Timeline", details.timeline?.length && timelineList(details.timeline)),
      ...titled("Commands", commandList(host, node, pool)),
    ];
  });
}

function titled(title, content) {
  return content ? [make("h3", "", title), content] : [];
}

function machineSummary(host, node, pool, details) {
  const reasons = new Set([host.detail, node?.blockedBy].filter(Boolean));
  const revision = node ? revisionOf(node, pool) : host.revision;
  return definitionList([
    ["Why", [...reasons].join("\n")],
    ["Pool", pool.name],
    ["Rack", host.rack],
    ["Zone", node?.zone],
    ["Runs", revision && make("code", "", revision)],
    ["Target revision", pool.target && make("code", "", pool.target)],
    ["OS", host.os ?? node?.os],
    ["Kubelet", host.kubelet ?? node?.kubelet],
    ["Power", host.name && powerText(details)],
    ["Match", host.identifiers && identifierTexts(host).join("\n")],
    ["Claimed by", host.machine],
    ["Last seen", host.seen && make("span", "", time(host.seen), ` ago, from ${host.address}`)],
  ]);
}

function powerText({ power, isUnavailable }) {
  if (isUnavailable) return "The Host's power, hardware and timeline cannot be read now.";
  return power ? `${power.state} when last asked` : "not known";
}

function hardwareList(hardware) {
  return definitionList([
    ["Machine", hardware.product],
    ["CPU", `${hardware.cpus} × ${hardware.architecture} ${hardware.cpuModel}`],
    ["Memory", `${(hardware.memoryBytes / GIBIBYTE).toFixed(1)} GiB`],
    ["Disks", hardware.disks.join("\n")],
    ["Cards", hardware.cards.join("\n")],
  ]);
}

function timelineList(events) {
  const newestFirst = [...events].reverse();
  return definitionList(newestFirst.map((event) => [time(event.at), event.text]));
}

// A machine chooses its own serial number, and the command may be pasted into a shell.
function quoteForShell(word) {
  if (/^\w[\w.:=-]*$/.test(word)) return word;
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function commandList(host, node, pool) {
  const commands = [];
  const name = quoteForShell(place.machine);
  if (node) commands.push(["Follow its update", `status ${name} --watch`]);
  // With a directory, only Hosts can be rebooted.
  if (host?.name || (node && fleet.source === "cluster")) commands.push(["Drain and reboot", `reboot ${name}`]);
  if (host?.name) {
    commands.push(
      ["Ask its BMC", `hosts power status ${name}`],
      ["Install", `hosts install ${name} --now`],
      ["Take out for repair", `hosts maintain ${name}`],
      ["Bring back", `hosts maintain ${name} --done`],
      ["Retire", `hosts retire ${name}`],
    );
  }
  if (["parked", "retired"].includes(host?.stage)) commands.push(["Use again", `hosts unpark ${name}`]);
  if (host && !host.name && host.identifiers.length > 0) {
    const identifier = quoteForShell(identifierTexts(host)[0]);
    commands.push(["Adopt", `hosts adopt ${identifier} NAME --pool ${quoteForShell(pool.name ?? "POOL")}`]);
  }
  if (commands.length === 0) return null;
  const asCode = (words) => make("code", "", `pilotlight ${words}${fleet.commandFlags ?? ""}`);
  return definitionList(commands.map(([action, words]) => [action, asCode(words)]));
}
