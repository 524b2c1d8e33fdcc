use serde_json::{Value, json};

use super::*;

const SHAPE: Schema = Schema::Object(&[
    Field::text("text"),
    Field::boolean("flag"),
    Field::new("mode", Schema::Mode),
    Field::new("free", Schema::Free),
    Field::list(
        "items",
        &Schema::Object(&[
            Field::text("name").required(),
            Field::integer("count").default("1"),
        ]),
    ),
]);

fn read(text: &str) -> (Value, Vec<Finding>) {
    let mut report = Report::default();
    let conformed = Reader::of(&SHAPE).read(&parse(text).unwrap()[0], &SHAPE, &mut report);
    (conformed.value, report.findings)
}

fn refusal(text: &str) -> String {
    let SyntaxError { message, help, .. } = decode(text.as_bytes())
        .and_then(|text| parse(&text).map(drop))
        .unwrap_err();
    format!("{message}; {help}")
}

#[test]
fn the_field_decides_what_an_unquoted_scalar_is() {
    assert_eq!(
        read("text: no\nflag: no\nfree: {a: no, b: 010, c: 1.5, d: '1'}").0,
        json!({"text": "no", "flag": false, "free": {"a": false, "b": 8, "c": 1.5, "d": "1"}})
    );
    assert_eq!(read("text: 1.10").0, json!({"text": "1.10"}));
    for wrong in [
        r#"{"text": 1}"#,
        "flag: 'true'",
        r#"{"mode": 420.0}"#,
        "items: {name: a}",
        "mode: 0999",
    ] {
        assert_eq!(
            read(wrong)
                .1
                .iter()
                .map(|finding| finding.level)
                .collect::<Vec<_>>(),
            [Level::Error],
            "{wrong}"
        );
    }
}

#[test]
fn a_mode_is_read_as_meant_or_refused() {
    for written in ["420", "0644", "0o644", "'0644'", "'644'", "0x1a4"] {
        assert_eq!(
            read(&format!("mode: {written}")),
            (json!({"mode": 420}), vec![]),
            "{written}"
        );
    }
    for fine in [
        "0", "256", "292", "365", "384", "448", "493", "453", "511", "1023", "2541", "0620",
        "'0620'",
    ] {
        assert_eq!(read(&format!("mode: {fine}")).1, [], "{fine}");
    }
    for decimal in [
        400, 440, 444, 555, 600, 604, 640, 644, 664, 700, 750, 755, 775, 777, 1777, 4755,
    ] {
        let findings = read(&format!("mode: {decimal}")).1;
        assert!(findings[0].level != Level::Warning, "{findings:?}");
        assert!(
            findings[0].help.contains(&format!("write 0{decimal}")),
            "{findings:?}"
        );
    }
    for unclear in ["'420'", "-1", "33188", "rw-r--r--"] {
        assert_eq!(
            read(&format!("mode: {unclear}")).1[0].level,
            Level::Error,
            "{unclear}"
        );
    }
}

#[test]
fn a_faulty_item_keeps_its_place_and_its_line_in_both_formats() {
    let yaml = "text: a\nitems:\n  - name: a\n  - count: x\n  - name: c\n";
    let json = "{\"text\": \"a\\nb\",\n\"items\": [\n{\"name\": \"a\"},\n{\"count\": \"x\"},\n{\"name\": \"c\"}]}";
    for text in [yaml, json] {
        let (value, findings) = read(text);
        assert_eq!(value["items"][2], json!({"name": "c", "count": 1}));
        let places: Vec<_> = findings
            .iter()
            .map(|finding| (finding.path.to_string(), finding.line))
            .collect();
        assert_eq!(
            places,
            [
                ("items[1].count".to_owned(), Some(4)),
                ("items[1].name".to_owned(), Some(4))
            ]
        );
    }
}

#[test]
fn a_repeated_key_is_an_error_where_it_would_lose_entries() {
    let (value, findings) = read("text: a\ntext: b");
    assert_eq!(
        (value, findings[0].level),
        (json!({"text": "b"}), Level::Warning)
    );
    for text in [
        "items: [{name: a}]\nitems: [{name: b}]",
        r#"{"items": [{"name": "a"}], "Items": null}"#,
    ] {
        assert_eq!(read(text).1.last().unwrap().level, Level::Error, "{text}");
    }
}

#[test]
fn anchors_and_merge_keys_are_resolved() {
    let (value, findings) =
        read("items:\n  - &base {name: a, count: 2}\n  - {<<: *base, name: b}\n  - *base");
    assert_eq!(
        value["items"],
        json!([{"name": "a", "count": 2}, {"name": "b", "count": 2}, {"name": "a", "count": 2}])
    );
    assert_eq!(findings, []);
}

#[test]
fn input_past_a_limit_is_refused_by_that_limit() {
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    assert!(refusal(&format!("a0: &a0 x\n{laughs}")).contains("aliases expand"));
    let tower: String = (1..100)
        .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
        .collect();
    for deep in [
        "[".repeat(100_000),
        "{\"a\":".repeat(100_000),
        "- ".repeat(100),
        format!("a0: &a0 x\n{tower}"),
    ] {
        assert!(
            refusal(&deep).contains("nesting is deeper"),
            "{}",
            refusal(&deep)
        );
    }
    assert!(parse(&("[".repeat(60) + &"]".repeat(60))).is_ok());
    assert!(refusal(&" ".repeat(MAX_FILE_BYTES + 1)).contains("64 MiB"));
    assert!(refusal("a: &a [*a]").contains("its own anchor"));
}

#[test]
fn a_syntax_error_names_its_cause_and_quotes_nothing() {
    for (text, cause) in [
        ("a:\n\thunter2: 1", "never tabs"),
        (
            "a: 1\n<<<<<<< HEAD\nb: hunter2\n=======\n",
            "merge conflict",
        ),
        ("a: {{ hunter2 }}", "template"),
        ("a: !vault hunter2", "YAML tag"),
        ("{\"a\": \"hunter2", "cut short"),
        ("a: hunter2\0\nb: 1", "NUL"),
    ] {
        let message = refusal(text);
        assert!(message.contains(cause), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert_eq!(decode(b"a: 1\nb: caf\xe9").unwrap_err().line, Some(2));
}
