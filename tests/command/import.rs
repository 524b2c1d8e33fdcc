//! `hosts import`: Hosts from a spreadsheet, and what a later import keeps.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

const SHEET: &str = "\
name,pool,mac,mac2,uuid,serial,address,bmc,disk,label.rack,role,Asset tag
n1,worker,52:54:00:00:01:0a,52:54:00:00:01:0b,4c4c4544-004e-3110-804a-b7c04f4b3432,0071,10.20.0.11/24,10.9.0.11,S45P01,r1,\"db, cache\",1.10
n2,worker,52:54:00:00:02:0a,,,,10.20.0.12/24,,/dev/sda,r1,no,
";

const N1: &str = r#"apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata:
  name: n1
  labels: {rack: r1}
  annotations: {pilotlight.dev/imported: mac mac2 uuid serial address bmc disk label.rack vars.asset_tag vars.role}
spec:
  pool: worker
  match: {mac: ["52:54:00:00:01:0a", "52:54:00:00:01:0b"], serial: "0071", uuid: "4c4c4544-004e-3110-804a-b7c04f4b3432"}
  network: {address: 10.20.0.11/24}
  bmc: {address: "redfish://10.9.0.11"}
  boot: {installDisk: {serial: S45P01}}
  vars: {asset_tag: "1.10", role: "db, cache"}
"#;

