//! Decides whether a key that the format does not have is an error or a warning.
//!
//! Ignoring a key is harmless only if its author meant nothing by it. A key that is misspelt,
//! misplaced or taken from another format stands for a real field, and a machine would act on that
//! field's default instead.

use super::suggest::{is_similar, is_word, nearest, normalize};
use super::{DocNode, Field, FieldPath, Level, Report, Schema, Step, quoted};

/// Which unknown keys an object refuses. Every other unknown key is a warning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refuse {
    /// No key. This is how Ignition itself reads a config.
    Nothing,
    /// Only a key of the top level or of `spec` that is indented wrongly. This is for `metadata`.
    Misindented,
    /// Every key that seems to stand for a real field.
    Mistakes,
    /// Every key but the leftovers of Ignition's spec 2.
    All,
}

/// Many published configs of spec 3 still have these keys of spec 2, which have no effect there.
const LEFTOVERS: [&str; 2] = ["filesystem", "networkd"];

/// Keys that only Butane has. Its other keys are Ignition's in snake case, and count as typos.
const BUTANE_KEYS: [&str; 11] = [
    "inline",
    "local",
    "trees",
    "with_mount_unit",
    "contents_local",
    "ssh_authorized_keys_local",
    "boot_device",
    "grub",
    "quadlets",
    "openshift",
    "variant",
];

/// A real field, and what the other dialect, spec 2, cloud-init and Ansible call it.
const OTHER_NAMES: [(&str, &[&str]); 11] = [
    (
        "mode",
        &["permissions", "permission", "perms", "perm", "chmod"],
    ),
    ("user", &["owner"]),
    ("owner", &["user", "group"]),
    ("source", &["url", "src", "data", "text"]),
    ("contents", &["data", "text", "src"]),
    ("content", &["source", "inline", "data", "text", "src"]),
    ("merge", &["append"]),
    ("passwordHash", &["passwd"]),
    (
        "sshAuthorizedKeys",
        &["sshPublicKeys", "sshPublicKey", "publicKeys", "publicKey"],
    ),
    ("kernelArguments", &["kargs", "cmdline"]),
    ("enabled", &["disabled"]),
];

const INDENT_FURTHER: &str = "if this line is part of a text, indent it further";

/// A key that its object does not have.
pub(crate) struct UnknownKey<'a> {
    pub key: &'a str,
    pub value: &'a DocNode<'a>,
    /// The keys that the object does have.
    pub known: &'a [&'a str],
    /// The schema of the whole document.
    pub root: &'a Schema,
    /// Turns a path in `root` into the path that the author would write.
    pub path_as_written: fn(&str) -> String,
    /// Whether any key that looks like a word may be printed. This is false where the key may well
    /// be a line of a file's contents.
    pub may_show_any_word: bool,
}

/// What the author of an unknown key has probably done wrong.
struct Mistake {
    advice: String,
    /// The key resembles a real one, so it is not a line of a secret and may be printed.
    may_show_key: bool,
}

impl Mistake {
    fn showing_key(advice: String) -> Self {
        Self {
            advice,
            may_show_key: true,
        }
    }

    fn hiding_key(advice: String) -> Self {
        Self {
            advice,
            may_show_key: false,
        }
    }
}

