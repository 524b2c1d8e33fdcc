//! The built binary as a running server on loopback.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::client::{self, Reply, Tls};
use super::{eventually, file_text, pilotlight, replace};

/// A child process with its output in a file. It ends with the test, and shows its output if that fails.
pub struct Process {
    child: Child,
    pub scratch: TempDir,
}

impl Process {
    /// Starts `command` in a new scratch directory.
    pub fn start(command: &mut Command) -> Self {
        let scratch = TempDir::new().unwrap();
        let log = File::create(scratch.path().join("log")).unwrap();
        command
            .current_dir(&scratch)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self {
            child: command
                .spawn()
                .unwrap_or_else(|error| panic!("{command:?}: {error}")),
            scratch,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join("log")).unwrap()).into_owned()
    }

    /// Waits for `text` in the log, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        eventually(text, || {
            Some(
                self.log()
                    .split_once(text)?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        })
    }

    pub fn admin(&self, path: &str) -> Reply {
        client::exchange(
            &mut client::tcp(listening(self, "admin port ")).unwrap(),
            &format!("GET {path}"),
            &[],
        )
        .unwrap()
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        self.admin("/metrics")
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// A metric may follow a moment after what it counts has been written to the cluster.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, test: impl Fn(f64) -> bool) {
        eventually(series, || self.metric(series).filter(|value| test(*value)));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// None while the process runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.exit_status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "---- output of process {}\n{}",
                self.id(),
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    pub authority: PathBuf,
}

/// `pilotlight serve` on free ports of loopback, and otherwise with its defaults.
pub fn serve_with_defaults() -> Command {
    let mut command = pilotlight();
    command
        .arg("serve")
        .env("PILOTLIGHT_LISTEN", "127.0.0.1:0")
        .env("PILOTLIGHT_ADMIN_LISTEN", "127.0.0.1:0");
    command
}

/// `serve_with_defaults` with `--access open`, for tests that are not about access. Flags override it.
pub fn serve() -> Command {
    let mut command = serve_with_defaults();
    command.env("PILOTLIGHT_ACCESS", "open");
    command
}

/// `start` or `bootstrap` on free ports of loopback, with a self-signed pair in `certs`.
pub fn drop_in(subcommand: &str, certs: &Path) -> Command {
    if !certs.join("tls.crt").exists() {
        let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        replace(&certs.join("tls.crt"), pair.cert.pem());
        replace(&certs.join("tls.key"), pair.signing_key.serialize_pem());
    }
    let mut command = pilotlight();
    command.args([
        subcommand,
        "--bind-address=127.0.0.1",
        "--secure-port=0",
        "--insecure-port=0",
        "--admin-listen=127.0.0.1:0",
    ]);
    command
        .arg("--cert")
        .arg(certs.join("tls.crt"))
        .arg("--key")
        .arg(certs.join("tls.key"));
    command
}

impl Server {
    pub fn of_directory(directory: &Path) -> Self {
        Self::start(serve().arg("--dir").arg(directory)).ready()
    }

    /// Starts the server, and returns once its port is open.
    pub fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        let address = listening(&process, "https://");
        Self {
            address,
            authority: process.scratch.path().join("certs/ca.crt"),
            process,
        }
    }

    pub fn trusting(self, authority: &Path) -> Self {
        Self {
            authority: authority.to_owned(),
            ..self
        }
    }

    pub fn ready(self) -> Self {
        eventually("the server is ready", || {
            (self.get("/readyz").status == 200).then_some(())
        });
        self
    }

    pub fn connect(&self) -> Tls {
        client::handshake(
            client::tcp(self.address).unwrap(),
            "localhost",
            client::trusting(&self.authority),
        )
        .unwrap()
    }

    /// Connects with a small receive buffer, so that most of a large response waits in the server.
    pub fn connect_with_small_buffer(&self) -> Tls {
        let stream = client::tcp(self.address).unwrap();
        socket2::SockRef::from(&stream)
            .set_recv_buffer_size(128 << 10)
            .unwrap();
        client::handshake(stream, "localhost", client::trusting(&self.authority)).unwrap()
    }

    /// A series on the admin port, by its name after `pilotlight_` and its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.process.metric(&format!("pilotlight_{series}"))
    }

    pub fn request(&self, line: &str, headers: &[&str]) -> Reply {
        client::exchange(&mut self.connect(), line, headers).unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request(&format!("GET {path}"), &[])
    }

    pub fn config(&self, pool: &str) -> Value {
        self.get(&format!("/config/{pool}")).json()
    }

    #[track_caller]
    pub fn wait_for_file(&self, pool: &str, path: &str, text: Option<&str>) {
        eventually(&format!("{pool} has {text:?} at {path}"), || {
            let reply = self.get(&format!("/config/{pool}"));
            (reply.status == 200 && file_text(&reply.json(), path).as_deref() == text).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_status(&self, path: &str, status: u16) {
        eventually(&format!("{path} answers {status}"), || {
            (self.get(path).status == status).then_some(())
        });
    }

    /// The rendered name in the record that a machine of this pool gets.
    pub fn rendered_name(&self, pool: &str) -> String {
        let record = file_text(&self.config(pool), "/etc/pilotlight/provisioned.json").unwrap();
        serde_json::from_str::<Value>(&record).unwrap()["name"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

/// The address that the log gives after `listening on` and this prefix.
pub fn listening(process: &Process, prefix: &str) -> SocketAddr {
    let rest = process.wait_for_log(&format!("listening on {prefix}"));
    rest.split(['"', ' ']).next().unwrap().parse().unwrap()
}
