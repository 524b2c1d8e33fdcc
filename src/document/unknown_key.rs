//! Decides whether a key that the format does not have is an error or a warning.
//!
//! Ignoring a key is harmless only if its author meant nothing by it. A key that is misspelt, misplaced or
//! taken from another format stands for a real field, and a machine would act on that field's default instead.

use super::suggest::{is_similar, is_word, nearest, simplified};
use super::{Field, FieldPath, Level, Node, Report, Schema, Step};

/// Which unknown keys an object refuses. Every other unknown key is a warning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refuse {
    /// None. This is how Ignition itself reads a config.
    Nothing,
    /// Only the document's main keys, which wrong indentation has moved here. This is for metadata.
    Misindented,
    /// Every key that seems to stand for a real field.
    Mistakes,
    /// Every key but the leftovers of Ignition's spec 2.
    All,
}

/// Many published configs of spec 3 still have these keys of spec 2. They have never had an effect there.
const LEFTOVERS: [&str; 2] = ["filesystem", "networkd"];

/// Keys that only Butane has. Its other keys are Ignition's in snake case, which count as misspellings.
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
    pub value: &'a Node<'a>,
    /// The keys that the object does have.
    pub known: &'a [&'a str],
    /// The shape of the whole document.
    pub root: &'a Schema,
    /// Turns a path in `root` into the path that the author would write.
    pub spell_path: fn(&str) -> String,
    /// False where the key may well be a line of a file's contents, even if it looks like a word.
    pub may_show_any_word: bool,
}

/// What the author of an unknown key has probably done wrong.
struct Mistake {
    advice: String,
    /// The key resembles a real one, so it is not a line of a secret and may be printed.
    may_show_key: bool,
}

