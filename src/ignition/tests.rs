//! Tests of validation, data URLs, merging, and translation between specs.

use serde_json::{Value, json};

use super::*;
use crate::document::{self, Level, Report};

fn versioned(version: &str, mut config: Value) -> Value {
    config["ignition"]["version"] = version.into();
    config
}

fn parse(version: &str, config: Value) -> Result<Config, Invalid> {
    Config::parse(versioned(version, config).to_string().as_bytes())
}

fn to_value(config: &Config, spec: Spec) -> Value {
    config.to_value(spec).unwrap()
}

fn storage(list: &str, entries: Value) -> Value {
    json!({"storage": {list: entries}})
}

fn file(contents: Value) -> Value {
    storage("files", json!([{"path": "/a", "contents": contents}]))
}

fn unit(unit: Value) -> Value {
    json!({"systemd": {"units": [unit]}})
}

/// Returns a `verification` whose hash is well formed, and matches nothing.
fn zero_hash() -> Value {
    json!({"hash": format!("sha256-{}", "0".repeat(64))})
}

fn merged(parent: Value, child: Value) -> Value {
    let [parent, child] = [parent, child].map(|config| parse("3.6.0", config).unwrap());
    to_value(&parent.merge(&child).unwrap(), Spec::V3_6)
}

/// Reads a config, and returns the level and field of each finding.
fn findings(version: &str, config: Value) -> Vec<(Level, String)> {
    let text = versioned(version, config).to_string();
    let mut report = Report::default();
    read(
        &document::parse(&text).unwrap()[0],
        document::Validator::new(&SHAPE),
        &mut report,
    );
    report
        .findings
        .into_iter()
        .map(|finding| (finding.level, finding.path.to_string()))
        .collect()
}

#[test]
fn what_ignition_rejects_is_refused_by_its_field() {
    let cases: Vec<(String, Value)> =
        serde_json::from_str(include_str!("../../tests/fixtures/rejected.json")).unwrap();
    for (field, config) in cases {
        assert_eq!(
            findings("3.3.0", config.clone()),
            [(Level::Error, field)],
            "{config}"
        );
    }
}

#[test]
fn what_would_fail_only_on_the_node_is_refused_too() {
    let remote = json!({"source": "s3://bucket/a", "compression": "gzip"});
    for (config, field) in [
        (
            file(json!({"source": "data:,x", "compression": "gzip"})),
            "storage.files[0].contents.compression",
        ),
        (file(remote), "storage.files[0].contents.compression"),
        (
            file(json!({"source": "data:,x", "verification": zero_hash()})),
            "storage.files[0].contents.verification.hash",
        ),
        (
            storage("files", json!([{"path": "/a", "append": [{}]}])),
            "storage.files[0].append[0].source",
        ),
        (
            storage("files", json!([{"path": "/a\n"}])),
            "storage.files[0].path",
        ),
        (
            storage(
                "files",
                json!([{"path": "/a"}, {"path": "/a-b"}, {"path": "/a/b/c"}]),
            ),
            "storage.files[2].path",
        ),
        (
            storage("directories", json!([{"path": "/a", "mode": 0o1777}])),
            "storage.directories[0].mode",
        ),
        (
            json!({"ignition": {"config": {"merge": [{"source": "data:,"}]}}}),
            "ignition.config.merge[0].source",
        ),
        (
            storage(
                "luks",
                json!([{"name": "a", "device": "/dev/a", "cex": {"enabled": true}}]),
            ),
            "storage.luks[0].cex",
        ),
        (
            unit(json!({"name": "../a.service"})),
            "systemd.units[0].name",
        ),
        (
            json!({"passwd": {"users": [{"name": "-o"}]}}),
            "passwd.users[0].name",
        ),
    ] {
        assert_eq!(
            findings("3.4.0", config),
            [(Level::Strict, field.to_owned())]
        );
    }
}

