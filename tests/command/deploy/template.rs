//! Merges the texts that one object has under different settings into one Helm template.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::settings::{Combination, Setting, condition};

/// Each text that an object has, and the combinations that give it.
pub type Variants = BTreeMap<String, BTreeSet<Combination>>;

/// The lines of all the texts. Those that have a combination are that combination's text, in order.
pub struct Template {
    lines: Vec<Line>,
}

struct Line {
    text: String,
    combinations: BTreeSet<Combination>,
}

impl Template {
    pub fn merge(variants: &Variants) -> Self {
        // With the longest text first, the others mostly leave lines out. That gives simple conditions.
        let mut variants = Vec::from_iter(variants);
        variants.sort_by_key(|(text, _)| Reverse(text.len()));
        let mut template = Self { lines: Vec::new() };
        for (text, combinations) in variants {
            template.add(text, combinations);
        }
        template
    }

    fn add(&mut self, text: &str, combinations: &BTreeSet<Combination>) {
        let old = Vec::from_iter(self.lines.iter().map(|line| line.text.as_str()));
        let new = Vec::from_iter(text.lines());
        let changes = capture_diff_slices(Algorithm::Myers, &old, &new);
        let mut old_lines = std::mem::take(&mut self.lines).into_iter();
        for change in changes {
            let is_shared = change.tag() == DiffTag::Equal;
            for mut line in old_lines.by_ref().take(change.old_range().len()) {
                if is_shared {
                    line.combinations.extend(combinations.iter().cloned());
                }
                self.lines.push(line);
            }
            if is_shared {
                continue;
            }
            for text in &new[change.new_range()] {
                self.lines.push(Line {
                    text: (*text).to_owned(),
                    combinations: combinations.clone(),
                });
            }
        }
    }

    /// Writes each run of lines that not all combinations have inside an `if`.
    pub fn write(&self, settings: &[Setting], all: &BTreeSet<Combination>) -> String {
        let mut output = String::new();
        for run in self.lines.chunk_by(|a, b| a.combinations == b.combinations) {
            let text = String::from_iter(run.iter().map(|line| format!("{}\n", line.text)));
            let wanted = &run[0].combinations;
            if wanted == all {
                output += &text;
            } else {
                let condition = condition(settings, wanted, &(all - wanted));
                output += &format!("{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n");
            }
        }
        output
    }
}
