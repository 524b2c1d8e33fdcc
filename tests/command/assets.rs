//! `assets download` against a mirror on loopback, and the reports of missing boot files.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use crate::support::fake_root::*;
use crate::support::site::{MAC, worker_7};
use crate::support::*;

pub const RELEASE: &str = "43.20261201.3.0";
const ROOTFS: &str = "/prod/live-rootfs";

#[derive(Default)]
struct Contents {
    files: HashMap<String, Vec<u8>>,
    /// The next answer for this path ends after half of its body.
    cuts_off: Option<&'static str>,
    ignores_ranges: bool,
    /// The rootfs is announced with this length, and none of it is sent.
    rootfs_length: Option<usize>,
    /// Each request is redirected this many more times.
    more_redirects: usize,
    /// The path and the first byte of each request that got a file.
    requests: Vec<(String, usize)>,
}

/// Like a site behind a CDN, it redirects every request once.
pub struct Mirror {
    pub url: String,
    contents: Arc<Mutex<Contents>>,
}

impl Mirror {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let contents = Arc::new(Mutex::new(Contents::default()));
        let shared = contents.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                answer(stream.unwrap(), &mut shared.lock().unwrap());
            }
        });
        Self { url, contents }
    }

    pub fn with_fcos() -> Self {
        let mirror = Self::start();
        let mut pxe = json!({});
        for kind in ["kernel", "initramfs", "rootfs"] {
            let path = format!("/prod/live-{kind}");
            let bytes = kind.repeat(1000);
            pxe[kind] = json!({
                "location": format!("https://builds.coreos.fedoraproject.org{path}"),
                "sha256": hex::encode(Sha256::digest(&bytes)),
            });
            mirror.put(&path, bytes);
        }
        let metal = json!({"release": RELEASE, "formats": {"pxe": pxe}});
        let index = json!({"architectures": {"x86_64": {"artifacts": {"metal": metal}}}});
        mirror.put("/streams/stable.json", index.to_string());
        mirror
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.contents().files.insert(path.to_owned(), bytes.into());
    }

    fn download(&self, site: &FakeRoot, arguments: &[&str]) -> Command {
        let mut command = pilotlight();
        command
            .args(["assets", "download", "--mirror", &self.url])
            .args(arguments)
            .current_dir(site.path(""));
        command
    }
}

fn answer(mut stream: TcpStream, contents: &mut Contents) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = head[0].split(' ').nth(1).unwrap();
    let mut send = |status: &str, length: usize, body: &[u8]| {
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n");
        _ = stream.write_all(&[head.as_bytes(), body].concat());
    };
    if path.matches("/cdn").count() <= contents.more_redirects {
        return send(&format!("302 Found\r\nLocation: /cdn{path}"), 0, b"");
    }
    let path = path.trim_start_matches("/cdn");
    if let (ROOTFS, Some(length)) = (path, contents.rootfs_length) {
        return send("200 OK", length, b"");
    }
    let Some(file) = contents.files.get(path) else {
        return send("404 Not Found", 0, b"");
    };
    let range = head
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes="));
    let start = match range {
        Some(range) if !contents.ignores_ranges => range.trim_end_matches('-').parse().unwrap(),
        _ => 0,
    };
    contents.requests.push((path.to_owned(), start));
    if start >= file.len() {
        return send("416 Range Not Satisfiable", 0, b"");
    }
    let body = &file[start..];
    let status = if start == 0 {
        "200 OK"
    } else {
        "206 Partial Content"
    };
    match contents.cuts_off.take_if(|cut| *cut == path) {
        Some(_) => send(status, body.len(), &body[..body.len() / 2]),
        None => send(status, body.len(), body),
    }
}

fn fcos_file(name: &str) -> String {
    format!("assets/fcos/x86_64/{RELEASE}/{name}")
}

fn add_policy(site: &FakeRoot, boot_lines: &str) {
    let head = "apiVersion: pilotlight.dev/v1alpha1\nkind: PoolPolicy\nmetadata: {name: worker}";
    replace(
        &site.manifests().join("policy.yaml"),
        format!("{head}\nspec:\n  access: Open\n{boot_lines}"),
    );
}