#[test]
fn ignitions_warnings_are_warnings() {
    let disks = json!([{"device": "/dev/a", "wipeTable": true}]);
    let template = json!([
        {"name": "a@.service", "contents": "[Unit]\n"},
        {"name": "a@b.service", "enabled": true},
    ]);
    for (config, field) in [
        (
            unit(json!({"name": "a.service", "enabled": true, "contents": "[Install]\n"})),
            "systemd.units[0].enabled",
        ),
        (
            json!({"systemd": {"units": template}}),
            "systemd.units[1].enabled",
        ),
        (
            json!({"ignition": {"proxy": {"httpsProxy": "http://proxy"}}}),
            "ignition.proxy.httpsProxy",
        ),
        (
            storage(
                "links",
                json!([{"path": "/a", "target": "/b", "hard": true, "user": {"id": 1}}]),
            ),
            "storage.links[0]",
        ),
        (
            json!({
                "storage": {"disks": disks, "filesystems": [{"device": "/dev/a", "format": "xfs"}]},
            }),
            "storage.filesystems[0].device",
        ),
    ] {
        assert_eq!(
            findings("3.2.0", config),
            [(Level::Warning, field.to_owned())]
        );
    }
}

#[test]
fn gzipped_contents_share_one_limit() {
    let zeros = vec![0; inline::MAX_UNPACKED_BYTES / 2];
    let half = serde_json::to_value(inline::gzipped_resource(&zeros)).unwrap();
    let files = |count| {
        storage(
            "files",
            (0..count)
                .map(|n| json!({"path": format!("/{n}"), "contents": half}))
                .collect(),
        )
    };
    assert_eq!(findings("3.4.0", files(2)), []);
    assert_eq!(
        findings("3.4.0", files(50)),
        [(Level::Error, "storage.files[2].contents.source".to_owned())]
    );
}

#[test]
fn data_urls_are_read_by_ignitions_rules() {
    for (url, bytes) in [
        ("data:,", ""),
        ("data:,a+b%2b%0A,", "a+b+\n,"),
        ("data:text/;a=\"b,\\\"\";c=d;base64,eB==", "x"),
        ("data:x-a/b,%c3%A9", "é"),
    ] {
        assert_eq!(data_url::check(url), Ok(()));
        assert_eq!(
            data_url::decode(url).as_deref(),
            Ok(bytes.as_bytes()),
            "{url}"
        );
    }
    let every_byte: Vec<u8> = (0..=255).collect();
    for bytes in [&every_byte[..], b"mostly-plain/text\n", b"%", b""] {
        assert_eq!(data_url::decode(&data_url::encode(bytes)).unwrap(), bytes);
    }
    for offset in 0..140 {
        let text = "a".repeat(offset);
        assert_eq!(
            data_url::decode(&format!("data:,{text}%25%2f{text}%7E")).unwrap(),
            format!("{text}%/{text}~").as_bytes()
        );
    }
    for byte in every_byte.into_iter().filter(u8::is_ascii) {
        let is_allowed = byte.is_ascii_graphic() && !br##"<>#"{}|\^[]`%"##.contains(&byte);
        assert_eq!(
            data_url::check(&format!("data:,a{}", byte as char)).is_ok(),
            is_allowed,
            "{byte}"
        );
    }
}

#[test]
fn an_error_in_a_data_url_is_found_at_any_position() {
    for (before, after) in (0..40).flat_map(|before| [0, 1, 20].map(|after| (before, after))) {
        let check = |text| {
            data_url::check(&format!(
                "data:,{}{text}{}",
                "a".repeat(before),
                "~".repeat(after)
            ))
        };
        for escape in ["%09", "%aF", "%Af"] {
            assert_eq!(check(escape), Ok(()));
        }
        for escape in ["%", "%4", "%g0", "%0G", "%/0", "%0:", "%@0", "%0`", "%%41"] {
            assert_eq!(
                check(escape),
                Err(data_url::DataUrlError::Escape(before + 1)),
                "{escape}"
            );
        }
        for text in [" ", "é", "\0", "\x7f%"] {
            assert_eq!(
                check(text),
                Err(data_url::DataUrlError::Unescaped(before + 1)),
                "{text:?}"
            );
        }
    }
}

