//! Traces entries of the merged result, and its faults, back to the configs that set them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::document::{FieldPath, Finding, Level, Report, Step};
use crate::ignition::{self, Entry, Stage};
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, HOST_RECORD_PATH, KernelType, Location, Provenance,
    RECORD_PATH,
};

/// How many setters of one entry a diagnostic names.
const MAX_PLACES: usize = 5;

/// For each entry, the configs that set it and their fields, in merge order.
pub(super) struct Setters<'a>(BTreeMap<&'a Entry, Vec<(&'a Config, &'a FieldPath)>>);

impl<'a> Setters<'a> {
    pub fn of(configs: &'a [Arc<Config>]) -> Self {
        let mut setters: BTreeMap<_, Vec<(&Config, _)>> = BTreeMap::new();
        for config in configs {
            for (entry, field) in &config.entries {
                let list = setters.entry(entry).or_default();
                if list
                    .last()
                    .is_none_or(|(last, _)| last.name() != config.name())
                {
                    list.push((config, field));
                }
            }
        }
        Self(setters)
    }

    pub fn provenance(&self) -> BTreeMap<Entry, Provenance> {
        let of_entry = |(entry, setters): (&&Entry, &Vec<(&Config, _)>)| {
            let mut earlier: Vec<Arc<str>> = setters
                .iter()
                .map(|(config, _)| config.name().into())
                .collect();
            Some((
                (*entry).clone(),
                Provenance {
                    last: earlier.pop()?,
                    earlier,
                },
            ))
        };
        self.0.iter().filter_map(of_entry).collect()
    }

    /// Valid configs can add up to an invalid one, so the result is validated again.
    pub fn check(&self, content: &Content) -> Diagnostics {
        let mut report = Report::default();
        content.ignition.validate(Stage::Merged, &mut report);
        let found = report
            .findings
            .into_iter()
            .filter_map(|finding| self.blame(finding, &content.ignition));
        let in_the_way = [RECORD_PATH, HOST_RECORD_PATH]
            .into_iter()
            .find_map(|path| self.check_record(content, path));
        Diagnostics::of(found.chain(self.check_kernel(content)).chain(in_the_way))
    }

    fn blame(&self, finding: Finding, merged: &ignition::Config) -> Option<Diagnostic> {
        let fields = [Some(&finding.path), finding.other.as_ref()]
            .into_iter()
            .flatten();
        let entries = fields.filter_map(|field| merged.split_at_entry(&field.0));
        let places: Vec<Location> = entries
            .flat_map(|(entry, rest)| self.places(&entry, rest))
            .collect();
        let is_error = finding.level != Level::Warning;
        // A warning about one config alone was given when that config was read.
        let is_news = is_error || places.iter().any(|place| place.name != places[0].name);
        is_news.then_some(Diagnostic {
            is_error,
            message: finding.message,
            help: finding.help,
            places,
        })
    }

    fn check_kernel(&self, content: &Content) -> Option<Diagnostic> {
        let headers = Entry::Extension("kernel-devel".to_owned());
        if content.os.kernel_type == KernelType::Default || !self.0.contains_key(&headers) {
            return None;
        }
        let mut clash = Diagnostic::error(
            "the extension kernel-devel fits the default kernel only",
            "remove one of the two",
        );
        clash.places = [
            self.places(&headers, &[]),
            self.places(&Entry::Setting("kernelType".to_owned()), &[]),
        ]
        .concat();
        Some(clash)
    }

    /// The server adds its records after all checks, so nothing may stand in their way.
    fn check_record(&self, content: &Content, own: &str) -> Option<Diagnostic> {
        let config = &content.ignition;
        let record = Path::new(own);
        let others = config
            .files()
            .iter()
            .map(|file| &file.path)
            .chain(config.links().iter().map(|link| &link.path));
        let above = others.clone().filter(|path| record.starts_with(path));
        let all = others.chain(config.directories().iter().map(|directory| &directory.path));
        let path = above
            .chain(all.filter(|path| path.starts_with(own) && Path::new(path).starts_with(record)))
            .next()?;
        let mut clash = Diagnostic::error(
            format!("this is in the way of pilotlight's own {own}"),
            "use another path",
        );
        clash.places = self.places(&Entry::Path(path.clone()), &[]);
        Some(clash)
    }

    /// The last setter first. Positions in an inner list may differ from the result's, so the path stops before them.
    fn places(&self, entry: &Entry, rest: &[Step]) -> Vec<Location> {
        let keys = rest
            .iter()
            .take_while(|step| matches!(step, Step::Key(_)))
            .count();
        let setters = self
            .0
            .get(entry)
            .into_iter()
            .flatten()
            .rev()
            .take(MAX_PLACES);
        let place = |(config, field): &(&Config, &FieldPath)| Location {
            entry: Some(entry.to_string()),
            ..config.origin.place(&field.join(&rest[..keys]))
        };
        setters.map(place).collect()
    }
}