/// A scratch folder with a CSV file, and the directory `manifests`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("manifests").join(name)
    }

    fn command(&self, sheet: impl AsRef<[u8]>, flags: &[&str]) -> Command {
        fs::write(self.0.path().join("rack.csv"), sheet).unwrap();
        let mut command = pilotlight();
        command.current_dir(self.0.path());
        command.args(["hosts", "import", "rack.csv", "--dir", "manifests"]);
        command.args(flags);
        command
    }

    /// Returns the last line of the result, which has the counts.
    fn import(&self, sheet: impl AsRef<[u8]>, flags: &[&str]) -> String {
        let result = stdout_of(&mut self.command(sheet, flags));
        result.lines().last().unwrap().to_owned()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn hosts(&self) -> BTreeMap<String, String> {
        let entries = fs::read_dir(self.path("hosts")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names
            .map(|name| (name.clone(), self.read(&format!("hosts/{name}"))))
            .collect()
    }
}

#[test]
fn each_row_becomes_a_short_host_and_a_second_import_changes_nothing() {
    let folder = Folder::new();
    fs::create_dir(folder.path("")).unwrap();
    assert_eq!(
        folder.import(SHEET, &[]),
        "2 created, 0 updated, 0 unchanged"
    );
    assert_eq!(folder.read("hosts/n1.yaml"), N1);
    let first = folder.hosts();
    assert_eq!(
        folder.import(SHEET, &[]),
        "0 created, 0 updated, 2 unchanged"
    );

    // A missing row and a missing column delete nothing.
    let less = "name,label.rack\nn1,r1\n";
    assert_eq!(
        folder.import(less, &[]),
        "0 created, 0 updated, 1 unchanged"
    );
    assert_eq!(folder.hosts(), first);
}

#[test]
fn a_sheet_means_the_same_however_it_is_saved() {
    let clean = Folder::new();
    clean.import(SHEET, &[]);
    let separated = |by: &str| SHEET.replace(',', by).replace(&format!("db{by}"), "db,");
    let utf16 =
        |text: String| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    let (header, rows) = SHEET.split_once('\n').unwrap();
    for variant in [
        format!("\u{feff}sep=;\n{}", separated(";").replace('\n', "\r\n")).into_bytes(),
        utf16(format!("\u{feff}{}", separated("\t"))),
        format!("Rack 1; name, owner\n,,,\n\n{header}\n,,,\n{rows}\n{header}\n").into(),
        format!("{}\n{rows}", header.to_uppercase()).into(),
        SHEET.replace('\n', ",,\r").into(),
        SHEET.replace("n1,worker,", " N1\u{a0}, Worker,").into(),
        SHEET.replace("0071", "\"=\"\"0071\"\"\"").into(),
        SHEET.replace("52:54:00:00:01:0a", "5254.0000.010A").into(),
        SHEET.replace("52:54:00:00:01:0b", "52-54-0-0-1-B").into(),
    ] {
        let folder = Folder::new();
        folder.import(&variant, &[]);
        let text = String::from_utf8_lossy(&variant);
        assert_eq!(folder.hosts(), clean.hosts(), "{text}");
    }
}

#[test]
fn other_headings_are_mapped_to_ours() {
    let folder = Folder::new();
    let sheet = "ID,Name,Device,Serial number,IPv4 Address,IPv6 Address,OOB IP,Rack,Root password\n\
                 7,Big one,n1,S1,10.0.0.1/24,FD00::1/64,10.9.0.1/24,r1,hunter2\n";
    let mut flags = vec!["--pool", "worker"];
    for mapping in [
        "name=device",
        "serial=Serial number",
        "address=IPv4 Address",
        "address2=IPv6 Address",
        "bmc=OOB IP",
        "label.example.com/Rack=Rack",
        "vars.netboxId=ID",
        "ignore=Root password",
    ] {
        flags.extend(["--column", mapping]);
    }
    folder.import(sheet, &flags);
    let host = folder.read("hosts/n1.yaml");
    assert!(host.contains("labels: {example.com/Rack: r1}"), "{host}");
    let spec = r#"
  pool: worker
  match: {serial: S1}
  network: {address: [10.0.0.1/24, "fd00::1/64"]}
  bmc: {address: "redfish://10.9.0.1"}
  vars: {name: Big one, netboxId: "7"}
"#;
    assert!(host.ends_with(spec), "{host}");

    flags.extend(["--column", "mac=MAC address"]);
    let message = refusal_of(&mut folder.command(sheet, &flags));
    assert!(message.contains("no column `MAC address`"), "{message}");
}

#[test]
fn a_changed_row_changes_only_imported_fields_wherever_its_host_is() {
    let folder = Folder::new();
    let before = r#"# Rack 1, by the door.
apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata: {name: other}
spec: {pool: worker}
---
apiVersion: pilotlight.dev/v1alpha1
kind: Host
metadata:
  name: n1   # the loud one
  annotations:
    pilotlight.dev/imported: mac mac2 disk vars.role
spec:
  pool: worker
  match:
    mac:
      - 52-54-00-00-01-0A
      - "52:54:00:00:01:0b"   # replaced in May
      - "52:54:00:00:01:0f"   # a spare card
  boot:
    installDisk: /dev/sda
    args: [quiet]
  vars: {role: db, gpu: true}
  kernelArguments: [nosmt]
"#;
    replace(&folder.path("racks/one.yml"), before);
    let sheet = "name,mac,mac2,disk,role,gpu,label.rack\n\
                 n1,52:54:00:00:01:0a,52:54:00:00:01:0c,minSizeGB=200,,,r1\n";
    assert_eq!(
        folder.import(sheet, &[]),
        "0 created, 1 updated, 0 unchanged"
    );
    let after = before
        .replace("01:0b", "01:0c")
        .replace("/dev/sda", "{minSizeGB: 200}")
        .replace("role: db, ", "")
        .replace("vars.role\n", "label.rack\n  labels: {rack: r1}\n");
    assert_eq!(folder.read("racks/one.yml"), after);
    assert_eq!(
        folder.import(sheet, &[]),
        "0 created, 0 updated, 1 unchanged"
    );
    assert!(!folder.path("hosts").exists());
}

#[test]
fn a_host_in_a_json_list_is_updated_through_its_link() {
    let folder = Folder::new();
    let list = r#"{"apiVersion": "pilotlight.dev/v1alpha1", "kind": "HostList",
        "items": [{"metadata": {"name": "n1"}, "spec": {"pool": "worker"}}]}"#;
    replace(&folder.path(".data/list.json"), list);
    std::os::unix::fs::symlink(".data/list.json", folder.path("list.json")).unwrap();
    folder.import("name,serial\nn1,S1\n", &[]);
    let list: serde_json::Value = serde_json::from_str(&folder.read(".data/list.json")).unwrap();
    assert_eq!(list["items"][0]["spec"]["match"]["serial"], "S1");
    assert!(folder.path("list.json").is_symlink());
}