/// Rendered names are hashes of these bytes, so a serde_json that escaped differently would update
/// every fleet.
#[test]
fn the_escapes_in_canonical_json_never_change() {
    for character in '\0'..='é' {
        let escaped = match character {
            '"' => r#"\""#.to_owned(),
            '\\' => r"\\".to_owned(),
            '\u{8}' => r"\b".to_owned(),
            '\t' => r"\t".to_owned(),
            '\n' => r"\n".to_owned(),
            '\u{c}' => r"\f".to_owned(),
            '\r' => r"\r".to_owned(),
            '\0'..' ' => format!(r"\u{:04x}", u32::from(character)),
            _ => character.to_string(),
        };
        let value = json!([format!("a{character}"), {character.to_string(): ""}]);
        let expected = format!(r#"["a{escaped}",{{"{escaped}":""}}]"#);
        assert_eq!(canonical_json(value), expected);
    }
}

#[test]
fn a_childs_entry_removes_the_parents_from_a_list_that_shares_its_keys() {
    let parent = json!({
        "storage": {"files": [{"path": "/a", "mode": 384}]},
        "kernelArguments": {"shouldExist": ["a", "b"]},
    });
    let child = json!({
        "storage": {"links": [{"path": "/a", "target": "b"}]},
        "kernelArguments": {"shouldNotExist": ["a"]},
    });
    let result = merged(parent, child);
    assert_eq!(
        result["storage"],
        json!({"links": [{"path": "/a", "target": "b"}]})
    );
    assert_eq!(
        result["kernelArguments"],
        json!({"shouldExist": ["b"], "shouldNotExist": ["a"]})
    );
}

#[test]
fn partitions_match_by_number_or_else_by_label_and_options_are_joined() {
    let config = |partitions: Value, option| {
        json!({
            "storage": {
                "disks": [{"device": "/d", "partitions": partitions}],
                "filesystems": [{"device": "/d1", "format": "xfs", "options": [option]}],
            },
        })
    };
    let result = merged(
        config(json!([{"label": "1"}, {"number": 2, "label": "b"}]), "-f"),
        config(json!([{"number": 1}, {"number": 2, "label": "c"}]), "-f"),
    );
    assert_eq!(
        result["storage"]["disks"][0]["partitions"],
        json!([{"label": "1"}, {"number": 2, "label": "c"}, {"number": 1}])
    );
    assert_eq!(
        result["storage"]["filesystems"][0]["options"],
        json!(["-f", "-f"])
    );
}

#[test]
fn headers_follow_an_http_source_and_a_header_without_a_value_removes_one() {
    let hash = zero_hash();
    let headers = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    let parent =
        file(json!({"source": "https://one/a", "httpHeaders": headers, "verification": hash}));
    let contents =
        |child| merged(parent.clone(), file(child))["storage"]["files"][0]["contents"].take();
    assert_eq!(
        contents(json!({"source": "https://two/a"})),
        json!({"source": "https://two/a", "httpHeaders": headers})
    );
    assert_eq!(
        contents(json!({"source": "data:,x"})),
        json!({"source": "data:,x"})
    );
    assert_eq!(
        contents(json!({"source": "https://one/a", "httpHeaders": [{"name": "A"}]})),
        json!({"source": "https://one/a", "httpHeaders": [headers[1]], "verification": hash})
    );
}

#[test]
fn each_newer_field_and_value_reports_the_oldest_spec_that_can_express_it() {
    let luks = |key: &str, value: Value| {
        storage("luks", json!([{"name": "a", "device": "/d", key: value}]))
    };
    let partition = |key: &str, value: Value| {
        storage(
            "disks",
            json!([{"device": "/d", "partitions": [{"number": 1, key: value}]}]),
        )
    };
    let filesystem = |key: &str, value: Value| {
        storage(
            "filesystems",
            json!([{"device": "/d", "format": "xfs", key: value}]),
        )
    };
    for (config, oldest) in [
        (partition("sizeMiB", json!(0)), Spec::V3_0),
        (partition("shouldExist", json!(false)), Spec::V3_0),
        (partition("wipePartitionEntry", json!(true)), Spec::V3_0),
        (
            json!({"ignition": {"proxy": {"noProxy": ["a"]}}}),
            Spec::V3_1,
        ),
        (
            json!({
                "ignition": {"config": {"merge": [{"source": "http://a", "compression": "gzip"}]}},
            }),
            Spec::V3_1,
        ),
        (
            file(json!({"source": "http://a", "httpHeaders": [{"name": "A", "value": "b"}]})),
            Spec::V3_1,
        ),
        (
            file(json!({"source": "http://a", "verification": zero_hash()})),
            Spec::V3_1,
        ),
        (filesystem("mountOptions", json!(["ro"])), Spec::V3_1),
        (partition("resize", json!(true)), Spec::V3_2),
        (file(json!({"source": "gs://a/b"})), Spec::V3_2),
        (
            json!({"passwd": {"groups": [{"name": "a", "shouldExist": false}]}}),
            Spec::V3_2,
        ),
        (luks("discard", json!(false)), Spec::V3_2),
        (filesystem("format", json!("none")), Spec::V3_3),
        (luks("openOptions", json!(["a"])), Spec::V3_4),
        (file(json!({"source": "arn:aws:s3:::a/b"})), Spec::V3_4),
        (luks("cex", json!({"enabled": true})), Spec::V3_5),
        (
            luks(
                "clevis",
                json!({"custom": {"pin": "pkcs11", "config": "{}"}}),
            ),
            Spec::V3_6,
        ),
        (
            storage("files", json!([{"path": "/a", "mode": 0o4755}])),
            Spec::V3_6,
        ),
    ] {
        let older = Spec::ALL[oldest as usize - 1];
        let read = parse("3.6.0", config.clone()).unwrap();
        assert_eq!(
            read.to_json(older).unwrap_err().oldest_spec(),
            oldest,
            "{config}"
        );
        assert_eq!(
            findings(oldest.as_str(), to_value(&read, oldest)),
            [],
            "{config}"
        );
        assert_ne!(findings(older.as_str(), config.clone()), [], "{config}");
    }
}

#[test]
fn a_downgrade_to_2_2_spells_out_the_defaults_that_differ() {
    let gzip = inline::gzipped_resource(b"x");
    let config = json!({
        "storage": {
            "files": [
                {"path": "/var/data/a", "contents": gzip, "append": [{"source": "data:,y"}]},
                {"path": "/var/database"},
            ],
            "directories": [{"path": "/var/data"}],
            "filesystems": [
                {"device": "/d", "format": "xfs", "path": "/var/data"},
                {"device": "/e", "format": "swap"},
            ],
        },
        "systemd": {
            "units": [{"name": "a.service", "dropins": [{"name": "a.conf", "contents": ""}]}],
        },
    });
    let entry = |filesystem, path, source, extra: Value| {
        let mut entry = json!({
            "filesystem": filesystem,
            "path": path,
            "mode": 420,
            "overwrite": false,
            "contents": {"source": source},
        });
        entry
            .as_object_mut()
            .unwrap()
            .extend(extra.as_object().unwrap().clone());
        entry
    };
    let expected = json!({
        "files": [
            entry("/var/data", "/a", "data:,x", json!({})),
            entry("/var/data", "/a", "data:,y", json!({"append": true})),
            entry("root", "/var/database", "data:,", json!({"append": true})),
            entry("root", "/etc/systemd/system/a.service.d/a.conf", "data:,", json!({
                "overwrite": true,
            })),
        ],
        "directories": [{"filesystem": "/var/data", "path": "/", "mode": 493}],
        "filesystems": [
            {"name": "/var/data", "mount": {"device": "/d", "format": "xfs"}},
            {"name": "1", "mount": {"device": "/e", "format": "swap"}},
        ],
    });
    assert_eq!(
        to_value(&parse("3.2.0", config).unwrap(), Spec::V2_2)["storage"],
        expected
    );
}

#[test]
fn an_upgrade_from_2_2_merges_duplicates_and_refuses_what_would_be_lost() {
    let entry = |source, append| {
        json!({
            "filesystem": "root",
            "path": "/a",
            "append": append,
            "contents": {"source": source},
        })
    };
    let config = json!({
        "storage": {
            "files": [entry("data:,old", false), entry("data:,", false), entry("data:,more", true)],
        },
        "systemd": {
            "units": [
                {"name": "a.service", "dropins": [{"name": "1.conf"}]},
                {"name": "a.service", "enable": true, "mask": false},
            ],
        },
        "passwd": {
            "users": [
                {"name": "core", "sshAuthorizedKeys": ["a", "b"]},
                {"name": "core", "sshAuthorizedKeys": ["b"]},
            ],
        },
    });
    assert_eq!(
        findings("2.2.0", config.clone()),
        [(Level::Warning, "storage.files".to_owned())]
    );
    let expected = json!({
        "ignition": {"version": "3.0.0"},
        "storage": {
            "files": [
                {
                    "path": "/a",
                    "overwrite": true,
                    "contents": {"source": "data:,"},
                    "append": [{"source": "data:,more"}],
                },
            ],
        },
        "systemd": {
            "units": [{"name": "a.service", "enabled": true, "dropins": [{"name": "1.conf"}]}],
        },
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["b", "a"]}]},
    });
    assert_eq!(
        to_value(&parse("2.2.0", config).unwrap(), Spec::V3_0),
        expected
    );
    for (config, field) in [
        (
            json!({"networkd": {"units": [{"name": "../a.network"}]}}),
            "networkd.units[0]",
        ),
        (
            storage("files", json!([{"filesystem": "oem", "path": "/a"}])),
            "storage.files[0].filesystem",
        ),
        (
            storage(
                "disks",
                json!([{"device": "/d", "partitions": [{"size": 2048}]}]),
            ),
            "storage.disks[0].partitions[0].size",
        ),
        (
            storage("filesystems", json!([{"name": "a", "path": "/sysroot"}])),
            "storage.filesystems[0]",
        ),
    ] {
        assert_eq!(
            findings("2.2.0", config),
            [(Level::Error, field.to_owned())]
        );
    }
}

