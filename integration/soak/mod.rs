//! Two servers, two controllers and some 20 agents work for an hour under edits, boots, reboots, new
//! secrets and a MachineSet that is scaled, while processes are killed and certificates change.

mod boots;
mod memory;
mod nodes;
mod rack;
mod secrets;
mod watches;

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::boots::{StopOnDrop, boot_machines};
use self::nodes::{FOLDERS, Node, paths};
use self::rack::Machine;
use self::secrets::{SECRET_FILE, end_process};
use self::watches::Watches;
use crate::fixtures::agents::OPENSHIFT;
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::fixtures::free_port;
use crate::fixtures::installed::NAMESPACE;
use crate::fixtures::kubernetes::Cluster;
use crate::install::installed;
use crate::support::fake_root::{file, files, policy, with};
use crate::support::series::Rng;
use crate::support::server::{Process, Server, serve};
use crate::support::{PATIENCE_SECONDS, eventually, machine_config, replace};

/// Each with its number of nodes and its budget. The first also gets the MachineSet's nodes, and the
/// second is guarded.
const POOLS: [(&str, usize, usize); 2] = [("worker", 15, 3), ("infra", 5, 1)];
/// No controller is killed after this part of the run, so that both live through its second half.
const CONTROLLERS_SPARED_FROM: f32 = 0.4;
const PAUSE: Duration = Duration::from_millis(250);

/// How often each thing has happened.
#[derive(Default)]
struct Counts(BTreeMap<&'static str, usize>);

impl Counts {
    /// Returns the new count.
    fn add(&mut self, what: &'static str) -> usize {
        let count = self.0.entry(what).or_default();
        *count += 1;
        *count
    }

    fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or_default()
    }
}

struct Soak {
    /// The first node's agent is never killed, and its machine is never rebooted.
    nodes: Vec<Node>,
    machines: Vec<Machine>,
    replicas: usize,
    controllers: Vec<Process>,
    /// The first is never killed.
    servers: Vec<Server>,
    /// The last edit of each pool's folder.
    edits: BTreeMap<(&'static str, &'static str), usize>,
    counts: Counts,
    watches: Watches,
    fixture: ClusterFixture,
}

impl Cluster {
    /// Runs kubectl until it succeeds, since the API server may still be recovering from a restart.
    #[track_caller]
    fn insist(&self, arguments: &[&str]) -> String {
        eventually(&format!("kubectl {arguments:?}"), || {
            let output = self.output(arguments);
            if !output.status.success() {
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                std::thread::sleep(4 * PAUSE);
                return None;
            }
            Some(String::from_utf8(output.stdout).unwrap())
        })
    }

    #[track_caller]
    fn insist_on_applying(&self, object: &Value) {
        let file = self.file("applied.json");
        replace(&file, object.to_string());
        self.insist(&["apply", "--server-side", "-f", file.to_str().unwrap()]);
    }

    /// Returns null if the object does not exist.
    #[track_caller]
    fn insist_on_getting(&self, object: &str) -> Value {
        let text = self.insist(&["get", object, "--ignore-not-found", "-o", "json"]);
        serde_json::from_str(&text).unwrap_or_default()
    }
}

impl Soak {
    /// The processes run as administrators, since the token of a pod would expire within the hour.
    fn begin() -> Self {
        let fixture = installed(OPENSHIFT, &[], &["--machines"]);
        let webhook = "validatingwebhookconfiguration/pilotlight-webhook";
        fixture.cluster.run(&["delete", webhook]);
        let mut soak = Self {
            nodes: Vec::new(),
            machines: Vec::new(),
            replicas: 0,
            controllers: Vec::new(),
            servers: Vec::new(),
            edits: BTreeMap::new(),
            counts: Counts::default(),
            watches: Watches::start(&fixture.agents),
            fixture,
        };
        soak.rotate_secret();
        soak.add_pools();
        soak.add_rack();
        soak.issue_certificate();
        for _ in 0..2 {
            soak.controllers.push(soak.start_controller());
            let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
            soak.servers.push(soak.start_server(address));
        }
        for (pool, size, _) in POOLS {
            for number in 0..size {
                let node = Node::join(&soak.fixture.cluster, &format!("{pool}-{number}"), pool);
                soak.nodes.push(node);
            }
        }
        soak.converge();
        // A root with a boot id has to be rebooted when its agent says so.
        for node in &soak.nodes[1..] {
            node.root.boot();
        }
        soak.watches.begin_to_count();
        soak
    }