impl UnknownKey<'_> {
    /// Adds the finding about this key. The report must be positioned at the key's object.
    pub fn report(&self, refuse: Refuse, report: &mut Report) {
        if self.key.starts_with('\u{a0}') {
            let message = "a line is indented with no-break spaces";
            let help = "text pasted from a web page has them; retype the indentation";
            report.error("", message, help).on_line(self.value.line);
            return;
        }
        let mistake = self.guess_mistake(&report.here);
        let is_refused = match refuse {
            Refuse::Nothing => false,
            Refuse::Misindented => self.is_top_level_or_spec_key(),
            Refuse::Mistakes => mistake.is_some(),
            Refuse::All => mistake.is_some() || !self.is_spec_2_leftover(),
        };
        let resembles_real_key = mistake.as_ref().is_some_and(|mistake| mistake.may_show_key);
        let may_show_key = resembles_real_key || (self.may_show_any_word && is_word(self.key));

        let level = if is_refused {
            Level::Strict
        } else {
            Level::Warning
        };
        let key = quoted(self.key);
        let message = match level {
            Level::Warning if may_show_key => format!("unknown key {key} is ignored"),
            Level::Warning => "an unknown key is ignored".to_owned(),
            _ if may_show_key => format!("unknown key {key}"),
            _ => "this line has an unknown key".to_owned(),
        };
        let help = match mistake {
            Some(mistake) => mistake.advice,
            None if may_show_key => self.known_keys_advice(),
            None => INDENT_FURTHER.to_owned(),
        };
        let finding = report.add(level, "", message, help);
        finding.on_line(self.value.line);
        finding.is_unknown_key = true;
    }

    /// Guesses what the author meant. Returns `None` if the key seems to stand for no real field.
    fn guess_mistake(&self, object_path: &FieldPath) -> Option<Mistake> {
        let misplaced = self.misplaced_advice(object_path);
        let misspelt = nearest(self.key, self.known.iter().copied());
        if let Some(name) = misspelt.or_else(|| self.field_by_another_name()) {
            let advice = match misplaced {
                Some(misplaced) => format!("did you mean `{name}`? Otherwise, {misplaced}"),
                None => format!("did you mean `{name}`?"),
            };
            return Some(Mistake::showing_key(advice));
        }
        if self.is_spec_2_leftover() || self.key.starts_with("x-") {
            return None;
        }
        if let Some(advice) = self.butane_advice().or(misplaced) {
            return Some(Mistake::showing_key(advice));
        }
        let is_key_character = |c: char| c.is_alphanumeric() || "_-./$".contains(c);
        if !self.key.chars().all(is_key_character) {
            return Some(Mistake::hiding_key(INDENT_FURTHER.to_owned()));
        }
        if let Some(name) = self.known.iter().find(|name| is_similar(self.key, name)) {
            return Some(Mistake::hiding_key(format!("did you mean `{name}`?")));
        }
        let inner_key = self.real_key_within(self.value)?;
        let known_keys = self.known_keys_advice();
        let advice = format!("`{inner_key}` is inside it, and would be lost; {known_keys}");
        Some(Mistake::hiding_key(advice))
    }

    fn known_keys_advice(&self) -> String {
        format!("the keys here are {}", self.known.join(", "))
    }

    fn is_spec_2_leftover(&self) -> bool {
        // These two keys identify an Ignition file entry, and the top level of an Ignition config.
        let is_in_ignition = self.known.contains(&"overwrite") || self.known.contains(&"passwd");
        is_in_ignition && LEFTOVERS.contains(&self.key)
    }

    /// Whether the key has a value, and belongs at the top level or directly under `spec`.
    fn is_top_level_or_spec_key(&self) -> bool {
        !self.value.is_blank()
            && find_fields(self.root, self.key)
                .iter()
                .any(|field| field.name == self.key && matches!(field.parents[..], [] | ["spec"]))
    }

    /// Returns the known field that another format calls by this key.
    fn field_by_another_name(&self) -> Option<&str> {
        let key = normalize(self.key);
        self.known
            .iter()
            .copied()
            .find(|field| other_names(field).iter().any(|name| normalize(name) == key))
    }

    /// Returns advice if the key is one that only Butane has.
    fn butane_advice(&self) -> Option<String> {
        let key = nearest(self.key, BUTANE_KEYS)?;
        let advice = match key {
            "inline" | "local" if self.known.contains(&"source") => {
                format!("`{key}` is a Butane key; write a .bu file, or give `source` a data URL")
            }
            "inline" | "local" => {
                format!(
                    "`{key}` is a Butane key, and belongs under a file's `contents` in a .bu file"
                )
            }
            _ => format!(
                "`{key}` is a Butane key, and is not allowed here; {}",
                self.known_keys_advice()
            ),
        };
        Some(advice)
    }

    /// Says where the key belongs, if the document has such a field elsewhere. An empty value gets
    /// no advice, since nothing is lost by its being in the wrong place.
    fn misplaced_advice(&self, object_path: &FieldPath) -> Option<String> {
        if self.value.is_blank() && self.value.members().is_empty() {
            return None;
        }
        let mut object_keys = Vec::new();
        for step in &object_path.0 {
            if let Step::Key(key) = step {
                object_keys.push(&**key);
            }
        }
        let closest = find_fields(self.root, self.key)
            .into_iter()
            .min_by_key(|field| (field.distance_from(&object_keys), field.parents.len()))?;
        let key = self.key;
        if closest.distance_from(&object_keys) == 0 {
            return Some(format!("this version of the format has no `{key}`"));
        }
        let path = (self.path_as_written)(&closest.parents.join("."));
        if path.is_empty() {
            return Some(format!(
                "`{key}` belongs at the top level; check its indentation"
            ));
        }
        Some(format!(
            "`{key}` belongs under `{path}`; check its indentation"
        ))
    }

    /// Returns the first key below `node` that is a real field somewhere outside `metadata`.
    fn real_key_within<'n>(&self, node: &'n DocNode<'_>) -> Option<&'n str> {
        for (key, value) in node.members() {
            let fields = find_fields(self.root, key);
            if fields
                .iter()
                .any(|field| field.parents.first() != Some(&"metadata"))
            {
                return Some(key);
            }
            if let Some(name) = self.real_key_within(value) {
                return Some(name);
            }
        }
        node.items()
            .iter()
            .find_map(|item| self.real_key_within(item))
    }
}