#[test]
fn spec_2_3_is_read_with_its_disks_and_networkd_units() {
    let partitions = json!([
        {},
        {"number": 5, "sizeMiB": 100, "start": 0, "wipePartitionEntry": true},
    ]);
    let config = json!({
        "networkd": {"units": [
            {"name": "a.network", "contents": "a", "dropins": [{"name": "b.conf", "contents": "b"}]},
            {"name": "empty.network"},
        ]},
        "storage": {
            "disks": [{"device": "/dev/sdb", "wipeTable": true, "partitions": partitions}],
            "filesystems": [{"name": "etcd", "mount": {
                "device": "/dev/sdb1", "format": "ext4", "label": "etcd", "wipeFilesystem": true,
            }}],
        },
    });
    let network_file = |name: &str, text: &str| {
        json!({
            "path": format!("/etc/systemd/network/{name}"),
            "mode": 0o644,
            "overwrite": true,
            "contents": {"source": data_url::encode(text.as_bytes())},
        })
    };
    let expected = json!({
        "disks": [{"device": "/dev/sdb", "wipeTable": true, "partitions": [
            {"label": "partition-1"},
            {"number": 5, "sizeMiB": 100, "startMiB": 0, "wipePartitionEntry": true},
        ]}],
        "filesystems": [
            {"device": "/dev/sdb1", "format": "ext4", "label": "etcd", "wipeFilesystem": true},
        ],
        "files": [network_file("a.network", "a"), network_file("a.network.d/b.conf", "b")],
    });
    assert_eq!(findings("2.3.0", config.clone()), []);
    let read = parse("2.3.0", config.clone()).unwrap();
    assert_eq!(to_value(&read, Spec::V3_0)["storage"], expected);
    let too_new = (
        Level::Strict,
        "storage.disks[0].partitions[1].sizeMiB".to_owned(),
    );
    assert!(findings("2.2.0", config).contains(&too_new));
}