impl UnknownKey<'_> {
    /// Adds the finding to the report, which is at the key's object.
    pub fn report(&self, refuse: Refuse, report: &mut Report) {
        if self.key.starts_with('\u{a0}') {
            let help = "text pasted from a web page has them; retype the indentation";
            report
                .error("", "a line is indented with no-break spaces", help)
                .line = Some(self.value.line);
            return;
        }
        let mistake = self.mistake(&report.here);
        let level = match refuse {
            Refuse::Misindented if self.is_a_main_key() => Level::Strict,
            Refuse::Mistakes if mistake.is_some() => Level::Strict,
            Refuse::All if mistake.is_some() || !self.is_a_leftover() => Level::Strict,
            _ => Level::Warning,
        };
        let may_show_key = mistake.as_ref().is_some_and(|mistake| mistake.may_show_key)
            || self.may_show_any_word && is_word(self.key);
        let message = match (may_show_key, level) {
            (true, Level::Warning) => {
                format!("unknown key `{}` is ignored", self.key.escape_debug())
            }
            (true, _) => format!("unknown key `{}`", self.key.escape_debug()),
            (false, Level::Warning) => "an unknown key is ignored".to_owned(),
            (false, _) => "this line has an unknown key".to_owned(),
        };
        let help = match mistake {
            Some(mistake) => mistake.advice,
            None if may_show_key => format!("the keys here are {}", self.known.join(", ")),
            None => INDENT_FURTHER.to_owned(),
        };
        let finding = report.add(level, "", message, help);
        finding.line = Some(self.value.line);
        finding.is_unknown_key = true;
    }

    fn mistake(&self, here: &FieldPath) -> Option<Mistake> {
        let recognised = |advice| {
            Some(Mistake {
                advice,
                may_show_key: true,
            })
        };
        let misplaced = self.misplaced(here);
        if let Some(name) =
            nearest(self.key, self.known.iter().copied()).or_else(|| self.field_by_another_name())
        {
            return match misplaced {
                Some(misplaced) => {
                    recognised(format!("did you mean `{name}`? Otherwise, {misplaced}"))
                }
                None => recognised(format!("did you mean `{name}`?")),
            };
        }
        if self.is_a_leftover() || self.key.starts_with("x-") {
            return None;
        }
        if let Some(advice) = self.of_butane().or(misplaced) {
            return recognised(advice);
        }
        let advice = if !self
            .key
            .chars()
            .all(|c| c.is_alphanumeric() || "_-./$".contains(c))
        {
            INDENT_FURTHER.to_owned()
        } else if let Some(name) = self.known.iter().find(|name| is_similar(self.key, name)) {
            format!("did you mean `{name}`?")
        } else {
            let inner = self.real_key_within(self.value)?;
            format!(
                "`{inner}` is inside it, and would be lost; the keys here are {}",
                self.known.join(", ")
            )
        };
        Some(Mistake {
            advice,
            may_show_key: false,
        })
    }

    fn is_a_leftover(&self) -> bool {
        let is_in_ignition = ["overwrite", "passwd"]
            .iter()
            .any(|key| self.known.contains(key));
        is_in_ignition && LEFTOVERS.contains(&self.key)
    }

    /// Whether the key belongs at the top level or directly under `spec`.
    fn is_a_main_key(&self) -> bool {
        let is_main = |home: &Home| home.name == self.key && matches!(home.path[..], [] | ["spec"]);
        !self.value.is_blank() && homes(self.root, self.key).iter().any(is_main)
    }

    fn field_by_another_name(&self) -> Option<&str> {
        let key = simplified(self.key);
        let is_meant = |name: &&str| {
            let entry = OTHER_NAMES
                .iter()
                .find(|(field, _)| simplified(field) == simplified(name));
            entry.is_some_and(|(_, others)| others.iter().any(|other| simplified(other) == key))
        };
        self.known.iter().copied().find(is_meant)
    }

    fn of_butane(&self) -> Option<String> {
        let key = nearest(self.key, BUTANE_KEYS)?;
        Some(match key {
            "inline" | "local" if self.known.contains(&"source") => {
                format!("`{key}` is Butane's; write a .bu file, or give `source` a data URL")
            }
            "inline" | "local" => {
                format!("`{key}` is Butane's, and belongs under a file's `contents` in a .bu file")
            }
            _ => format!(
                "`{key}` is Butane's, and has no place here; the keys here are {}",
                self.known.join(", ")
            ),
        })
    }

    /// Says where the key belongs. An empty value loses nothing by being in the wrong place.
    fn misplaced(&self, here: &FieldPath) -> Option<String> {
        if self.value.is_blank() && self.value.members().is_empty() {
            return None;
        }
        let mut keys_to_here = Vec::new();
        for step in &here.0 {
            if let Step::Key(key) = step {
                keys_to_here.push(&**key);
            }
        }
        let distance = |home: &Home| {
            let shared = home
                .path
                .iter()
                .zip(&keys_to_here)
                .take_while(|(a, b)| a == b)
                .count();
            home.path.len() + keys_to_here.len() - 2 * shared
        };
        let home = homes(self.root, self.key)
            .into_iter()
            .min_by_key(|home| (distance(home), home.path.len()))?;
        let key = self.key;
        if distance(&home) == 0 {
            return Some(format!("this version of the format has no `{key}`"));
        }
        Some(match (self.spell_path)(&home.path.join(".")).as_str() {
            "" => format!("`{key}` belongs at the top level; check its indentation"),
            path => format!("`{key}` belongs under `{path}`; check its indentation"),
        })
    }

    /// The first key below `node` that is a real field somewhere in the document.
    fn real_key_within<'n>(&self, node: &'n Node<'_>) -> Option<&'n str> {
        for (key, value) in node.members() {
            if homes(self.root, key)
                .iter()
                .any(|home| home.path.first() != Some(&"metadata"))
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

/// A field, and the keys that lead to its object.
struct Home {
    path: Vec<&'static str>,
    name: &'static str,
}

/// Every place where the document has this key, in any case, with or without underscores, singular or plural.
fn homes(root: &Schema, key: &str) -> Vec<Home> {
    let mut homes = Vec::new();
    collect_homes(
        root,
        simplified(key).trim_end_matches('s'),
        &mut Vec::new(),
        &mut homes,
    );
    homes
}

fn collect_homes(shape: &Schema, key: &str, path: &mut Vec<&'static str>, homes: &mut Vec<Home>) {
    let fields: &[Field] = match shape {
        Schema::List(inner) | Schema::Embedded(inner) => {
            return collect_homes(inner, key, path, homes);
        }
        Schema::Object(fields) => fields,
        _ => return,
    };
    // The lengths are compared first, since a document may have very many unknown keys.
    let is_the_key = |name: &str| {
        name.len().abs_diff(key.len()) <= 2
            && name.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(key)
    };
    for field in fields {
        if is_the_key(field.name) {
            homes.push(Home {
                path: path.clone(),
                name: field.name,
            });
        }
        path.push(field.name);
        collect_homes(&field.shape, key, path, homes);
        for name in field.inner_keys.map(|keys| keys()).unwrap_or_default() {
            if is_the_key(name) {
                homes.push(Home {
                    path: path.clone(),
                    name,
                });
            }
        }
        path.pop();
    }
}