#[test]
fn the_printed_lines_make_the_server_offer_the_downloaded_files() {
    let mirror = Mirror::with_fcos();
    let site = FakeRoot::new();
    let lines = stdout_of(&mut mirror.download(&site, &["fcos"]));
    add_policy(site.set(json!({})).add(&worker_7(json!({}))), &lines);
    let assets = site.path("assets").display().to_string();
    site.operate(&["check", "--strict", "--assets", &assets]);

    let server = site.serve(&["--assets", &assets]);
    let script = server.script(MAC);
    for (name, kind) in [
        ("kernel", "kernel"),
        ("initramfs.img", "initramfs"),
        ("rootfs.img", "rootfs"),
    ] {
        let path = format!("/{}", fcos_file(name));
        assert!(script.contains(&path), "{script}");
        assert_eq!(server.plain(&path).text(), kind.repeat(1000));
    }

    mirror.contents().requests.clear();
    assert_eq!(stdout_of(&mut mirror.download(&site, &["fcos"])), lines);
    assert_eq!(
        mirror.contents().requests,
        [("/streams/stable.json".to_owned(), 0)]
    );
}

#[test]
fn flatcar_is_downloaded_from_the_folder_of_the_version_that_is_current() {
    let mirror = Mirror::start();
    let site = FakeRoot::new();
    mirror.put(
        "/arm64-usr/current/version.txt",
        "FLATCAR_VERSION=4230.2.0\n",
    );
    let names = [
        "flatcar_production_pxe.vmlinuz",
        "flatcar_production_pxe_image.cpio.gz",
    ];
    for name in names {
        let path = format!("/arm64-usr/4230.2.0/{name}");
        let sha512 = hex::encode(Sha512::digest(name));
        let md5 = "0".repeat(32);
        let digests = format!("# MD5 HASH\n{md5}  {name}\n# SHA512 HASH\n{sha512}  {name}\n");
        mirror.put(&format!("{path}.DIGESTS"), digests);
        mirror.put(&path, name);
    }
    let lines = stdout_of(&mut mirror.download(&site, &["flatcar", "--arch", "aarch64"]));
    for name in names {
        assert_eq!(
            site.read(&format!("assets/flatcar/arm64-usr/4230.2.0/{name}")),
            name
        );
    }
    assert!(!lines.contains("rootfs"), "{lines}");
    add_policy(site.set(json!({})), &lines);
    site.operate(&[
        "check",
        "--strict",
        "--assets",
        site.path("assets").to_str().unwrap(),
    ]);
}

#[test]
fn a_download_that_was_cut_off_goes_on_where_it_stopped_if_the_server_can() {
    for (ignores_ranges, first_byte) in [(false, 3000), (true, 0)] {
        let mirror = Mirror::with_fcos();
        let site = FakeRoot::new();
        mirror.contents().cuts_off = Some(ROOTFS);
        mirror.contents().ignores_ranges = ignores_ranges;
        let message = refusal_of(&mut mirror.download(&site, &["fcos"]));
        assert!(message.contains("run the command again"), "{message}");
        assert!(!site.has(&fcos_file("rootfs.img")));

        mirror.contents().requests.clear();
        stdout_of(&mut mirror.download(&site, &["fcos"]));
        assert_eq!(
            mirror.contents().requests[1..],
            [(ROOTFS.to_owned(), first_byte)]
        );
        assert_eq!(site.read(&fcos_file("rootfs.img")), "rootfs".repeat(1000));
    }
}

#[test]
fn a_damaged_or_overlong_part_from_the_last_time_is_downloaded_again() {
    for length in [10, 7000] {
        let mirror = Mirror::with_fcos();
        let site = FakeRoot::new();
        replace(&site.path(&fcos_file(".rootfs.img.part")), vec![0; length]);
        stdout_of(&mut mirror.download(&site, &["fcos"]));
        assert_eq!(site.read(&fcos_file("rootfs.img")), "rootfs".repeat(1000));
    }
}

#[test]
fn a_file_with_the_wrong_hash_is_not_kept_and_one_of_the_users_is_not_replaced() {
    let mirror = Mirror::with_fcos();
    let site = FakeRoot::new();
    mirror.put(ROOTFS, "something else");
    let message = refusal_of(&mut mirror.download(&site, &["fcos"]));
    assert!(
        message.contains("live-rootfs: it does not have the published hash"),
        "{message}"
    );
    assert_eq!(fs::read_dir(site.path(&fcos_file(""))).unwrap().count(), 2);

    replace(&site.path(&fcos_file("kernel")), "customised");
    let message = refusal_of(&mut mirror.download(&site, &["fcos"]));
    assert!(
        message.contains("kernel differs from the published file"),
        "{message}"
    );
    assert_eq!(site.read(&fcos_file("kernel")), "customised");
}