#[test]
fn spec_2_0_is_read_with_its_create_fields() {
    let create = json!({"force": true, "options": ["-L", "ROOT"]});
    let config = json!({
        "passwd": {"users": [{"name": "a", "create": {"uid": 7, "groups": ["sudo"]}}]},
        "storage": {"filesystems": [
            {"mount": {"device": "/dev/sda9", "format": "xfs", "create": create}},
        ]},
    });
    let read = to_value(&parse("2.0.0", config).unwrap(), Spec::V3_0);
    assert_eq!(
        read["passwd"]["users"],
        json!([{"name": "a", "uid": 7, "groups": ["sudo"]}])
    );
    assert_eq!(
        read["storage"]["filesystems"],
        json!([{"device": "/dev/sda9", "format": "xfs", "wipeFilesystem": true, "options": ["-L", "ROOT"]}])
    );
}

#[test]
fn a_2_2_config_that_appends_leaves_its_parents_overwrite_alone() {
    let config = |entry: Value| parse("2.2.0", storage("files", json!([entry])));
    let parent =
        config(json!({"filesystem": "root", "path": "/a", "contents": {"source": "data:,x"}}))
            .unwrap();
    let child = config(json!({
        "filesystem": "root",
        "path": "/a",
        "append": true,
        "contents": {"source": "data:,y"},
    }))
    .unwrap();
    assert_eq!(
        to_value(&parent.merge(&child).unwrap(), Spec::V3_0)["storage"]["files"][0]["overwrite"],
        true
    );
    assert!(
        config(json!({"filesystem": "root", "path": "/a", "contents": {"source": ""}})).is_err()
    );
}