/// Returns what other formats call this field.
fn other_names(field: &str) -> &'static [&'static str] {
    let field = normalize(field);
    match OTHER_NAMES
        .iter()
        .find(|(name, _)| normalize(name) == field)
    {
        Some((_, names)) => names,
        None => &[],
    }
}

/// A field somewhere in a schema.
struct FoundField {
    /// The keys that lead from the top of the document to the field's object.
    parents: Vec<&'static str>,
    name: &'static str,
}

impl FoundField {
    /// Counts the levels up and down from the object at these keys to the field's object.
    fn distance_from(&self, keys: &[&str]) -> usize {
        let shared = self
            .parents
            .iter()
            .zip(keys)
            .take_while(|(a, b)| a == b)
            .count();
        self.parents.len() + keys.len() - 2 * shared
    }
}

/// Returns every field in the schema that has this key, ignoring case, underscores and a final `s`.
fn find_fields(root: &Schema, key: &str) -> Vec<FoundField> {
    let key = normalize(key);
    let mut found = Vec::new();
    collect_fields(root, key.trim_end_matches('s'), &mut Vec::new(), &mut found);
    found
}

fn collect_fields(
    schema: &Schema,
    key: &str,
    parents: &mut Vec<&'static str>,
    found: &mut Vec<FoundField>,
) {
    let fields: &[Field] = match schema {
        Schema::List(inner) | Schema::Embedded(inner) => {
            collect_fields(inner, key, parents, found);
            return;
        }
        Schema::Object(fields) | Schema::TextOrObject(fields) => fields,
        _ => return,
    };
    // The lengths are compared first, since a document may have very many unknown keys.
    let matches_key = |name: &str| {
        name.len().abs_diff(key.len()) <= 2
            && name.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(key)
    };
    for field in fields {
        if matches_key(field.name) {
            found.push(FoundField {
                parents: parents.clone(),
                name: field.name,
            });
        }
        parents.push(field.name);
        collect_fields(&field.schema, key, parents, found);
        let inner_keys = field.inner_keys.map(|list_keys| list_keys());
        for name in inner_keys.unwrap_or_default() {
            if matches_key(name) {
                found.push(FoundField {
                    parents: parents.clone(),
                    name,
                });
            }
        }
        parents.pop();
    }
}
