//! systemd's `[Install]` sections and presets, read as `systemctl enable` and `systemctl preset` read them.

use glob::Pattern;

/// The options that make a link, each with the suffix of the directory that it goes into.
const DEPENDENCIES: [(&str, &str); 3] = [
    ("WantedBy", "wants"),
    ("RequiredBy", "requires"),
    ("UpheldBy", "upholds"),
];

/// The options of the `[Install]` sections of a unit and its drop-ins, in their order.
#[derive(Debug, Default)]
pub(in crate::agent) struct Install(Vec<(String, String)>);

/// `a`, `b` and `service` for `a@b.service`.
pub(in crate::agent) fn parts(name: &str) -> (&str, Option<&str>, &str) {
    let (stem, suffix) = name.rsplit_once('.').unwrap_or((name, ""));
    stem.split_once('@')
        .map_or((stem, None, suffix), |(prefix, instance)| {
            (prefix, Some(instance), suffix)
        })
}

fn with_instance(template: &str, instance: &str) -> String {
    template.replacen("@.", &format!("@{instance}."), 1)
}

impl Install {
    pub fn read(&mut self, text: &str) {
        let mut is_inside = false;
        let mut line = String::new();
        for piece in text
            .trim_start_matches('\u{feff}')
            .lines()
            .chain([""])
            .map(str::trim)
            .filter(|it| !it.starts_with(['#', ';']))
        {
            if let Some(start) = piece.strip_suffix('\\') {
                line.extend([start, " "]);
                continue;
            }
            let whole = std::mem::take(&mut line) + piece;
            match whole.split_once('=') {
                _ if whole.starts_with('[') => is_inside = whole == "[Install]",
                // An empty value resets the list.
                Some((key, "")) if is_inside => self.0.retain(|(earlier, _)| earlier != key.trim()),
                Some((key, words)) if is_inside => {
                    let words = words
                        .split_whitespace()
                        .map(|word| word.trim_matches(['"', '\'']).to_owned());
                    self.0
                        .extend(words.map(|word| (key.trim().to_owned(), word)));
                }
                _ => {}
            }
        }
    }

    fn values<'a>(&'a self, key: &'a str, unit: &'a str) -> impl Iterator<Item = String> + 'a {
        let (prefix, instance, _) = parts(unit);
        let specifiers = [
            ("%n", unit),
            ("%N", unit.rsplit_once('.').map_or(unit, |(stem, _)| stem)),
            ("%p", prefix),
            ("%i", instance.unwrap_or_default()),
            ("%j", prefix.rsplit('-').next().unwrap_or(prefix)),
        ];
        let expand = move |value: &String| {
            specifiers
                .iter()
                .fold(value.clone(), |text, (from, to)| text.replace(from, to))
        };
        // Each becomes part of a path.
        let all = self
            .0
            .iter()
            .filter(move |(each, _)| each == key)
            .map(move |(_, value)| expand(value));
        all.filter(|name| {
            !name.contains(['/', '%', '\0']) && !name.starts_with('.') && !name.is_empty()
        })
    }

    /// The links that enabling the unit makes, below `/etc/systemd/system`.
    pub fn links(&self, unit: &str) -> Vec<String> {
        let default = self
            .values("DefaultInstance", unit)
            .last()
            .filter(|_| parts(unit).1 == Some(""));
        let name = default.map_or_else(
            || unit.to_owned(),
            |instance| with_instance(unit, &instance),
        );
        let mut links = Vec::new();
        for (key, suffix) in DEPENDENCIES {
            // A template with no instance can be wanted only by another template.
            let targets = self
                .values(key, &name)
                .filter(|target| parts(&name).1 != Some("") || parts(target).1 == Some(""));
            links.extend(targets.map(|target| format!("{target}.{suffix}/{name}")));
        }
        let aliases = self
            .values("Alias", unit)
            .map(|alias| with_instance(&alias, parts(unit).1.unwrap_or_default()));
        links.extend(aliases.filter(|alias| alias != unit && parts(alias).2 == parts(unit).2));
        links
    }

    pub fn also(&self, unit: &str) -> Vec<String> {
        self.values("Also", unit).collect()
    }
}

/// The units that these preset files enable for a name: itself, its instances, or none. With no match, systemd enables.
pub(in crate::agent) fn preset(presets: &str, unit: &str) -> Vec<String> {
    let verdict = |line: &str| {
        let mut words = line.split_whitespace();
        let verb = words.next()?;
        let pattern = words.next()?;
        let instances: Vec<String> = words
            .map(|instance| with_instance(pattern, instance))
            .collect();
        let is_match =
            pattern == unit || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(unit));
        match verb {
            "enable" if pattern == unit && !instances.is_empty() => Some(instances),
            "enable" if is_match || instances.iter().any(|instance| instance == unit) => {
                Some(vec![unit.to_owned()])
            }
            "disable" | "ignore" if is_match => Some(Vec::new()),
            _ => None,
        }
    };
    presets
        .lines()
        .find_map(verdict)
        .unwrap_or_else(|| vec![unit.to_owned()])
}