#[test]
fn a_header_that_removes_nothing_is_refused_after_the_merge() {
    let child = parse(
        "3.2.0",
        file(json!({"source": "https://a/b", "httpHeaders": [{"name": "A"}]})),
    )
    .unwrap();
    assert!(
        Config::default()
            .merge(&child)
            .unwrap_err()
            .to_string()
            .contains("removes no earlier one")
    );
}

/// Returns a small config in which entries often collide, also across the lists that share keys.
fn colliding_config(mut choose: impl FnMut(usize) -> usize) -> Config {
    let path = ["/a", "/b", "/c"][choose(3)];
    let text = ["x", "y", "z"][choose(3)];
    let source = format!("data:,{text}");
    let header = [json!({"name": text}), json!({"name": text, "value": "1"})];
    let remote = json!({"source": "https://example.com", "httpHeaders": [header[choose(2)]]});
    let appending = json!({"filesystem": "root", "path": path, "append": true,
        "contents": {"source": source}});
    let config = match choose(12) {
        0 => return parse("2.2.0", storage("files", json!([appending]))).unwrap(),
        1 => storage("files", json!([{"path": path, "mode": 256 + choose(3)}])),
        2 => storage(
            "files",
            json!([{"path": path, "contents": {"source": source}}]),
        ),
        3 => storage(
            "files",
            json!([{"path": path, "append": [{"source": source}]}]),
        ),
        4 => storage("files", json!([{"path": path, "contents": remote}])),
        5 => storage("directories", json!([{"path": path}, {"path": "/d"}])),
        6 => storage("links", json!([{"path": path, "target": text}])),
        7 => json!({"kernelArguments": {"shouldExist": [text]}}),
        8 => json!({"kernelArguments": {"shouldNotExist": [text]}}),
        9 => json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [text, path]}]}}),
        10 => unit(json!({"name": "a.service", "enabled": choose(2) == 0})),
        _ => unit(json!({"name": "a.service", "dropins": [{"name": format!("{text}.conf")}]})),
    };
    parse("3.4.0", config).unwrap()
}

#[test]
fn many_configs_merge_at_once_as_they_do_one_by_one() {
    let mut state: u64 = 22623;
    let mut choose = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 33) as usize % count
    };
    for case in 0..300 {
        let configs: Vec<Config> = (0..12).map(|_| colliding_config(&mut choose)).collect();
        let mut one_by_one = Config::default();
        for config in &configs {
            one_by_one.merge_unchecked(config);
        }
        let mut at_once = Config::default();
        at_once.merge_all_unchecked(&Vec::from_iter(&configs));
        assert_eq!(at_once.schema, one_by_one.schema, "case {case}");
        assert_eq!(at_once.source_spec, one_by_one.source_spec, "case {case}");
    }
}