    fn add_pools(&mut self) {
        // No edit needs a reboot, so each reboot must have its request.
        let rules = json!([
            {"path": format!("{}/**", FOLDERS[1]), "action": "Drain"},
            {"path": SECRET_FILE, "action": "None"},
        ]);
        let reboot = json!({"strategy": "IfRequired", "minIntervalSeconds": 0});
        let shared = json!({"disruption": rules, "reboot": reboot});
        let boot = json!({"kernel": "kernel", "installDisk": "/dev/sda"});
        let check = json!({"exec": ["healthy"], "timeoutSeconds": 300});
        let guard = json!({"debounceSeconds": 1, "checks": [check], "canary": {"soakSeconds": 2}});
        let own_settings = [
            json!({"rollout": {"debounceSeconds": 0}, "boot": boot}),
            json!({"rollout": guard}),
        ];
        for ((pool, _, budget), own) in POOLS.into_iter().zip(own_settings) {
            let mut policy = policy(with(shared.clone(), own));
            policy["metadata"]["name"] = pool.into();
            let object = self.fixture.pool(pool, json!({"maxUnavailable": budget}));
            let items = [policy, object, secrets::config(pool)];
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            self.fixture.cluster.apply(&list);
            for folder in FOLDERS {
                self.edit(pool, folder);
            }
        }
    }

    fn start_controller(&self) -> Process {
        let flags = ["--namespace", NAMESPACE, "--shared-ca"];
        self.fixture.cluster.controller(&flags)
    }

    fn start_server(&self, address: SocketAddr) -> Server {
        let cluster = &self.fixture.cluster;
        let mut command = serve();
        command.args(["--listen", &address.to_string(), "--namespace", NAMESPACE]);
        command.args(["--http-listen", "127.0.0.1:0"]);
        for (flag, name) in [
            ("--kubeconfig", "admin"),
            ("--cert", "own.crt"),
            ("--key", "own.key"),
        ] {
            command.arg(flag).arg(cluster.file(name));
        }
        Server {
            process: Process::start(&mut command),
            address,
            authority: cluster.file("ca.crt"),
        }
    }

    fn issue_certificate(&mut self) {
        let read = |name| fs::read_to_string(self.fixture.cluster.file(name)).unwrap();
        let issuer = rcgen::Issuer::from_ca_cert_pem(
            &read("ca.crt"),
            rcgen::KeyPair::from_pem(&read("ca.key")).unwrap(),
        );
        let key = rcgen::KeyPair::generate().unwrap();
        let names = rcgen::CertificateParams::new(["localhost".into()]);
        replace(
            &self.fixture.cluster.file("own.crt"),
            names
                .unwrap()
                .signed_by(&key, &issuer.unwrap())
                .unwrap()
                .pem(),
        );
        replace(&self.fixture.cluster.file("own.key"), key.serialize_pem());
        self.counts.add("certificates");
    }

    fn edit(&mut self, pool: &'static str, folder: &'static str) {
        let number = self.counts.add("edits");
        let all = Vec::from_iter(paths(folder).map(|path| file(&path, &number.to_string())));
        self.fixture.cluster.insist_on_applying(&machine_config(
            &format!("60-{pool}-{}", folder.len()),
            pool,
            files(all),
        ));
        self.edits.insert((pool, folder), number);
    }

    /// `progress` is the part of the run that has passed.
    fn disturb(&mut self, rng: &mut Rng, progress: f32) {
        match rng.below(80) {
            0 => {
                self.fixture.cluster.kill_api_server();
                self.fixture.cluster.start_api_server();
                self.counts.add("API server restarts");
            }
            1 => {
                self.fixture.cluster.restart_etcd();
                self.counts.add("etcd restarts");
            }
            2..=5 if progress < CONTROLLERS_SPARED_FROM => {
                end_process(self.controllers.remove(rng.below(2)));
                self.controllers.push(self.start_controller());
                self.counts.add("controllers killed");
            }
            6..=9 => {
                let server = self.servers.remove(1);
                end_process(server.process);
                self.servers.push(self.start_server(server.address));
                self.counts.add("servers killed");
            }
            10..=13 => self.issue_certificate(),
            14..=27 => self.edit(POOLS[rng.below(2)].0, FOLDERS[rng.below(2)]),
            28..=31 => self.rotate_secret(),
            32..=41 => self.request_reboot(rng),
            42..=53 => self.scale_at_random(rng),
            _ => self.kill_agent(rng),
        }
    }

    /// Does what the machines have been told to do: reboot, install, or switch off.
    fn play_machines(&mut self) {
        self.make_reboots();
        self.play_rack();
        self.watches.assert_no_faults();
    }