#[test]
fn an_index_that_cannot_be_used_is_named_and_nothing_is_written() {
    let mirror = Mirror::with_fcos();
    let site = FakeRoot::new();
    let index = String::from_utf8(mirror.contents().files["/streams/stable.json"].clone()).unwrap();
    mirror.put("/streams/html.json", "<html>Please log in</html>");
    mirror.put(
        "/streams/escape.json",
        index.replace(RELEASE, "1/../../../x"),
    );
    mirror.put(
        "/streams/control.json",
        index.replace("live-", r"\u001b[2J"),
    );
    mirror.put("/streams/huge.json", " ".repeat((4 << 20) + 1));
    for (flags, words) in [
        (
            ["--stream", "stabel"],
            "stabel.json: the server answered 404",
        ),
        (["--stream", "html"], "this is not the index of a stream"),
        (["--stream", "escape"], "is not a version"),
        (
            ["--stream", "control"],
            "the `location` of kernel is not a URL",
        ),
        (["--stream", "huge"], "limit"),
        (["--arch", "aarch64"], "no network-boot files for aarch64"),
    ] {
        let message = refusal_of(mirror.download(&site, &["fcos"]).args(flags));
        assert!(message.contains(words), "{message}");
    }
    assert!(!site.has("assets"));

    let mut command = pilotlight();
    let with_login = mirror.url.replace("//", "//me:hunter2@");
    command.args(["assets", "download", "flatcar", "--mirror", &with_login]);
    let message = refusal_of(&mut command);
    assert!(
        message.contains("version.txt") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn a_download_follows_ten_redirects_and_refuses_an_eleventh_or_more_than_4_gib() {
    let mirror = Mirror::with_fcos();
    let site = FakeRoot::new();
    mirror.contents().more_redirects = 10;
    let message = refusal_of(&mut mirror.download(&site, &["fcos"]));
    assert!(
        message.contains("redirects more than 10 times"),
        "{message}"
    );

    mirror.contents().more_redirects = 9;
    mirror.contents().rootfs_length = Some((4 << 30) + 1);
    let message = refusal_of(&mut mirror.download(&site, &["fcos"]));
    assert!(message.contains("the limit of 4 GiB"), "{message}");
    assert!(site.has(&fcos_file("kernel")) && !site.has(&fcos_file("rootfs.img")));
}

#[test]
fn check_serve_and_doctor_name_the_boot_files_that_are_missing() {
    let site = FakeRoot::new();
    let boot = json!({"kernel": "{arch}/kernel", "initrd": ["initrd", "http://127.0.0.1:1/x"]});
    site.set(json!({}))
        .add(&policy(json!({"boot": boot})))
        .add(&worker_7(json!({"boot": {"rootfs": "own.img"}})));
    replace(&site.path("assets/aarch64/kernel"), "x");
    replace(&site.path("assets/initrd"), "");
    let assets = site.path("assets").display().to_string();
    let server = site.serve(&["--assets", &assets]);
    server
        .process
        .wait_for_log("--assets lacks initrd, own.img;");
    let check = || site.operate(&["check", "--assets", &assets]);
    for text in [check(), site.operate(&["doctor"])] {
        assert!(text.contains("--assets lacks initrd\n"), "{text}");
        assert!(text.contains("--assets lacks own.img\n"), "{text}");
    }

    replace(&site.path("assets/initrd"), "x");
    replace(&site.path("assets/own.img"), "x");
    assert!(!check().contains("lacks"));
    eventually("doctor finds the files", || {
        (!site.operate(&["doctor"]).contains("lacks")).then_some(())
    });
}

#[test]
fn doctor_finds_a_boot_file_among_more_names_and_deeper_than_the_server_lists() {
    let site = FakeRoot::new();
    let kernel = format!("{}kernel", "deep/".repeat(9));
    site.set(json!({}))
        .add(&policy(json!({"boot": {"kernel": kernel}})));
    replace(&site.path(&format!("assets/{kernel}")), "x");
    for number in 0..501 {
        replace(&site.path(&format!("assets/{number:0200}")), "x");
    }
    let _server = site.serve(&["--assets", site.path("assets").to_str().unwrap()]);
    eventually("doctor finds the kernel", || {
        (!site.operate(&["doctor"]).contains("lacks")).then_some(())
    });
}

#[test]
fn an_empty_index_is_said_to_be_empty() {
    let site = FakeRoot::new();
    let mirror = Mirror::start();
    mirror.put("/streams/stable.json", " ");
    mirror.put("/amd64-usr/current/version.txt", "\n");
    for system in ["fcos", "flatcar"] {
        let message = refusal_of(&mut mirror.download(&site, &[system]));
        assert!(message.contains(": it is empty"), "{message}");
    }
}