#[test]
fn all_bad_rows_are_reported_by_line_and_nothing_is_written() {
    let folder = Folder::new();
    let sheet = "Rack 1\n\
        name,pool,mac,serial,address,bmc,note,BMC password\n\
        good,worker,52:54:00:00:00:01,,10.0.0.1/24,,\"two\nlines\",hunter2\n\
        \n\
        n6,worker,,1.23E+11\n\
        n7,worker,52:54:00:00:07\n\
        n8,worker,525400000001\n\
        n9,,,S9\n\
        good,worker\n\
        ../n11,worker\n\
        ,worker,,S12\n\
        n13,worker,,,10.0.0.300/24\n\
        n14,worker,,,,https://root:hunter2@bmc\n\
        n15,worker,,,,,,,more\n\
        n16,worker,,Default string\n\
        n17,worker,,,10.0.0.1/24\n\
        Total,worker\n\
        n19,worker,,\"S19\n\
        n20,worker\n";
    let message = refusal_of(&mut folder.command(sheet.replace('\n', "\r\n"), &[]));
    for (line, cause) in [
        (2, "looks like a password"),
        (
            6,
            "a spreadsheet has turned this into the number `1.23E+11`",
        ),
        (7, "is not a MAC address"),
        (8, "both match the mac"),
        (9, "has no pool"),
        (10, "on line 3 too"),
        (11, "not a valid name"),
        (12, "has no name"),
        (13, "address"),
        (14, "holds a password"),
        (15, "no heading"),
        (16, "many machines share"),
        (17, "10.0.0.1"),
        (18, "row of totals"),
        (19, "never closed"),
    ] {
        let place = format!("rack.csv:{line}");
        let is_reported = |error: &str| error.contains(cause) && error.contains(&place);
        assert!(message.split("\n\n").any(is_reported), "{line}: {message}");
    }
    assert!(!message.contains("hunter2"), "{message}");
    assert!(!folder.path("").exists());
}

#[test]
fn no_file_is_overwritten_and_no_host_is_made_twice() {
    let shared = "apiVersion: pilotlight.dev/v1alpha1\nkind: HostList\nitems:\n\
                  - {metadata: {name: n1}, spec: &all {pool: worker}}\n\
                  - {metadata: {name: n3}, spec: *all}\n";
    for (name, text, cause) in [
        ("hosts/n1.yaml", "notes: mine\n", "has no Host n1"),
        (
            "rack.yaml",
            "kind: Host\nmetadata: {name: n1",
            "cannot be read",
        ),
        ("rack.yaml", shared, "no YAML anchors"),
    ] {
        let folder = Folder::new();
        replace(&folder.path(name), text);
        let message = refusal_of(&mut folder.command(SHEET, &[]));
        assert!(message.contains(cause), "{message}");
        assert_eq!(folder.read(name), text);
        assert!(!folder.path("hosts/n2.yaml").exists());
    }
}

#[test]
fn the_example_rack_is_what_its_sheet_gives_and_passes_a_strict_check_with_no_secrets() {
    let sheet = fs::read(example("rack/machines.csv")).unwrap();
    let flags = ["--pool", "worker"];
    let fresh = Folder::new();
    let counts = fresh.import(&sheet, &flags);
    assert_eq!(counts, "60 created, 0 updated, 0 unchanged");

    let manifests = example("rack/manifests");
    let copy = Folder::new();
    copy_example(&manifests, &copy.path(""), &|text| text.into());
    let counts = copy.import(&sheet, &flags);
    assert_eq!(counts, "0 created, 0 updated, 60 unchanged");
    assert_eq!(copy.hosts(), fresh.hosts());

    stdout_of(pilotlight().args(["check", "--strict"]).arg(&manifests));
    let mut render = pilotlight();
    render.args(["render", "--host", "r1-n60"]).arg(&manifests);
    let config = serde_json::from_str(&stdout_of(&mut render)).unwrap();
    let motd = file_text(&config, "/etc/motd.d/50-machine.motd").unwrap();
    assert_eq!(motd, "r1-n60 is a storage machine in rack r1.\n");
}

#[test]
fn a_flag_names_the_login_of_each_bmc_and_a_later_import_keeps_it() {
    let folder = Folder::new();
    folder.import(SHEET, &["--credentials-name", "bmc-{host}"]);
    let hosts = folder.hosts();
    let bmc = r#"bmc: {address: "redfish://10.9.0.11", credentialsName: "bmc-{host}"}"#;
    assert!(hosts["n1.yaml"].contains(bmc), "{hosts:?}");
    assert!(!hosts["n2.yaml"].contains("credentialsName"), "{hosts:?}");

    folder.import(SHEET, &[]);
    assert_eq!(folder.hosts(), hosts);
    let mut misspelt = folder.command(SHEET, &["--credentials-name", "BMC login"]);
    assert_eq!(misspelt.output().unwrap().status.code(), Some(2));
}

#[test]
fn new_hosts_that_have_no_pool_share_one_error() {
    let message = refusal_of(&mut Folder::new().command("name\nn3\nn2\nn1\n", &[]));
    let expected = "the new Host n3 has no pool, and nor have 2 more";
    assert!(message.contains(expected), "{message}");
    assert_eq!(message.matches("--pool").count(), 1, "{message}");
}