    /// Says what the fleet has yet to do.
    fn unfinished_work(&self) -> Option<String> {
        if !self.is_rack_settled() {
            return Some(format!("the MachineSet has {} nodes", self.replicas));
        }
        let of_machines = self.machines.iter().filter_map(Machine::node);
        for node in self.nodes.iter().chain(of_machines) {
            let name = &node.name;
            if node.awaits_reboot {
                return Some(format!("{name} reboots as requested"));
            }
            if node.read(SECRET_FILE) != Some(self.secret_value()) {
                return Some(format!("{name} has the last value of the secret"));
            }
            for ((pool, folder), number) in &self.edits {
                let has_edit = |path: String| node.read(&path) == Some(number.to_string());
                if name.starts_with(pool) && !paths(folder).all(has_edit) {
                    return Some(format!("{name} has the last edit of {folder}"));
                }
            }
        }
        let busy = self.watches.busy_nodes();
        (!busy.is_empty()).then(|| format!("{busy:?} are updated and in service"))
    }

    fn converge(&mut self) {
        let deadline = Instant::now() + Duration::from_mins(15);
        while let Some(work) = self.unfinished_work() {
            if Instant::now() > deadline {
                let (_, status) = self.fixture.cluster.try_to(&["status"]);
                panic!("timed out waiting until {work}\n{status}");
            }
            self.play_machines();
            std::thread::sleep(PAUSE);
        }
        let wait = ["status", "--wait", "--timeout", "5m"];
        self.fixture.cluster.operate(&wait);
        self.play_machines();
    }

    /// Disturbs the fleet until the time is over or `has_failed`, and returns the samples of memory
    /// from the second half.
    fn run(
        &mut self,
        rng: &mut Rng,
        length: Duration,
        has_failed: impl Fn() -> bool,
    ) -> Vec<memory::Sample> {
        let began = Instant::now();
        let mut samples = Vec::new();
        self.scale(2);
        while began.elapsed() < length && !has_failed() {
            self.disturb(rng, began.elapsed().div_duration_f32(length));
            for _ in 0..=rng.below(10) {
                std::thread::sleep(PAUSE);
                self.play_machines();
                if began.elapsed() >= length / 2 {
                    samples.push(self.sample());
                }
            }
            for node in &self.nodes {
                node.assert_is_not_mixed();
            }
            self.counts.add("looks at every node");
        }
        samples
    }
}

#[test]
#[ignore = "`integration/run soak` runs it, for 60 minutes"]
fn nothing_tears_leaks_or_goes_over_its_budget() {
    let setting = |name, default| {
        std::env::var(name).map_or(default, |text: String| text.parse::<u64>().unwrap())
    };
    let minutes = setting("MINUTES", 60);
    let mut rng = Rng::seeded(setting("SEED", 1));
    PATIENCE_SECONDS.store(300, Relaxed);
    let mut soak = Soak::begin();
    println!("the fleet is up, and is now disturbed for {minutes} minutes");

    let cluster = &soak.fixture.cluster;
    let tokens = POOLS.map(|(pool, ..)| cluster.operate(&["token", pool, "--ttl", "720h"]));
    let authority = cluster.file("ca.crt");
    let addresses = Vec::from_iter(soak.servers.iter().map(|server| server.address));
    let is_over = AtomicBool::new(false);
    let (samples, boots) = std::thread::scope(|scope| {
        let boots = scope.spawn(|| boot_machines(&addresses, &authority, &tokens, &is_over));
        let stop_boots = StopOnDrop(&is_over);
        let length = Duration::from_mins(minutes);
        let samples = soak.run(&mut rng, length, || boots.is_finished());
        drop(stop_boots);
        (samples, boots.join().unwrap())
    });
    let during_the_run = Counts(soak.counts.0.clone());
    println!("{:#?}\n{boots:?}", during_the_run.0);
    let grown = memory::report(&samples);

    soak.converge();
    soak.scale(0);
    soak.converge();
    soak.assert_every_host_is_spare();
    let most_out = soak.watches.most_out_of_service();
    let outages = soak.fixture.agents.seen().finished;
    println!("converged after {outages} node updates and outages, with at most {most_out:?} out");
    for what in ["reboots requested", "reboots made", "installs", "shutdowns"] {
        println!("{what}, with the convergence: {}", soak.counts.get(what));
    }
    let certificates = soak.counts.get("certificates");
    soak.end_with_no_secret_shown();

    assert_eq!(most_out, POOLS.map(|(.., budget)| budget));
    assert!(boots.certificates * 2 > certificates);
    // A fleet that only catches up once it is left alone has not been tested.
    for what in ["reboots made", "installs", "shutdowns", "secret values"] {
        let least = minutes as usize / 10;
        assert!(during_the_run.get(what) >= least, "too few {what}");
    }
    if minutes < memory::MIN_MINUTES {
        println!(
            "memory is not judged: that takes {} minutes",
            memory::MIN_MINUTES
        );
    } else {
        assert!(grown.is_empty(), "these have grown: {grown:?}");
    }
}
