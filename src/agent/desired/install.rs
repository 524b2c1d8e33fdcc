//! Parses systemd's `[Install]` sections and preset files, as `systemctl enable` and
//! `systemctl preset` do. Nothing here touches a machine.

use glob::Pattern;

/// Each option that creates a link, with the suffix of the directory that the link goes into.
const DEPENDENCIES: [(&str, &str); 3] = [
    ("WantedBy", "wants"),
    ("RequiredBy", "requires"),
    ("UpheldBy", "upholds"),
];

/// The parts of a unit's name, `PREFIX@INSTANCE.SUFFIX`.
pub(super) struct UnitName<'a> {
    /// The name without its suffix.
    stem: &'a str,
    prefix: &'a str,
    /// None for an ordinary unit, and empty for a template.
    pub instance: Option<&'a str>,
    suffix: &'a str,
}

impl<'a> UnitName<'a> {
    pub fn parse(name: &'a str) -> Self {
        let (stem, suffix) = name.rsplit_once('.').unwrap_or((name, ""));
        let (prefix, instance) = match stem.split_once('@') {
            Some((prefix, instance)) => (prefix, Some(instance)),
            None => (stem, None),
        };
        Self {
            stem,
            prefix,
            instance,
            suffix,
        }
    }
}

fn is_template(name: &str) -> bool {
    UnitName::parse(name).instance == Some("")
}

fn with_instance(template: &str, instance: &str) -> String {
    template.replacen("@.", &format!("@{instance}."), 1)
}

/// The `[Install]` sections of a unit and its drop-ins.
#[derive(Debug, Default)]
pub(in crate::agent) struct Install {
    /// Each option's name with one of its values, in the order of the files.
    options: Vec<(String, String)>,
}

impl Install {
    /// Adds the `[Install]` options of a unit file or a drop-in.
    pub fn read(&mut self, text: &str) {
        let mut is_in_section = false;
        for line in logical_lines(text) {
            if line.starts_with('[') {
                is_in_section = line == "[Install]";
            } else if is_in_section && let Some((option, values)) = line.split_once('=') {
                self.assign(option.trim(), values);
            }
        }
    }

    fn assign(&mut self, option: &str, values: &str) {
        // An empty assignment resets the list.
        if values.is_empty() {
            self.options.retain(|(name, _)| name != option);
        }
        for value in values.split_whitespace() {
            let value = value.trim_matches(['"', '\'']);
            self.options.push((option.to_owned(), value.to_owned()));
        }
    }

    /// Returns the links that enabling the unit creates, relative to `/etc/systemd/system`.
    pub fn links(&self, unit: &str) -> Vec<String> {
        let link_name = match self.values("DefaultInstance", unit).last() {
            Some(instance) if is_template(unit) => with_instance(unit, instance),
            _ => unit.to_owned(),
        };
        let mut links = Vec::new();
        for (option, suffix) in DEPENDENCIES {
            for dependent in self.values(option, &link_name) {
                // A template with no instance can be wanted only by another template.
                if !is_template(&link_name) || is_template(&dependent) {
                    links.push(format!("{dependent}.{suffix}/{link_name}"));
                }
            }
        }
        let name = UnitName::parse(unit);
        for alias in self.values("Alias", unit) {
            let alias = with_instance(&alias, name.instance.unwrap_or_default());
            if alias != unit && UnitName::parse(&alias).suffix == name.suffix {
                links.push(alias);
            }
        }
        links
    }

    /// Returns the units that are enabled and disabled together with this one.
    pub fn also(&self, unit: &str) -> Vec<String> {
        self.values("Also", unit)
    }

    /// Returns an option's values with their specifiers expanded. Each value becomes part of a
    /// path, so any that is not a plain file name is dropped.
    fn values(&self, option: &str, unit: &str) -> Vec<String> {
        self.options
            .iter()
            .filter(|(name, _)| name == option)
            .map(|(_, value)| expand_specifiers(value, unit))
            .filter(|value| is_plain_file_name(value))
            .collect()
    }
}

/// Returns the lines of a unit file without comments, and with continued lines joined.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut current = String::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        match line.strip_suffix('\\') {
            Some(continued) => {
                current.push_str(continued);
                current.push(' ');
            }
            None => lines.push(std::mem::take(&mut current) + line),
        }
    }
    // The last line may end with a backslash.
    lines.push(current);
    lines
}

fn expand_specifiers(value: &str, unit: &str) -> String {
    let name = UnitName::parse(unit);
    let prefix_end = name.prefix.rsplit('-').next().unwrap_or(name.prefix);
    value
        .replace("%n", unit)
        .replace("%N", name.stem)
        .replace("%p", name.prefix)
        .replace("%i", name.instance.unwrap_or_default())
        .replace("%j", prefix_end)
}

fn is_plain_file_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '%', '\0'])
}

/// Returns what the preset files enable for a unit: the unit itself, its instances, or nothing.
/// The first matching line decides. With no match, systemd enables the unit.
pub(in crate::agent) fn preset(presets: &str, unit: &str) -> Vec<String> {
    presets
        .lines()
        .find_map(|line| apply_preset_line(line, unit))
        .unwrap_or_else(|| vec![unit.to_owned()])
}

/// Returns the units that one line enables, or None if the line is not about this unit.
fn apply_preset_line(line: &str, unit: &str) -> Option<Vec<String>> {
    let mut words = line.split_whitespace();
    let verb = words.next()?;
    let pattern = words.next()?;
    let instances: Vec<String> = words
        .map(|instance| with_instance(pattern, instance))
        .collect();
    let is_match =
        pattern == unit || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(unit));
    let is_listed_instance = instances.iter().any(|instance| instance == unit);
    match verb {
        "enable" if pattern == unit && !instances.is_empty() => Some(instances),
        "enable" if is_match || is_listed_instance => Some(vec![unit.to_owned()]),
        "disable" | "ignore" if is_match => Some(Vec::new()),
        _ => None,
    }
}
